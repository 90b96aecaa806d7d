//! The RBAC permissions that the daemon needs. The chart grants exactly this.

use lockstep_daemon::rbac::Rule;

/// Beside these, `BEMemoryEvict` needs `create` on `pods/eviction`. Without it each eviction fails and says so, but the
/// agent stays ready, since its hooks still work.
pub(crate) fn rules() -> Vec<Rule> {
    vec![
        Rule::reading("pods"),
        Rule::reading("nodes"),
        Rule::reading("nodeslos.slo.koordinator.sh").optional(),
        Rule::reading("nodemetrics.slo.koordinator.sh").and_on("patch", "status").optional(),
        Rule::events(),
    ]
}
