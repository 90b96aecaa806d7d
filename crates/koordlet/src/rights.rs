//! What the daemon needs of the API server. The chart grants exactly this.

use lockstep_daemon::rights::Need;

pub(crate) fn needs() -> Vec<Need> {
    vec![
        Need::reading("pods"),
        Need::reading("nodes"),
        Need::reading("nodeslos.slo.koordinator.sh").optional(),
        Need::events(),
    ]
}
