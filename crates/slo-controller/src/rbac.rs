//! The RBAC permissions that the daemon needs. The chart grants exactly this.

use lockstep_daemon::{election::ElectionConfig, rbac::Rule};

pub(crate) fn rules(namespace: &str, config_map: &str, election: &ElectionConfig) -> Vec<Rule> {
    let managing = |resource| Rule::reading(resource).and("create").and("patch").and("delete");
    let mut rules = vec![
        Rule::reading("pods"),
        Rule::reading("nodes").and_on("patch", "status"),
        Rule::reading("configmaps").only(namespace, config_map),
        managing("nodemetrics.slo.koordinator.sh"),
        managing("nodeslos.slo.koordinator.sh"),
        Rule::events(),
    ];
    rules.extend(Rule::lease(election));
    rules
}
