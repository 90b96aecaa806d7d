//! Runs the hooks under the plugin failure policy, for all three transports.

use std::{sync::Arc, time::Instant};

use lockstep_apis::{
    koordlet::{Amounts, CpuSet, KubeQos, PodSettings},
    meta::ObjectRef,
    text::clip,
};
use lockstep_runtime_hook_api::{self as api, FailurePolicy};

use crate::{
    cgroup::{CgroupPath, Cgroups, Layout},
    hooks::{Adjustment, Container, Hook, HookError, Outcome, Pod, Request, Settings, Stage, Target},
    host::make_scratch_dir,
    observe::{Events, Metrics},
    resources::{Limit, QUOTA_PER_MILLICORE, Quota, Resources},
    state::{NodeView, State, Update},
};

pub(crate) struct Agent {
    /// Those whose gates are on.
    pub hooks: Vec<Hook>,
    pub policy: FailurePolicy,
    pub disabled_stages: Vec<api::Stage>,
    pub settings: Settings,
    pub state: Arc<State>,
    pub cgroups: Cgroups,
    pub metrics: Arc<Metrics>,
    pub events: Events,
}

/// The operation must not go ahead.
#[derive(Debug, thiserror::Error)]
#[error("koordlet hook {hook} failed at {}: {cause}", stage.label())]
pub(crate) struct Refusal {
    hook: &'static str,
    stage: Stage,
    cause: HookError,
}

/// A pod as the runtime describes it.
pub(crate) struct RuntimePod {
    object: ObjectRef,
    settings: PodSettings,
    kube_qos: KubeQos,
    /// Absent if the runtime named none, or one that is not this pod's.
    cgroup: Option<CgroupPath>,
    overhead: Amounts,
}

impl RuntimePod {
    pub(crate) fn new(object: ObjectRef, settings: PodSettings, cgroup_parent: &str) -> Self {
        let cgroup = CgroupPath::of_pod(cgroup_parent, &object.uid);
        if cgroup.is_none() {
            tracing::debug!(
                "pod {object}: leaving cgroup {:?} alone, as it is not this pod's",
                clip(cgroup_parent, 256)
            );
        }
        Self {
            object,
            settings,
            kube_qos: Layout::kube_qos(cgroup_parent),
            cgroup,
            overhead: Amounts::default(),
        }
    }

    /// Runtimes get the overhead as a quota and a memory limit.
    pub(crate) fn with_overhead(self, quota: i64, memory: i64) -> Self {
        let positive = |amount: i64| Some(amount).filter(|amount| *amount > 0);
        Self {
            overhead: Amounts { millicores: positive(quota / QUOTA_PER_MILLICORE), memory: positive(memory) },
            ..self
        }
    }
}

impl Agent {
    /// Whether any hook runs at this stage.
    pub(crate) fn handles(&self, stage: Stage) -> bool {
        self.hooks_at(stage).next().is_some()
    }

    pub(crate) fn sets_cpusets(&self) -> bool {
        self.settings.suppresses || self.hooks.iter().any(|hook| hook.name == "CPUSetAllocator")
    }

    /// Makes every failure counter appear at zero.
    pub(crate) fn declare_counters(&self) {
        for hook in &self.hooks {
            for &stage in hook.stages {
                self.metrics.hook_failures(hook.label, stage.label(), self.policy_at(stage).as_str());
            }
        }
    }

    /// Sets a new pod's cgroup, which runtimes leave to kubelet. Returns what it set.
    pub(crate) fn run_sandbox(&self, pod: &RuntimePod) -> Result<Resources, Refusal> {
        self.with_pod(pod, |node, view| {
            let resources = self.run(Stage::RunSandbox, Target::Pod(view), node)?.resources;
            if let Some(cgroup) = &pod.cgroup {
                self.cgroups.apply(cgroup, &resources, None);
            }
            Ok(resources)
        })
    }

    /// Decides a container's values, for the runtime to set, and raises its pod's limits to fit them.
    pub(crate) fn adjust_container(
        &self,
        stage: Stage,
        pod: &RuntimePod,
        container: Container,
    ) -> Result<Adjustment, Refusal> {
        self.with_pod(pod, |node, view| {
            let adjustment = self.run(stage, Target::Container(view, container), node)?;
            if let Some(cgroup) = &pod.cgroup
                && self.handles(stage)
            {
                let quota = adjustment
                    .resources
                    .cpu_quota
                    .map(Quota::limit)
                    .or(container.requested_quota.map(Limit::Finite));
                // Only a creation states all of a container's limits; elsewhere a missing one is not "none".
                let newcomer = if stage == Stage::CreateContainer { Some(container) } else { None };
                self.raise_pod_limits(cgroup, Pod { newcomer, ..view }, quota, node);
            }
            Ok(adjustment)
        })
    }

    /// The values that something which exists should have. A failed hook is left out, whatever the policy.
    pub(crate) fn desired(&self, target: Target, node: &NodeView) -> Adjustment {
        self.run(Stage::Reconcile, target, node).unwrap_or_default()
    }

