//! Seeded choices that can be made in the middle of a `json!`, where `null` stands for "leave the field out".

use std::cell::RefCell;
use std::ops::RangeInclusive;

use lockstep_tests::Value;

pub(super) struct Dice(RefCell<fastrand::Rng>);

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed).into())
    }

    pub(super) fn roll(&self, range: RangeInclusive<u32>) -> u32 {
        self.0.borrow_mut().u32(range)
    }

    pub(super) fn chance(&self, percent: u32) -> bool {
        self.roll(1..=100) <= percent
    }

    pub(super) fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.roll(1..=choices.len() as u32) as usize - 1].clone()
    }

    /// Some of the choices, each at most once, in any order.
    pub(super) fn some<T: Clone>(&self, count: RangeInclusive<u32>, choices: &[T]) -> Vec<T> {
        let mut chosen = choices.to_vec();
        self.0.borrow_mut().shuffle(&mut chosen);
        chosen.truncate(self.roll(count) as usize);
        chosen
    }

    pub(super) fn maybe<T: Into<Value>>(&self, percent: u32, make: impl FnOnce() -> T) -> Value {
        if self.chance(percent) { make().into() } else { Value::Null }
    }

    pub(super) fn maybe_one<T: Clone + Into<Value>>(&self, percent: u32, choices: &[T]) -> Value {
        self.maybe(percent, || self.pick(choices))
    }

    pub(super) fn list(&self, count: RangeInclusive<u32>, make: impl Fn() -> Value) -> Vec<Value> {
        (0..self.roll(count)).map(|_| make()).collect()
    }
}

/// Drops every `null`, which a map of labels or quantities would read as an empty value.
pub(super) fn pruned(value: Value) -> Value {
    match value {
        Value::Object(fields) => Value::Object(
            fields.into_iter().filter(|(_, v)| !v.is_null()).map(|(key, v)| (key, pruned(v))).collect(),
        ),
        Value::Array(items) => items.into_iter().filter(|item| !item.is_null()).map(pruned).collect(),
        other => other,
    }
}
