//! Placements that change the model for as long as the trial lives.

use std::sync::Arc;

use lockstep_apis::meta::Key;

use super::{Demand, Placement, Plan, Tally, Views, ties::Ties, views::View};
use crate::{
    model::{Model, NodeId, PodId},
    plugins::cross::{Moment, Sifted},
};

/// Everything is undone on drop.
pub(super) struct Trial<'a> {
    pub demand: Arc<Demand>,
    pub model: &'a mut Model,
    pub views: &'a mut Views,
    pub ties: Ties,
    pub tally: Tally,
    /// Each class's slots in the cluster before any placement.
    pub slots_before: Vec<u64>,
    /// Roughly how many nodes have been looked at.
    pub work: usize,
    /// The nodes of the network domain that is being tried.
    pub region: Option<Arc<[usize]>>,
    /// One domain within that, to which the classes that must join each other are confined for now.
    pub huddle: Option<Huddle>,
    placed: Vec<Placed>,
    placed_by_class: Vec<u32>,
}

#[derive(Clone)]
pub(super) struct Huddle {
    pub nodes: Arc<[usize]>,
    pub classes: Arc<[bool]>,
}

struct Placed {
    class: usize,
    placement: Placement,
    promised: Vec<Key>,
}

impl<'a> Trial<'a> {
    pub(super) fn new(
        (ties, demand): (Ties, Arc<Demand>),
        model: &'a mut Model,
        views: &'a mut Views,
    ) -> Self {
        Self {
            slots_before: demand
                .classes
                .iter()
                .map(|class| views.of(class.shape, model).total_slots)
                .collect(),
            tally: Tally::new(&demand),
            work: 0,
            region: None,
            huddle: None,
            placed: Vec::new(),
            placed_by_class: vec![0; demand.classes.len()],
            ties,
            demand,
            model,
            views,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.placed.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.placed.is_empty()
    }

    /// Whether the placements so far are a plan.
    pub(super) fn suffices(&self) -> bool {
        self.tally.is_met() && !self.is_empty()
    }

    pub(super) fn placed_of(&self, class: usize) -> u32 {
        self.placed_by_class[class]
    }

    pub(super) fn unplaced_of(&self, class: usize) -> u32 {
        self.demand.classes[class].pods.len() as u32 - self.placed_by_class[class]
    }

    /// How many more members of a class exist and would count toward a minimum.
    pub(super) fn wanted_of(&self, class: usize) -> u32 {
        self.unplaced_of(class).min(self.tally.wants(&self.demand.classes[class]))
    }

    pub(super) fn view(&mut self, class: usize) -> &mut View {
        self.views.of(self.demand.classes[class].shape, self.model)
    }

    /// The nodes to which a class is confined for now. `None` is all.
    pub(super) fn scope(&self, class: usize) -> Option<Arc<[usize]>> {
        let huddle = self.huddle.as_ref().filter(|huddle| huddle.classes[class]);
        huddle.map(|huddle| &huddle.nodes).or(self.region.as_ref()).cloned()
    }

    /// The nodes in a class's scope that pass its static and local filters.
    pub(super) fn candidates(&mut self, class: usize) -> Vec<usize> {
        let scope = self.scope(class);
        self.work += scope.as_ref().map_or(self.model.cluster.width(), |nodes| nodes.len());
        let view = self.view(class);
        match scope {
            Some(nodes) => nodes.iter().copied().filter(|node| view.slots[*node] > 0).collect(),
            None => view.candidates().collect(),
        }
    }

    /// Runs the cross-node filters for the next member of a class.
    pub(super) fn sift(&self, class: usize, nodes: Vec<usize>) -> Sifted {
        let mut sifted = Sifted { nodes, rejected: Vec::new() };
        self.ties.rules(class).sieves.iter().for_each(|sieve| sieve.sift(&self.moment(class), &mut sifted));
        sifted
    }

    /// The nodes that pass every filter for the next member of a class.
    pub(super) fn feasible(&mut self, class: usize) -> Vec<usize> {
        let candidates = self.candidates(class);
        self.sift(class, candidates).nodes
    }

    /// Whether one node passes every filter for the next member of a class.
    pub(super) fn fits(&mut self, class: usize, node: usize) -> bool {
        self.view(class).slots[node] > 0
            && (self.ties.rules(class).sieves.is_empty() || !self.sift(class, vec![node]).nodes.is_empty())
    }

    pub(super) fn moment(&self, class: usize) -> Moment<'_> {
        let (model, feeds) = (&*self.model, &self.ties.of_class(class).feeds);
        Moment { model, ledger: &self.ties.ledger, pod: &model.pods[self.next_of(class)], feeds }
    }

    /// Places the next member of a class on a node that fits.
    pub(super) fn place_on(&mut self, class: usize, node: NodeId) {
        let pod = self.next_of(class);
        let promised = self.model.promise_volumes(pod, node);
        self.count(class, pod, node, true);
        let lacking = self.tally.total();
        self.tally.add(&self.demand.classes[class], 1);
        let placement = Placement { pod, node, is_required: self.tally.total() < lacking };
        self.placed.push(Placed { class, placement, promised });
        self.placed_by_class[class] += 1;
        self.work += 1;
    }

    /// Undoes all but the first `length` placements.
    pub(super) fn rewind(&mut self, length: usize) {
        while self.placed.len() > length
            && let Some(Placed { class, placement, promised }) = self.placed.pop()
        {
            self.count(class, placement.pod, placement.node, false);
            self.model.storage.retract(&promised);
            self.tally.take_back(&self.demand.classes[class]);
            self.placed_by_class[class] -= 1;
        }
    }

    /// The class and node of each placement, for [`replay`](Self::replay).
    pub(super) fn moves(&self) -> Vec<(usize, NodeId)> {
        self.placed.iter().map(|placed| (placed.class, placed.placement.node)).collect()
    }

    /// Goes back to an earlier state.
    pub(super) fn replay(&mut self, moves: &[(usize, NodeId)]) {
        self.rewind(0);
        moves.iter().for_each(|(class, node)| self.place_on(*class, *node));
    }

    pub(super) fn plan(&self) -> Plan {
        self.placed.iter().map(|placed| placed.placement).collect()
    }

    /// When all are placed, the last stands for one more.
    fn next_of(&self, class: usize) -> PodId {
        let pods = &self.demand.classes[class].pods;
        pods[(self.placed_by_class[class] as usize).min(pods.len() - 1)]
    }

    fn count(&mut self, class: usize, pod: PodId, node: NodeId, placed: bool) {
        let Model { cluster, shapes, pods, storage, .. } = &mut *self.model;
        let footprint = &shapes[self.demand.classes[class].shape].footprint;
        cluster.set_claim(node, footprint, placed);
        if !pods[pod].mounts.is_empty() {
            storage.mount(&pods[pod].mounts, node, placed);
        }
        self.ties.count(class, node, if placed { 1 } else { -1 });
    }
}

impl Drop for Trial<'_> {
    fn drop(&mut self) {
        self.rewind(0);
    }
}
