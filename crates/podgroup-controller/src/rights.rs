//! What the daemon needs of the API server. The chart grants exactly this.

use lockstep_apis::podgroup::Dialect;
use lockstep_daemon::{election::ElectionConfig, rights::Need};

pub(crate) fn needs(dialects: &[Dialect], election: &ElectionConfig) -> Vec<Need> {
    // Both patches, since a CRD can gain or lose its status subresource.
    let pod_groups = |dialect: &Dialect| {
        Need::reading_api(&dialect.api_resource()).optional().and("patch").and_on("patch", "status")
    };
    let mut needs = vec![Need::reading("pods"), Need::events()];
    needs.extend(dialects.iter().map(pod_groups));
    needs.extend(Need::lease(election));
    needs
}
