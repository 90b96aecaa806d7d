//! The RBAC permissions that the daemon needs. The chart grants exactly this.

use lockstep_apis::{context::Kind, podgroup::Dialect};
use lockstep_daemon::{election::ElectionConfig, rbac::Rule};

pub(crate) fn rules(dialects: &[Dialect], election: &ElectionConfig) -> Vec<Rule> {
    // Both patches, since a CRD can gain or lose its status subresource.
    let pod_groups = |dialect: &Dialect| {
        Rule::reading_api(&dialect.api_resource()).optional().and("patch").and_on("patch", "status")
    };
    let mut rules = vec![Rule::reading("pods"), Rule::events()];
    rules.extend(dialects.iter().map(pod_groups));
    if dialects.contains(&Dialect::Volcano) {
        rules.push(Rule::reading_api(&Kind::VolcanoQueue.api_resource()).optional().and("create"));
    }
    rules.extend(Rule::lease(election));
    rules
}
