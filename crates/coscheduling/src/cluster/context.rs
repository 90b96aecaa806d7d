//! What every owner acts on.

use jiff::Timestamp;

use super::Cluster;
use crate::protocol::Effects;

/// The cluster to change, where to put the writes that follow, and the time.
pub(crate) struct Context<'a> {
    pub cluster: &'a mut Cluster,
    pub effects: &'a mut Effects,
    pub now: Timestamp,
}
