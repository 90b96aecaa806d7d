//! A queue that keeps only the latest write for each pod, in the place of its first.

use std::collections::{HashMap, HashSet, VecDeque};

use lockstep_apis::meta::Uid;

/// The order may have this many more removed pods than present ones.
const SLACK: usize = 64;

pub(super) struct Latest<T> {
    by_pod: HashMap<Uid, T>,
    order: VecDeque<Uid>,
}

impl<T> Latest<T> {
    pub(super) fn new() -> Self {
        Self { by_pod: HashMap::new(), order: VecDeque::new() }
    }

    pub(super) fn len(&self) -> usize {
        self.by_pod.len()
    }

    pub(super) fn contains(&self, pod: &Uid) -> bool {
        self.by_pod.contains_key(pod)
    }

    pub(super) fn push(&mut self, pod: Uid, write: T) {
        if self.by_pod.insert(pod.clone(), write).is_none() {
            self.order.push_back(pod);
        }
    }

    pub(super) fn pop(&mut self) -> Option<T> {
        std::iter::from_fn(|| self.order.pop_front()).find_map(|pod| self.by_pod.remove(&pod))
    }

    pub(super) fn remove(&mut self, pod: &Uid) {
        if self.by_pod.remove(pod).is_some() && self.order.len() > 2 * self.by_pod.len() + SLACK {
            let mut kept = HashSet::new();
            self.order.retain(|pod| self.by_pod.contains_key(pod) && kept.insert(pod.clone()));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_stays_bounded_while_nothing_is_taken() {
        let mut latest = Latest::new();
        for number in 0..10_000 {
            let pod = Uid::from((number % 7).to_string());
            latest.push(pod.clone(), number);
            latest.remove(&pod);
        }
        assert!(latest.order.len() <= SLACK + 1);
    }
}
