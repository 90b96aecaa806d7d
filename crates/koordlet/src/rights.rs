//! What the daemon needs of the API server. The chart grants exactly this.

use lockstep_daemon::rights::Need;

/// Beside these, `BEMemoryEvict` needs `create` on `pods/eviction`. Without it each eviction fails and says so, but the
/// agent stays ready, since its hooks still work.
pub(crate) fn needs() -> Vec<Need> {
    vec![
        Need::reading("pods"),
        Need::reading("nodes"),
        Need::reading("nodeslos.slo.koordinator.sh").optional(),
        Need::reading("nodemetrics.slo.koordinator.sh").and_on("patch", "status").optional(),
        Need::events(),
    ]
}
