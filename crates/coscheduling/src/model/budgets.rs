//! Disruption budgets, by the pods that they cover.

use foldhash::HashMap;
use lockstep_apis::{budget::Budget, meta::Key};

use super::{ByLabel, Pod, set_entry};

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
            let allowed = || budget.allowed.saturating_sub(self.spent.get(key).copied().unwrap_or(0));
            pod.labels.meet(budget.selector.as_ref()?).then(|| (key, allowed()))
        })
    }

    /// Counts an eviction until the budgets' own status does.
    pub(crate) fn spend(&mut self, pod: &Pod) {
        for key in self.covering(pod).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            *self.spent.entry(key).or_default() += 1;
        }
    }

    /// Undoes [`spend`](Self::spend) for a pod that stays after all.
    pub(crate) fn refund(&mut self, pod: &Pod) {
        for key in self.covering(pod).map(|(key, _)| key.clone()).collect::<Vec<_>>() {
            self.spent.entry(key).and_modify(|spent| *spent = spent.saturating_sub(1));
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.by_name.is_empty()
    }

    pub(super) fn set(&mut self, key: &Key, budget: &Budget, present: bool) {
        self.spent.remove(key);
        if let Some(selector) = &budget.selector {
            self.index.set(selector.anchor(), key.clone(), present);
            set_entry(&mut self.by_name, key.clone(), budget, present);
        }
    }
}
