//! What the daemon needs of the API server. The chart grants exactly this.

use lockstep_daemon::{election::ElectionConfig, rights::Need};

pub(crate) fn needs(namespace: &str, config_map: &str, election: &ElectionConfig) -> Vec<Need> {
    let keeping = |resource| Need::reading(resource).and("create").and("patch").and("delete");
    let mut needs = vec![
        Need::reading("pods"),
        Need::reading("nodes").and_on("patch", "status"),
        Need::reading("configmaps").only(namespace, config_map),
        keeping("nodemetrics.slo.koordinator.sh"),
        keeping("nodeslos.slo.koordinator.sh"),
        Need::events(),
    ];
    needs.extend(Need::lease(election));
    needs
}
