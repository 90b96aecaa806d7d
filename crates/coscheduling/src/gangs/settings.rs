//! A gang's settings, with the profile's defaults filled in, or why it has none.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::{
    gang::{GangSpec, MatchPolicy},
    meta::Uid,
    podgroup::Dialect,
};

use crate::{base::ProfileId, cluster::Cluster};

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) enum Definition {
    Known(Box<Settings>),
    AwaitsPodGroup(Dialect),
    /// The text names the object, the field and the cause.
    Illegal(String),
    #[default]
    NoMinimum,
}

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Settings {
    pub spec: GangSpec,
    pub policy: MatchPolicy,
    pub waiting_time: Duration,
    pub profile: ProfileId,
    /// The creation time and UID of the defining pod or PodGroup, which order the queue.
    pub origin: (Timestamp, Uid),
    pub pod_group: Option<Dialect>,
    /// Whether members that have succeeded count toward the minimum, as they do in Volcano. Where the workload is known,
    /// it lowers the minimum instead.
    pub counts_succeeded: bool,
}

impl Settings {
    /// How long room is held for pods that come after its start.
    pub(crate) fn hold_time(&self, cluster: &Cluster) -> Duration {
        self.waiting_time.min(cluster.profiles()[self.profile].coscheduling.max_hold_time)
    }
}
