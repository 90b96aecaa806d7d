//! How much CPU best-effort pods may have, and what that makes as a quota or as a set of CPUs.

use std::collections::BTreeMap;

use lockstep_apis::koordlet::CpuSet;

use crate::{
    resources::{Limit, QUOTA_PER_MILLICORE},
    state::Pools,
};

const MIN_QUOTA: i64 = 2000;
const MIN_CPUS: usize = 2;

/// In millicores.
pub(super) struct Demands {
    pub capacity: i64,
    /// What pods and host applications use that are not best-effort.
    pub sensitive: i64,
    pub system: i64,
    pub reserved: i64,
}

impl Demands {
    pub(super) fn budget(&self, threshold_percent: u8, minimum_percent: u8) -> i64 {
        let share = |percent: u8| self.capacity.saturating_mul(percent.into()) / 100;
        let taken = self.sensitive.saturating_add(self.system.max(self.reserved));
        share(threshold_percent).saturating_sub(taken).max(share(minimum_percent))
    }
}

/// It falls at once, rises by a tenth of the node at most, and ignores a change of less than a hundredth.
pub(super) fn next_quota(budget: i64, current: Limit, capacity: i64) -> i64 {
    let wanted = budget.saturating_mul(QUOTA_PER_MILLICORE).max(MIN_QUOTA);
    let whole = capacity.saturating_mul(QUOTA_PER_MILLICORE);
    match current {
        Limit::Unlimited => wanted,
        Limit::Finite(current) if (wanted - current).abs() < whole / 100 && wanted != MIN_QUOTA => current,
        Limit::Finite(current) => wanted.min(current.saturating_add(whole / 10)),
    }
}

/// It falls at once, and rises by a tenth of the node at most.
pub(super) fn next_count(budget: i64, current: Option<usize>, online: usize) -> usize {
    let wanted = (budget.max(0).unsigned_abs().div_ceil(1000) as usize).max(MIN_CPUS);
    current.map_or(wanted, |current| wanted.min(current + online.div_ceil(10)))
}

/// Takes from LSR pods' CPUs and from the shared ones in proportion. `cores` has the threads of each core.
pub(super) fn choose_cpus(count: usize, pools: &Pools, cores: &[CpuSet]) -> CpuSet {
    let (count, owned) = (count.min(pools.best_effort.len()), pools.best_effort.without(&pools.shared));
    let of_owned = (count * owned.len()).checked_div(pools.best_effort.len()).unwrap_or(0);
    let first = |cpus, count| in_order(cpus, &pools.numa_nodes, cores).take(count);
    first(&owned, of_owned).chain(first(&pools.shared, count - of_owned)).collect()
}

/// Core by core, so that fewer are shared with other pods' threads, and from each NUMA node in turn. A larger count
/// keeps the CPUs of a smaller one.
fn in_order(
    cpus: &CpuSet,
    numa_nodes: &BTreeMap<u32, CpuSet>,
    cores: &[CpuSet],
) -> impl Iterator<Item = usize> + use<> {
    let mut taken_from = BTreeMap::new();
    let usable =
        cores.iter().map(|core| (core.len(), core.intersection(cpus))).filter(|(_, own)| !own.is_empty());
    let mut ranked: Vec<_> = usable
        .map(|(threads, own)| {
            let node =
                numa_nodes.iter().find(|(_, all)| !all.intersection(&own).is_empty()).map(|(node, _)| *node);
            let is_part = own.len() < threads;
            let turn = *taken_from.entry((is_part, node)).and_modify(|turn| *turn += 1).or_insert(0);
            ((is_part, turn, node), own)
        })
        .collect();
    ranked.sort_by_key(|(rank, _)| *rank);
    ranked.into_iter().flat_map(|(_, own)| own.iter().collect::<Vec<_>>())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_budget_is_what_the_threshold_leaves() {
        for (sensitive, system, reserved, minimum, budget) in [
            (0, 0, 0, 0, 65_000),
            (25_000, 7000, 2000, 0, 33_000),
            (25_000, 1000, 2000, 0, 38_000),
            (70_000, 1000, 0, 0, 0),
            (70_000, 1000, 0, 10, 10_000),
        ] {
            assert_eq!(
                Demands { capacity: 100_000, sensitive, system, reserved }.budget(65, minimum),
                budget
            );
        }
    }

    #[test]
    fn a_quota_falls_at_once_and_rises_slowly() {
        let finite = |millicores: i64| Limit::Finite(100 * millicores);
        for (budget, current, millicores) in [
            (60_000, Limit::Unlimited, 60_000),
            (5000, finite(60_000), 5000),
            (60_000, finite(5000), 15_000),
            (5999, finite(5000), 5000),
            (4001, finite(5000), 5000),
            (6000, finite(5000), 6000),
            (0, finite(500), 20),
        ] {
            assert_eq!(next_quota(budget, current, 100_000), 100 * millicores, "{budget} {current:?}");
        }
    }

    #[test]
    fn a_count_of_cpus_is_rounded_up_and_rises_slowly() {
        for (budget, current, count) in
            [(0, None, 2), (4001, None, 5), (30_000, Some(2), 6), (3000, Some(30), 3)]
        {
            assert_eq!(next_count(budget, current, 32), count);
        }
    }

    #[test]
    fn cpus_are_whole_cores_from_each_numa_node_in_turn() {
        let cpus = |list: &str| list.parse::<CpuSet>().unwrap();
        let cores: Vec<CpuSet> = (0..8).map(|core| [core, core + 8].into_iter().collect()).collect();
        for (count, shared, best_effort, chosen) in [
            (2, "0-15", "0-15", "0,8"),
            (5, "0-15", "0-15", "0-1,4,8,12"),
            (2, "1-15", "1-15", "1,9"),
            (8, "0-5,8-13", "0-15", "0-1,4,6,8-9,12,14"),
            (9, "2-3", "2-3", "2-3"),
            (2, "", "", ""),
        ] {
            let numa_nodes = [(0, cpus("0-3,8-11")), (1, cpus("4-7,12-15"))].into();
            let pools = Pools {
                shared: cpus(shared),
                best_effort: cpus(best_effort),
                numa_nodes,
                ..Pools::default()
            };
            assert_eq!(choose_cpus(count, &pools, &cores), cpus(chosen), "{count} of {best_effort}");
        }
    }
}
