//! Shapes: what pods that scheduling cannot tell apart have in common.

use std::{ops::Index, sync::Arc};

use foldhash::HashMap;
use lockstep_apis::pod::Needs;

use super::{Cluster, Columns, Footprint, Peers, TermId};
use crate::{
    arena::{Arena, id},
    plugins::ProfileId,
};

id!(ShapeId);

#[derive(Debug, Clone)]
pub(crate) struct Shape {
    /// Unlike the id, it is never reused, so caches can keep it after the shape is gone.
    pub serial: u64,
    pub profile: ProfileId,
    pub needs: Arc<Needs>,
    pub footprint: Footprint,
    /// The ids of its needs' `pod_affinity`.
    pub terms: Vec<TermId>,
    users: usize,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Shapes {
    shapes: Arena<ShapeId, Shape>,
    by_content: HashMap<(ProfileId, Arc<Needs>), ShapeId>,
    created: u64,
}

impl Shapes {
    pub(crate) fn acquire(
        &mut self,
        profile: ProfileId,
        needs: Needs,
        cluster: &mut Cluster,
        peers: &mut Peers,
    ) -> ShapeId {
        let Cluster { columns, loads, .. } = cluster;
        let id = *self.by_content.entry((profile, Arc::new(needs))).or_insert_with_key(|(_, needs)| {
            let mut amounts: Vec<_> =
                needs.requests.iter().map(|(name, amount)| (columns.acquire(name), amount)).collect();
            columns.retain(columns.pods());
            amounts.push((columns.pods(), 1));
            let footprint = Footprint {
                amounts,
                scored: [needs.scored_cpu, needs.scored_memory],
                ports: needs.host_ports.clone(),
                load: loads.estimates(needs),
            };
            self.created += 1;
            self.shapes.insert(Shape {
                serial: self.created,
                profile,
                needs: needs.clone(),
                footprint,
                terms: needs.pod_affinity.iter().map(|term| peers.acquire_term(term)).collect(),
                users: 0,
            })
        });
        self.shapes[id].users += 1;
        id
    }

    /// Returns the shape's serial if this was its last user.
    pub(crate) fn release(&mut self, id: ShapeId, columns: &mut Columns, peers: &mut Peers) -> Option<u64> {
        self.shapes[id].users -= 1;
        (self.shapes[id].users == 0).then(|| {
            let shape = self.shapes.remove(id);
            shape.footprint.amounts.iter().for_each(|(column, _)| columns.release(*column));
            shape.needs.pod_affinity.iter().for_each(|term| peers.release_term(term));
            self.by_content.remove(&(shape.profile, shape.needs));
            shape.serial
        })
    }

    pub(crate) fn len(&self) -> usize {
        self.shapes.len()
    }
}

impl Index<ShapeId> for Shapes {
    type Output = Shape;

    fn index(&self, id: ShapeId) -> &Shape {
        &self.shapes[id]
    }
}
