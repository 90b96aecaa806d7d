//! Choosing among the nodes that fit. The reference is one pass over all nodes for each pod.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{trial::Trial, views::View};
use crate::{arena::Id, model::NodeId};

/// Ties go to the lowest node id.
#[derive(Clone, Copy)]
pub(super) enum Choice<'a> {
    /// The profile's highest score.
    Scored,
    /// The node with the most slots.
    Roomiest,
    /// The node that other classes want least by these figures, and then the one with the fewest slots.
    Considerate(&'a [u32]),
}

impl Trial<'_> {
    /// Places up to `count` members of a class, each on the node that one pass would choose.
    pub(super) fn place_best(&mut self, class: usize, count: u32, choice: Choice) {
        let end = self.placed_of(class) + count;
        if count > 0 && matches!(choice, Choice::Scored) && self.goes_by_local_scores(class) {
            self.place_by_ranking(class, end);
        } else {
            self.place_by_passes(class, end, choice);
        }
    }

    /// Whether every node with a slot is a choice, and nothing but its local score counts.
    fn goes_by_local_scores(&mut self, class: usize) -> bool {
        let rules = self.ties.rules(class);
        rules.sieves.is_empty()
            && rules.scales.is_empty()
            && self.ties.of_class(class).shunned.is_empty()
            && self.scope(class).is_none()
            && self.view(class).raw_scores.iter().all(Vec::is_empty)
    }

    fn place_by_ranking(&mut self, class: usize, end: u32) {
        let start = self.placed_of(class);
        while self.placed_of(class) < end
            && let Some(node) = self.view(class).ranking.best()
        {
            self.place_on(class, NodeId::new(node));
        }
        // It is charged for the passes that it saves, so that a budget runs out at the same point either way.
        let ran_out_midway = (start + 1..end).contains(&self.placed_of(class));
        self.work += self.model.cluster.width() * (1 + usize::from(ran_out_midway));
    }

    /// Places members until the class has `end`. One pass serves for as long as it stays true.
    pub(super) fn place_by_passes(&mut self, class: usize, end: u32, choice: Choice) {
        while self.placed_of(class) < end {
            let mut nodes = self.feasible(class);
            let shunned = &self.ties.of_class(class).shunned;
            if !shunned.is_empty() && nodes.iter().any(|node| !shunned.contains(node)) {
                nodes.retain(|node| !shunned.contains(node));
            }
            let peaks = Peaks::of(self.view(class), &nodes);
            let entries =
                self.merits(class, &nodes, &peaks, choice).into_iter().zip(nodes.into_iter().map(Reverse));
            if end - self.placed_of(class) > 1 && self.changes_only_its_own_merit(class, &peaks, choice) {
                let heap: BinaryHeap<_> = entries.collect();
                if heap.is_empty() {
                    return;
                }
                self.place_from_heap(class, end, heap, peaks, choice);
            } else {
                let Some((_, Reverse(node))) = entries.max() else { return };
                self.place_on(class, NodeId::new(node));
            }
        }
    }

    /// Whether a placement leaves the order of the other nodes alone, for as long as the peaks stand.
    fn changes_only_its_own_merit(&self, class: usize, peaks: &Peaks, choice: Choice) -> bool {
        let rules = self.ties.rules(class);
        let is_scaled = !rules.scales.is_empty() || (!rules.sieves.is_empty() && !peaks.0.is_empty());
        rules.sieves.iter().all(|sieve| sieve.only_narrows())
            && !(is_scaled && matches!(choice, Choice::Scored))
    }

    fn place_from_heap(
        &mut self,
        class: usize,
        end: u32,
        mut heap: BinaryHeap<(u64, Reverse<usize>)>,
        mut peaks: Peaks,
        choice: Choice,
    ) {
        while self.placed_of(class) < end
            && let Some((_, Reverse(node))) = heap.pop()
        {
            if !self.fits(class, node) {
                continue;
            }
            self.place_on(class, NodeId::new(node));
            if self.view(class).slots[node] > 0 {
                heap.push((self.merits(class, &[node], &peaks, choice)[0], Reverse(node)));
            } else if peaks.falls_without(node, self.view(class)) {
                return;
            }
        }
    }

    fn merits(&mut self, class: usize, nodes: &[usize], peaks: &Peaks, choice: Choice) -> Vec<u64> {
        let shape = self.demand.classes[class].shape;
        let view = self.views.of(shape, self.model);
        let profile = &self.model.profiles[self.model.shapes[shape].profile];
        let merit = |&node: &usize| match choice {
            Choice::Scored => peaks.0.iter().fold(view.ranking.get(node), |sum, peak| {
                let (plugin, weight) = &profile.static_scores[peak.plugin];
                sum + u64::from(plugin.normalize(view.raw_score(peak.plugin, node), peak.highest)) * weight
            }),
            Choice::Roomiest => view.slots[node].into(),
            Choice::Considerate(contention) => {
                !(u64::from(contention[node]) << 32 | u64::from(view.slots[node]))
            }
        };
        let mut merits: Vec<_> = nodes.iter().map(merit).collect();
        for (scale, weight) in
            self.ties.rules(class).scales.iter().filter(|_| matches!(choice, Choice::Scored))
        {
            let scores = scale.scores(&self.moment(class), nodes);
            merits.iter_mut().zip(scores).for_each(|(merit, score)| *merit += u64::from(score) * weight);
        }
        merits
    }
}

/// For each static score that differs between the nodes that fit: its highest raw value, which scales the others.
struct Peaks(Vec<Peak>);

struct Peak {
    plugin: usize,
    highest: u32,
    nodes: usize,
}

impl Peaks {
    fn of(view: &View, nodes: &[usize]) -> Self {
        let scored = (0..view.raw_scores.len()).filter(|plugin| !view.raw_scores[*plugin].is_empty());
        let peak = |plugin| {
            let raws = || nodes.iter().map(move |node| view.raw_score(plugin, *node));
            let highest = raws().max().filter(|highest| *highest > 0)?;
            Some(Peak { plugin, highest, nodes: raws().filter(|raw| *raw == highest).count() })
        };
        Self(scored.filter_map(peak).collect())
    }

    /// Notes that a node is full, and says whether all scores must now be scaled anew.
    fn falls_without(&mut self, node: usize, view: &View) -> bool {
        for peak in self.0.iter_mut().filter(|peak| view.raw_score(peak.plugin, node) == peak.highest) {
            peak.nodes -= 1;
        }
        self.0.iter().any(|peak| peak.nodes == 0)
    }
}
