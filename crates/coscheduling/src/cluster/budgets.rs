//! Disruption budgets, by the pods that they cover.

use foldhash::HashMap;
use lockstep_apis::{budget::Budget, meta::Key};

use super::{labels::ByLabel, pod::Pod};
use crate::base::replace;

#[derive(Debug, Clone, Default)]
pub(crate) struct Budgets {
    by_name: HashMap<Key, Budget>,
    index: ByLabel<Key>,
    /// Our evictions since each budget last changed.
    spent: HashMap<Key, u32>,
}

impl Budgets {
    /// Each with how many evictions it allows.
    pub(crate) fn covering<'a>(&'a self, pod: &'a Pod) -> impl Iterator<Item = (&'a Key, u32)> {
        let candidates =
            self.index.candidates(&pod.labels).filter(|key| key.namespace == pod.object.namespace);
        candidates.filter_map(|key| {
            let budget = &self.by_name[key];
            if !pod.labels.meet(budget.selector.as_ref()?) {
                return None;
            }
            Some((key, budget.allowed.saturating_sub(self.spent.get(key).copied().unwrap_or(0))))
        })
    }

    /// Counts an eviction until the budgets' own status does.
    pub(super) fn spend(&mut self, pod: &Pod) {
        for key in self.covering(pod).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            *self.spent.entry(key).or_default() += 1;
        }
    }

    /// Undoes [`spend`](Self::spend) for a pod that stays after all.
    pub(super) fn refund(&mut self, pod: &Pod) {
        for key in self.covering(pod).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.spent.entry(key).and_modify(|spent| *spent = spent.saturating_sub(1));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(super) fn set(&mut self, key: &Key, budget: Option<&Budget>) {
        let Some(replaced) = replace(&mut self.by_name, key, budget) else { return };
        self.spent.remove(key);
        for (budget, present) in replaced.iter() {
            if let Some(selector) = &budget.selector {
                self.index.set(selector.anchor(), key.clone(), present);
            }
        }
    }
}
