//! `BECPUSuppress`: keeps the besteffort cgroup to the CPU that other pods leave idle.
//!
//! Without a sample, the last cut stays. So it does when the agent stops, and its successor takes it up or undoes it.

use std::time::{Duration, Instant};

use lockstep_apis::koordlet::{CpuSet, KubeQos};

use super::{
    budget::{self, Demands},
    sampler::Sample,
};
use crate::{
    agent::Agent,
    cgroup::{CgroupPath, Layout},
    hooks::{Pod, Target},
    resources::{Limit, QUOTA_PER_MILLICORE, Quota, Resources},
    state::{NodeView, Pools, Update},
};

/// How often CPUs that have not changed are set again, in case something else has changed them.
const REPAIR_INTERVAL: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Mode {
    Off,
    CpuSet,
    Quota,
}

pub(super) struct Suppressor {
    is_enabled: bool,
    /// `None` until the first step, when either mechanism may be left from an earlier agent.
    mode: Option<Mode>,
    confinement: Option<Confinement>,
    /// Whether a cut by cpuset has yet to be undone, which needs the pools.
    must_restore_cpus: bool,
    /// The online CPUs, and the threads of each of their cores.
    cores: (CpuSet, Vec<CpuSet>),
}

struct Confinement {
    cpus: CpuSet,
    pod_changes: u64,
    set_at: Instant,
}

impl Suppressor {
    pub(super) fn new(is_enabled: bool) -> Self {
        Self {
            is_enabled,
            mode: None,
            confinement: None,
            must_restore_cpus: false,
            cores: Default::default(),
        }
    }

    pub(super) fn step(&mut self, agent: &Agent, layout: &Layout, sample: Option<&Sample>, now: Instant) {
        let view = agent.state.view();
        let (Some(slo), Some(class)) = (&view.slo, layout.class(KubeQos::BestEffort)) else { return };
        if !agent.state.is_synced() {
            return;
        }
        let limits = match slo.limits {
            Some(limits) if self.is_enabled => {
                limits.cpu_threshold.map(|threshold| (threshold, limits.cpu_minimum))
            }
            _ => None,
        };
        let mode = match limits {
            None => Mode::Off,
            Some(_) if slo.suppresses_by_quota => Mode::Quota,
            Some(_) => Mode::CpuSet,
        };
        let before = self.mode.replace(mode);
        if before != Some(mode) {
            // Where there is no NodeSLO, these files may be somebody else's.
            let is_over = |old| old != mode && before.map_or(slo.exists, |before| before == old);
            if is_over(Mode::Quota) {
                set_quota(agent, &class, Limit::Unlimited);
            }
            if is_over(Mode::CpuSet) {
                self.confinement = None;
                self.must_restore_cpus = true;
            }
            agent.state.update(Update::ClassHasQuota(mode == Mode::Quota));
            agent.metrics.colocation.set_allowance(None);
            if mode != Mode::Off || before.is_some() {
                tracing::info!("suppression of best-effort pods is now: {mode:?}");
            }
        }
        if self.must_restore_cpus
            && let Some(pools) = &view.pools
        {
            self.must_restore_cpus = false;
            confine(agent, &class, None, &view, pools);
        }
        // v1 refuses a quota below a child's, and the reconciler needs a moment to lift those.
        if before != Some(mode) {
            return;
        }
        let (Some((threshold, minimum)), Some(sample), Some(online)) = (limits, sample, &view.online_cpus)
        else {
            return;
        };
        let (capacity, reserved) = agent.state.capacity_and_reserved();
        let sensitive = sample.workloads.iter().filter(|(workload, _)| !workload.is_best_effort);
        let demands = Demands {
            capacity: if capacity.cpu > 0 { capacity.cpu } else { 1000 * online.len() as i64 },
            sensitive: sensitive.fold(0, |sum, (_, load)| sum.saturating_add(load.cpu)),
            system: sample.system.cpu,
            reserved: reserved.cpu,
        };
        let budget = demands.budget(threshold, minimum);
        let allowance = if mode == Mode::Quota {
            let Some(current) = agent.cgroups.quota(&class) else { return };
            let quota = budget::next_quota(budget, current, demands.capacity);
            set_quota(agent, &class, Limit::Finite(quota));
            ("cfsQuota", quota / QUOTA_PER_MILLICORE)
        } else {
            let Some(pools) = &view.pools else { return };
            let cpus = self.choose_cpus(agent, budget, online, pools);
            let (count, pod_changes) = (cpus.len(), agent.state.pod_changes());
            let is_current = |old: &Confinement| {
                old.cpus == cpus && old.pod_changes == pod_changes && now - old.set_at < REPAIR_INTERVAL
            };
            if !self.confinement.as_ref().is_some_and(is_current) {
                confine(agent, &class, Some(&cpus), &view, pools);
                self.confinement = Some(Confinement { cpus, pod_changes, set_at: now });
            }
            ("cpuset", 1000 * count as i64)
        };
        agent.metrics.colocation.set_allowance(Some(allowance));
    }

    fn choose_cpus(&mut self, agent: &Agent, budget: i64, online: &CpuSet, pools: &Pools) -> CpuSet {
        if self.cores.0 != *online {
            self.cores = (online.clone(), agent.settings.host.cores(online));
        }
        let count =
            budget::next_count(budget, self.confinement.as_ref().map(|old| old.cpus.len()), online.len());
        budget::choose_cpus(count, pools, &self.cores.1)
    }
}

fn set_quota(agent: &Agent, class: &CgroupPath, quota: Limit) {
    agent.cgroups.apply(
        class,
        &Resources { cpu_quota: Some(Quota::Set(quota)), ..Resources::default() },
        None,
    );
}

/// A pod whose CPUs a hook chooses is exempt, or the two would undo each other for ever.
fn confine(agent: &Agent, class: &CgroupPath, cpus: Option<&CpuSet>, view: &NodeView, pools: &Pools) {
    let Some(online) = &view.online_cpus else { return };
    agent.cgroups.confine(class, cpus, [online, &pools.unpinned], |cgroup| {
        let known = cgroup.pod_uid().and_then(|uid| agent.state.pod(&uid));
        known.is_some_and(|known| {
            let wanted = agent.desired(Target::Sandbox(Pod::known(&known, KubeQos::BestEffort)), view);
            wanted.resources.cpuset.is_some() || wanted.whole_pool.is_some()
        })
    });
}
