//! How large a group may be. Beyond that it waits with a reason, so that it cannot slow down everyone else.

use std::collections::BTreeSet;

use super::members::Members;
use crate::{cluster::Cluster, reason::Reason};

const MAX_GANGS: usize = 1_000;
const MAX_PODS: usize = 100_000;
/// A trial looks at every node once for each.
const MAX_SHAPES: usize = 2_048;

pub(super) fn check(group: &[Members], cluster: &Cluster) -> Result<(), Reason> {
    let within = |count, limit, what| {
        if count <= limit { Ok(()) } else { Err(Reason::OverLimit { count, limit, what }) }
    };
    let ready = || group.iter().flat_map(|members| &members.ready);
    within(group.len(), MAX_GANGS, "gangs")?;
    within(ready().count(), MAX_PODS, "waiting pods")?;
    let shapes: BTreeSet<_> = ready().map(|id| cluster.pod(*id).shape).collect();
    within(shapes.len(), MAX_SHAPES, "kinds of pod that differ in what they ask for")
}
