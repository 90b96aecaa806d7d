//! What the daemon needs of the API server. The chart grants exactly this.

use lockstep_apis::{config::SchedulerConfig, context::Kind, podgroup::Dialect};
use lockstep_coscheduling::Source;
use lockstep_daemon::{election::ElectionConfig, rights::Need};

pub(crate) fn needs(config: &SchedulerConfig, election: &ElectionConfig) -> Vec<Need> {
    let pods = Need::reading("pods").and_on("create", "binding").and_on("patch", "status");
    let evicts = config
        .profiles
        .iter()
        .any(|profile| profile.coscheduling.evict_stalled_gangs || profile.preempts_for_plain_pods());
    let follows_network = config.profiles.iter().any(|profile| profile.coscheduling.aware_network_topology);
    let mut needs = vec![
        if evicts { pods.and("delete") } else { pods },
        Need::reading("nodes"),
        Need::reading("priorityclasses.scheduling.k8s.io").optional(),
        Need::events(),
    ];
    for &kind in Kind::ALL.iter().filter(|kind| Source::Objects(**kind).matters_to(config)) {
        let mut need = Need::reading(&kind.resource_name());
        if matches!(kind, Kind::PersistentVolume | Kind::PersistentVolumeClaim) {
            need = need.and("patch");
        } else if kind == Kind::ClusterNetworkTopology && follows_network {
            need = need.and_on("patch", "status");
        } else if kind.is_custom_resource() {
            need = need.optional();
        }
        needs.push(need);
    }
    needs.extend(Dialect::ALL.iter().map(|dialect| Need::reading_api(&dialect.api_resource()).optional()));
    needs.extend(Need::lease(election));
    needs
}
