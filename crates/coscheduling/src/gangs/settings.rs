//! A gang's settings, with the profile's defaults filled in, or why it has none.

use std::time::Duration;

use jiff::Timestamp;
use lockstep_apis::{
    gang::{GangSpec, MatchPolicy},
    meta::Uid,
    podgroup::Dialect,
};

use crate::base::ProfileId;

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
}
