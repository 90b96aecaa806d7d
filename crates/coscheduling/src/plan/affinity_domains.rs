//! Members that must be near each other. The first of them decides the domain for all, and its best node says
//! nothing about where the rest fit, so the planner tries domain after domain.

use std::cmp::Reverse;

use super::trial::{AffinityDomain, Trial};

/// The domains that are worth a try, each with at most how many of the group could be placed with it. Those of the
/// finest topology come first, and among them the roomiest.
pub(super) fn rank(trial: &mut Trial) -> Vec<(AffinityDomain, usize)> {
    let mut all = Vec::new();
    for (domains, classes) in trial.state.attractions() {
        let split = match &trial.region {
            Some(nodes) => domains.split(nodes.iter().copied()),
            None => domains.split(0..trial.cluster.nodes().width()),
        };
        let mut room = vec![(0, 0); split.len()];
        for (class, is_confined) in classes.iter().enumerate() {
            let pods = trial.unplaced_of(class) as usize;
            trial.work += trial.cluster.nodes().width();
            let view = trial.view(class);
            for (nodes, (members, all_slots)) in split.iter().zip(&mut room) {
                let slots = nodes.iter().map(|node| view.slots(*node) as usize).sum::<usize>();
                *members += if *is_confined { pods.min(slots) } else { pods };
                *all_slots += slots;
            }
        }
        let mut ranked: Vec<_> = split.into_iter().zip(room).filter(|(_, (_, slots))| *slots > 0).collect();
        ranked.sort_by_key(|(_, room)| Reverse(*room));
        let classes: std::sync::Arc<[bool]> = classes.into();
        let domain = |(nodes, (members, _)): (Vec<_>, _)| {
            (AffinityDomain { nodes: nodes.into(), classes: classes.clone() }, members)
        };
        all.extend(ranked.into_iter().map(domain));
    }
    all
}

impl Trial<'_> {
    pub(super) fn within<T>(
        &mut self,
        domain: Option<AffinityDomain>,
        attempt: impl FnOnce(&mut Self) -> T,
    ) -> T {
        self.affinity_domain = domain;
        let outcome = attempt(self);
        self.affinity_domain = None;
        outcome
    }
}
