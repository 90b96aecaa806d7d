//! The objects that job operators create, in their order, under their scheduler names and with their waits.
//!
//! The operators themselves do not run here. These tests play them, against upstream's CRDs.

mod kubeflow;
mod leader_worker_set;
mod ray;
mod recordings;
mod spark;
mod volcano;

use lockstep_tests::*;

const X_K8S: Flavour = Flavour {
    api_version: "scheduling.x-k8s.io/v1alpha1",
    scheduler: "scheduler-plugins-scheduler",
    done: "Finished",
};
const VOLCANO: Flavour =
    Flavour { api_version: "scheduling.volcano.sh/v1beta1", scheduler: "volcano", done: "Completed" };

/// A dialect as operators use it.
#[derive(Clone, Copy, PartialEq)]
struct Flavour {
    api_version: &'static str,
    scheduler: &'static str,
    /// The phase of a job that has ended well.
    done: &'static str,
}

impl Flavour {
    fn pod_group(self, name: &str, minimum: usize, gpus: u64) -> Value {
        json!({
            "apiVersion": self.api_version,
            "kind": "PodGroup",
            "metadata": {"name": name, "namespace": NAMESPACE},
            "spec": {"minMember": minimum, "minResources": {GPU: gpus.to_string()}},
        })
    }

    /// Members of one role, with one GPU each.
    fn members(self, group: &str, role: &str, count: usize) -> Pods {
        let members = pods(&format!("{group}-{role}"), count).scheduler(self.scheduler).gpus(1);
        if self == VOLCANO {
            members.annotation("scheduling.k8s.io/group-name", group).annotation("volcano.sh/task-spec", role)
        } else {
            members.label("scheduling.x-k8s.io/pod-group", group)
        }
    }
}

/// A cluster set up as `docs/operators.md` says. Its fields drop in this order.
struct Site {
    scheduler: Scheduler,
    _controller: Daemon,
    lab: Lab,
}

impl Site {
    /// With one node of so many GPUs, or `None` if upstream's CRDs are not at hand.
    fn with_gpus(gpus: u64) -> Option<Self> {
        let lab = Lab::with(Crds::upstream()?);
        lab.create(&nodes("first", 1).gpus(gpus));
        let config = format!("--config={}", repository().join("examples/scheduler-config.yaml").display());
        let scheduler = Scheduler::start(lab.sole_scheduler().args([&config]));
        Some(Self { scheduler, _controller: lab.pod_group_controller(&[&config, "--enable-volcano"]), lab })
    }

    fn add_gpu(&self) {
        self.create(&nodes("second", 1).gpus(1));
    }

    /// Waits for pods to be bound, starts them, and waits for the status to count all `running`.
    #[track_caller]
    fn start(&self, group: &Value, pods: &impl Objects, running: usize) {
        self.wait_bound(pods);
        self.kubelet().run(pods);
        self.wait_group_status(group, json!({"phase": "Running", "running": running}));
    }

    #[track_caller]
    fn finish(&self, flavour: Flavour, group: &Value, pods: &impl Objects) {
        self.kubelet().succeed(pods);
        self.wait_group_status(
            group,
            json!({"phase": flavour.done, "running": null, "succeeded": pods.manifests().len()}),
        );
    }
}

impl std::ops::Deref for Site {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

/// Runs a scenario once in each flavour, on a cluster with so many GPUs.
fn in_both_flavours(gpus: u64, scenario: fn(&Site, Flavour)) {
    for flavour in [X_K8S, VOLCANO] {
        let Some(site) = Site::with_gpus(gpus) else { return };
        scenario(&site, flavour);
    }
}

/// Waits as an operator's init container does, for something that needs next to no room.
fn with_init_container(pods: Pods) -> Pods {
    let requests = json!({"cpu": "50m", "memory": "10Mi"});
    pods.spec(
        json!({"initContainers": [{"name": "wait", "image": "job", "resources": {"requests": requests}}]}),
    )
}
