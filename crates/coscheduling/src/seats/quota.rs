//! Lets seats lapse whose pods a ResourceQuota would refuse, so that a namespace keeps no more than it may use.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;

use super::Row;
use crate::{
    base::{WorkloadId, after},
    cluster::{Cluster, QuotaSubject, Requested},
    workloads::Workloads,
};

/// A quota's status follows its pods with a delay, so a loss is judged only after this long.
const INTERVAL: Duration = Duration::from_secs(5);

#[derive(Debug, Clone, Default)]
pub(super) struct QuotaChecks {
    namespaces: BTreeSet<Arc<str>>,
    due: Option<Timestamp>,
}

impl QuotaChecks {
    pub(super) fn next_deadline(&self) -> Option<Timestamp> {
        self.due
    }

    pub(super) fn request(&mut self, namespace: &Arc<str>, cluster: &Cluster, now: Timestamp) {
        if cluster.objects().quotas().has_any_in(namespace) {
            self.namespaces.insert(namespace.clone());
            self.due.get_or_insert(after(now, INTERVAL));
        }
    }

    /// Returns the workloads of which it has cut a seat short.
    pub(super) fn tick(
        &mut self,
        rows: &mut BTreeMap<WorkloadId, Row>,
        workloads: &Workloads,
        cluster: &Cluster,
        now: Timestamp,
    ) -> BTreeSet<WorkloadId> {
        let mut affected = BTreeSet::new();
        if self.due.take_if(|time| *time <= now).is_none() {
            return affected;
        }
        let mut requested: BTreeMap<_, _> = std::mem::take(&mut self.namespaces)
            .into_iter()
            .map(|name| (name, Requested::default()))
            .collect();
        for (id, row) in rows {
            let Some(requested) = requested.get_mut(&row.job.namespace) else { continue };
            // The quota counts these already: they wait, are leaving or are cut off.
            let members = workloads.members(*id).map(|pod| cluster.pod(pod));
            let counted =
                members.filter(|pod| !pod.place.has_ended() && !pod.is_binding() && !cluster.is_running(pod));
            for seat in row.seats.iter_mut().filter(|seat| !seat.is_lapsed).skip(counted.count()) {
                let mut with_it = requested.clone();
                with_it.add(&cluster.shape_of(seat.stand_in).needs.requests, 1);
                let subject = QuotaSubject::of(cluster.pod(seat.stand_in));
                if cluster.objects().quotas().refusal(&subject, &with_it).is_none() {
                    *requested = with_it;
                } else if after(seat.since, INTERVAL) <= now {
                    seat.deadline = now;
                    affected.insert(*id);
                }
            }
            if row.seats.iter().any(|seat| !seat.is_lapsed) {
                self.request(&row.job.namespace, cluster, now);
            }
        }
        affected
    }
}
