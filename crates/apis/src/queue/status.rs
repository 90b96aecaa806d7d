//! What each dialect shows of a queue's use.

use serde_json::{Value, json};

use super::{Amounts, Dialect, Queue, Wire, amounts, koordinator};
use crate::{
    explain::{QueueAmounts, QueueState},
    meta::ObjectRef,
};

/// Koordinator's annotations, in the order of [`Status::annotations`].
const ANNOTATIONS: [&str; 3] = ["runtime", "request", "child-request"];

/// The figures that a queue's object shows.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Status {
    used: Amounts,
    annotations: [Amounts; 3],
}

/// A merge patch that brings a queue's object up to date.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StatusPatch {
    /// The object's dialect.
    pub dialect: Dialect,
    /// The object.
    pub object: ObjectRef,
    /// The patch.
    pub body: Value,
}

impl StatusPatch {
    /// Whether it is for the status subresource, which Koordinator's CRD does not have.
    pub fn is_for_subresource(&self) -> bool {
        self.dialect != Dialect::Koordinator
    }
}

fn field(dialect: Dialect) -> &'static str {
    if dialect == Dialect::Volcano { "allocated" } else { "used" }
}

impl Status {
    /// What cannot be read counts as absent, and so is written again.
    pub(super) fn read(dialect: Dialect, wire: &Wire) -> Self {
        let annotation = |name| {
            let text = wire
                .metadata
                .annotation(&koordinator::key(name))
                .filter(|_| dialect == Dialect::Koordinator)?;
            amounts::read_unbounded(name, &serde_json::from_str(text).ok()?).ok()
        };
        Self {
            used: amounts::read_unbounded("status", &wire.status[field(dialect)]).unwrap_or_default(),
            annotations: ANNOTATIONS.map(|name| annotation(name).unwrap_or_default()),
        }
    }

    fn of(queue: &Queue, state: &QueueState) -> Self {
        // The two ElasticQuotas show the resources that they name, and Volcano's Queue those that are in use.
        let list = |figure: fn(&QueueAmounts) -> i64| {
            let is_shown = |own: &QueueAmounts| match queue.dialect {
                Dialect::Volcano => own.used > 0,
                _ => own.is_limited(),
            };
            let shown = state.resources.iter().filter(|(_, own)| is_shown(own));
            shown.map(|(name, own)| (name.as_str().into(), figure(own).min(i64::MAX - 1))).collect()
        };
        let mut status = Self { used: list(|own| own.used), ..Self::default() };
        if queue.dialect == Dialect::Koordinator {
            status.annotations = [list(|own| own.share), list(QueueAmounts::request), list(|own| own.asked)];
        }
        status
    }

    /// `None` if the object shows this state already.
    pub fn patch(&self, queue: &Queue, state: &QueueState) -> Option<StatusPatch> {
        let (new, object) = (Self::of(queue, state), queue.object.clone()?);
        if new == *self {
            return None;
        }
        let mut used = amounts::to_json(&new.used);
        for gone in self.used.keys().filter(|name| !new.used.contains_key(*name)) {
            used[&**gone] = Value::Null;
        }
        let mut body = json!({"metadata": {"uid": object.uid}, "status": {field(queue.dialect): used}});
        if queue.dialect == Dialect::Koordinator {
            for (name, list) in ANNOTATIONS.into_iter().zip(&new.annotations) {
                body["metadata"]["annotations"][koordinator::key(name)] =
                    amounts::to_json(list).to_string().into();
            }
        }
        Some(StatusPatch { dialect: queue.dialect, object, body })
    }
}