    /// The values for a container or sandbox that exists, and has the CPUs `current`. While nothing is pinned or
    /// reserved, another NRI plugin may be choosing CPUs, so only a cpuset that was once the shared pool is undone.
    pub(crate) fn resources_for(
        &self,
        wanted: &Adjustment,
        current: impl FnOnce() -> Option<CpuSet>,
    ) -> Resources {
        let mut resources = wanted.resources.clone();
        if let Some(whole) = &wanted.whole_pool
            && self.state.knows_narrow_pools()
            && current().is_some_and(|cpus| self.state.was_shared_pool(&cpus))
        {
            resources.cpuset = Some(whole.clone());
        }
        resources
    }

    /// Tells a pod's owner of a problem.
    pub(crate) fn warn(&self, pod: &RuntimePod, reason: &'static str, note: &str) {
        self.warn_on(&pod.object, &pod.settings, reason, note);
    }

    fn warn_on(&self, pod: &ObjectRef, settings: &PodSettings, reason: &'static str, note: &str) {
        let mirror = if settings.is_static { self.state.mirror_of(pod) } else { None };
        self.events.warn(mirror.as_ref().unwrap_or(pod), reason, note);
    }

    /// Joins what the runtime says of a pod with what the API server has said.
    fn with_pod<T>(&self, pod: &RuntimePod, then: impl FnOnce(&NodeView, Pod) -> T) -> T {
        if let Some(cgroup) = &pod.cgroup {
            self.cgroups.observe(cgroup);
            if pod.settings.is_static {
                self.state.update(Update::StaticPod(pod.object.clone()));
            }
        }
        let RuntimePod { object, settings, kube_qos, overhead, .. } = pod;
        let known = self.state.pod(&object.uid);
        let spec = known.as_ref().map(|known| &known.spec);
        then(
            &self.state.view(),
            Pod { object, settings, kube_qos: *kube_qos, spec, overhead: *overhead, newcomer: None },
        )
    }

    /// A pod's limits may stem from a time when we knew less, or more. v1 would then refuse the container's quota.
    fn raise_pod_limits(
        &self,
        cgroup: &CgroupPath,
        pod: Pod,
        container_quota: Option<Limit>,
        node: &NodeView,
    ) {
        let request =
            Request { stage: Stage::Reconcile, target: Target::Pod(pod), node, settings: &self.settings };
        let mut wanted = Resources::default();
        for adjustment in self.hooks_at(Stage::Reconcile).filter_map(|hook| (hook.run)(&request).ok()) {
            wanted.merge(adjustment.resources);
        }
        // An unlimited child fits under any parent.
        let floor = container_quota.filter(|quota| *quota != Limit::Unlimited);
        wanted.cpu_quota = wanted.cpu_quota.map(Quota::limit).max(floor).map(Quota::Set);
        self.cgroups.raise(cgroup, wanted, None);
    }

    fn hooks_at(&self, stage: Stage) -> impl Iterator<Item = &Hook> {
        let enabled = stage.of_runtime().is_none_or(|stage| !self.disabled_stages.contains(&stage));
        self.hooks.iter().filter(move |hook| enabled && hook.stages.contains(&stage))
    }

    /// Repairs have no operation to refuse.
    fn policy_at(&self, stage: Stage) -> FailurePolicy {
        if stage == Stage::Reconcile { FailurePolicy::Ignore } else { self.policy }
    }

    fn run(&self, stage: Stage, target: Target, node: &NodeView) -> Result<Adjustment, Refusal> {
        let request = Request { stage, target, node, settings: &self.settings };
        let mut all = Adjustment::default();
        for hook in self.hooks_at(stage) {
            match self.run_one(hook, &request) {
                Ok(adjustment) => all.merge(adjustment),
                Err(cause) => {
                    all.merge(cause.precaution());
                    self.failed(Refusal { hook: hook.name, stage, cause }, hook, target)?;
                }
            }
        }
        Ok(all)
    }

    fn run_one(&self, hook: &Hook, request: &Request) -> Outcome {
        let started = Instant::now();
        let outcome = (hook.run)(request).and_then(|adjustment| {
            adjustment.scratch_dir.as_deref().map(make_scratch_dir).transpose()?;
            Ok(adjustment)
        });
        if request.stage != Stage::Reconcile {
            self.metrics.ran_hook(hook.label, request.stage.label(), outcome.is_ok(), started.elapsed());
            if let Ok(Adjustment { waiting_for: Some(unknown), .. }) = &outcome {
                self.metrics.skipped(hook.label, request.stage.label(), unknown.label());
            }
        }
        if let (Ok(Adjustment { ignored: Some(fault), .. }), Some(pod)) = (&outcome, request.target.pod()) {
            let note = format!("koordlet hook {}: {fault}; ignoring the annotation", hook.name);
            self.warn_on(pod.object, pod.settings, "InvalidAnnotation", &note);
        }
        outcome
    }

    /// Reports a failure, and passes it on if the policy says so.
    fn failed(&self, failure: Refusal, hook: &Hook, target: Target) -> Result<(), Refusal> {
        let policy = self.policy_at(failure.stage);
        self.metrics.hook_failures(hook.label, failure.stage.label(), policy.as_str()).inc();
        let refuse = policy == FailurePolicy::Fail;
        if let Some(pod) = target.pod() {
            let consequence = if refuse { "refusing the operation" } else { "going on without this hook" };
            self.warn_on(pod.object, pod.settings, "RuntimeHookFailed", &format!("{failure}; {consequence}"));
        }
        if refuse { Err(failure) } else { Ok(()) }
    }
}
