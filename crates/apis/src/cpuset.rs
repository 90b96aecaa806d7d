//! Sets of CPUs in the kernel's list format, such as `0-3,8`.

use std::{fmt, str::FromStr};

use crate::text::quoted;

/// The most CPUs that Linux can be built for.
const MAX_CPUS: usize = 8192;
/// Longer than any set needs, even one that lists every CPU.
const MAX_TEXT_BYTES: usize = 40 << 10;

/// A set of CPU numbers, each below 8192.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct CpuSet {
    /// The last word is never zero, so that equal sets are equal.
    words: Vec<u64>,
}

/// Why a text is not a set of CPUs.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum CpuSetError {
    /// A part is neither a number nor a rising range.
    #[error("{} is not a CPU or a range of CPUs such as 0-3", quoted(.0))]
    Malformed(String),
    /// A part names a CPU that no machine has.
    #[error("{} goes beyond CPU {}", quoted(.0), MAX_CPUS - 1)]
    OutOfRange(String),
    /// The text is too long.
    #[error("the list is longer than {MAX_TEXT_BYTES} bytes")]
    TooLong,
}

/// Numbers that no CPU can have are left out.
impl FromIterator<usize> for CpuSet {
    fn from_iter<I: IntoIterator<Item = usize>>(cpus: I) -> Self {
        let mut set = Self::default();
        for cpu in cpus.into_iter().filter(|cpu| *cpu < MAX_CPUS) {
            set.insert(cpu, cpu);
        }
        set
    }
}

impl CpuSet {
    /// Whether there is no CPU.
    pub fn is_empty(&self) -> bool {
        self.words.is_empty()
    }

    /// The number of CPUs.
    pub fn len(&self) -> usize {
        self.words.iter().map(|word| word.count_ones() as usize).sum()
    }

    /// The CPUs in rising order.
    pub fn iter(&self) -> impl Iterator<Item = usize> {
        (0..self.words.len() * 64).filter(|cpu| self.words[cpu / 64] >> (cpu % 64) & 1 == 1)
    }

    /// The CPUs in either set.
    pub fn union(&self, other: &Self) -> Self {
        self.combine(other, |own, other| own | other)
    }

    /// The CPUs in both sets.
    pub fn intersection(&self, other: &Self) -> Self {
        self.combine(other, |own, other| own & other)
    }

    /// The CPUs that `other` lacks.
    pub fn without(&self, other: &Self) -> Self {
        self.combine(other, |own, other| own & !other)
    }

    fn combine(&self, other: &Self, operation: fn(u64, u64) -> u64) -> Self {
        let word = |set: &Self, index: usize| set.words.get(index).copied().unwrap_or(0);
        let length = self.words.len().max(other.words.len());
        let mut words: Vec<_> =
            (0..length).map(|index| operation(word(self, index), word(other, index))).collect();
        while words.pop_if(|word| *word == 0).is_some() {}
        Self { words }
    }

    fn insert(&mut self, first: usize, last: usize) {
        self.words.resize(self.words.len().max(last / 64 + 1), 0);
        for index in first / 64..=last / 64 {
            let (low, high) = (first.max(index * 64) % 64, last.min(index * 64 + 63) % 64);
            self.words[index] |= (u64::MAX << low) & (u64::MAX >> (63 - high));
        }
    }
}

impl FromStr for CpuSet {
    type Err = CpuSetError;

    fn from_str(text: &str) -> Result<Self, CpuSetError> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(CpuSetError::TooLong);
        }
        let mut set = Self::default();
        if text.trim().is_empty() {
            return Ok(set);
        }
        for part in text.split(',').map(str::trim) {
            let number = |digits: &str| {
                if digits.is_empty() || !digits.bytes().all(|byte| byte.is_ascii_digit()) {
                    return Err(CpuSetError::Malformed(part.into()));
                }
                digits
                    .parse()
                    .ok()
                    .filter(|cpu| *cpu < MAX_CPUS)
                    .ok_or_else(|| CpuSetError::OutOfRange(part.into()))
            };
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last) = (number(first)?, number(last)?);
            if first > last {
                return Err(CpuSetError::Malformed(part.into()));
            }
            set.insert(first, last);
        }
        Ok(set)
    }
}

impl fmt::Display for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (mut cpus, mut separator) = (self.iter().peekable(), "");
        while let Some(first) = cpus.next() {
            let mut last = first;
            while let Some(next) = cpus.next_if_eq(&(last + 1)) {
                last = next;
            }
            write!(f, "{separator}{first}")?;
            if last > first {
                write!(f, "-{last}")?;
            }
            separator = ",";
        }
        Ok(())
    }
}

impl fmt::Debug for CpuSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "CpuSet({self})")
    }
}

/// Reads the cpuset in an annotation's `field`. An empty one counts as absent.
pub(crate) fn in_field(field: &str, text: Option<String>) -> Result<Option<CpuSet>, String> {
    let set: CpuSet = text.unwrap_or_default().parse().map_err(|error| format!("{field}: {error}"))?;
    Ok(Some(set).filter(|set| !set.is_empty()))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    /// A list of ranges, and the CPUs that it means.
    fn list() -> impl Strategy<Value = (String, BTreeSet<usize>)> {
        vec((prop_oneof![0..200usize, 0..MAX_CPUS], 0..140usize), 0..6).prop_map(|ranges| {
            let ranges = ranges.into_iter().map(|(first, more)| (first, (first + more).min(MAX_CPUS - 1)));
            let parts: Vec<_> = ranges.clone().map(|(first, last)| format!("{first}-{last}")).collect();
            (parts.join(","), ranges.flat_map(|(first, last)| first..=last).collect())
        })
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn sets_agree_with_a_plain_model((a_text, a) in list(), (b_text, b) in list()) {
            let (x, y): (CpuSet, CpuSet) = (a_text.parse()?, b_text.parse()?);
            for (set, model) in [(x.union(&y), &a | &b), (x.intersection(&y), &a & &b), (x.without(&y), &a - &b), (x, a)] {
                prop_assert_eq!((set.len(), set.is_empty()), (model.len(), model.is_empty()));
                prop_assert_eq!(&set.iter().collect::<BTreeSet<_>>(), &model);
                prop_assert_eq!(set.to_string().parse(), Ok(set));
            }
        }

        #[test]
        fn any_text_is_refused_or_prints_as_an_equal_set(text in "[0-9, -]{0,14}|.{0,8}") {
            match text.parse::<CpuSet>() {
                Ok(set) => prop_assert_eq!(set.to_string().parse(), Ok(set)),
                Err(error) => prop_assert!(!error.to_string().contains('\n')),
            }
        }
    }

    #[test]
    fn prints_the_shortest_form() {
        assert_eq!("3,1,2,63-64,7\n".parse::<CpuSet>().unwrap().to_string(), "1-3,7,63-64");
    }

    #[test]
    fn huge_and_malformed_lists_are_refused() {
        for text in ["0-4000000000", "8192", "0-99999999999999999999999"] {
            assert_eq!(text.parse::<CpuSet>(), Err(CpuSetError::OutOfRange(text.into())));
        }
        for text in ["3-1", "-1", "1-", "1,,2", "+1", "1-2-3", "0-7:2/4", "../x"] {
            assert!(matches!(text.parse::<CpuSet>(), Err(CpuSetError::Malformed(_))), "{text}");
        }
        assert_eq!("0,".repeat(30_000).parse::<CpuSet>(), Err(CpuSetError::TooLong));
    }
}
