//! What the daemon needs of the API server. The chart grants exactly this.

use lockstep_apis::{config::SchedulerConfig, context::Kind, podgroup::Dialect};
use lockstep_coscheduling::Source;
use lockstep_daemon::{election::ElectionConfig, rights::Need};

const ONLY_READ: [&str; 12] = [
    "nodes",
    "namespaces",
    "services",
    "replicationcontrollers",
    "replicasets.apps",
    "statefulsets.apps",
    "poddisruptionbudgets.policy",
    "storageclasses.storage.k8s.io",
    "csinodes.storage.k8s.io",
    "csidrivers.storage.k8s.io",
    "csistoragecapacities.storage.k8s.io",
    "volumeattachments.storage.k8s.io",
];

pub(crate) fn needs(config: &SchedulerConfig, election: &ElectionConfig) -> Vec<Need> {
    let pods = Need::reading("pods").and_on("create", "binding").and_on("patch", "status");
    let evicts = config
        .profiles
        .iter()
        .any(|own| own.coscheduling.evict_stalled_gangs || own.preempts_for_plain_pods());
    let network = Need::reading("clusternetworktopologies.scheduling.koordinator.sh");
    let follows_network = config.profiles.iter().any(|own| own.coscheduling.aware_network_topology);
    let mut needs = vec![
        if evicts { pods.and("delete") } else { pods },
        Need::reading("persistentvolumes").and("patch"),
        Need::reading("persistentvolumeclaims").and("patch"),
        Need::reading("priorityclasses.scheduling.k8s.io").optional(),
        if follows_network { network.and_on("patch", "status") } else { network.optional() },
        Need::events(),
    ];
    let goes_by_load = Source::Objects(Kind::NodeMetric).matters_to(config);
    needs.extend(goes_by_load.then(|| Need::reading("nodemetrics.slo.koordinator.sh").optional()));
    needs.extend(ONLY_READ.map(Need::reading));
    needs.extend(Dialect::ALL.iter().copied().map(Need::pod_groups));
    needs.extend(Need::lease(election));
    needs
}
