//! Choosing among the nodes that fit. The reference is one pass over all nodes for each pod.

use std::{cmp::Reverse, collections::BinaryHeap};

use super::{trial::Trial, view::View};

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
        let rules = self.state.rules(class);
        rules.filters.is_empty()
            && rules.scores.is_empty()
            && self.state.of_class(class).avoided_nodes.is_empty()
            && self.scope(class).is_none()
            && self.view(class).static_scores().next().is_none()
    }

    fn place_by_ranking(&mut self, class: usize, end: u32) {
        let start = self.placed_of(class);
        while self.placed_of(class) < end
            && let Some(node) = self.view(class).best()
        {
            self.place_on(class, node);
        }
        // It is charged for the passes that it saves, so that a budget runs out at the same point either way.
        let ran_out_midway = (start + 1..end).contains(&self.placed_of(class));
        self.work += self.view(class).rows() * (1 + usize::from(ran_out_midway));
    }

    /// Places members until the class has `end`. One pass serves for as long as it stays true.
    pub(super) fn place_by_passes(&mut self, class: usize, end: u32, choice: Choice) {
        while self.placed_of(class) < end {
            let mut nodes = self.feasible(class);
            let avoided_nodes = &self.state.of_class(class).avoided_nodes;
            if !avoided_nodes.is_empty() && nodes.iter().any(|node| !avoided_nodes.contains(node)) {
                nodes.retain(|node| !avoided_nodes.contains(node));
            }
            let maxima = MaxScores::of(self.view(class), &nodes);
            let entries =
                self.scores(class, &nodes, &maxima, choice).into_iter().zip(nodes.into_iter().map(Reverse));
            if end - self.placed_of(class) > 1 && self.changes_only_its_own_score(class, &maxima, choice) {
                let heap: BinaryHeap<_> = entries.collect();
                if heap.is_empty() {
                    return;
                }
                self.place_from_heap(class, end, heap, maxima, choice);
            } else {
                let Some((_, Reverse(node))) = entries.max() else { return };
                self.place_on(class, node);
            }
        }
    }

    /// Whether a placement leaves the order of the other nodes alone, for as long as the maxima stand.
    fn changes_only_its_own_score(&self, class: usize, maxima: &MaxScores, choice: Choice) -> bool {
        let rules = self.state.rules(class);
        let is_scaled = !rules.scores.is_empty() || (!rules.filters.is_empty() && !maxima.0.is_empty());
        rules.filters.iter().all(|filter| filter.only_narrows())
            && !(is_scaled && matches!(choice, Choice::Scored))
    }

    fn place_from_heap(
        &mut self,
        class: usize,
        end: u32,
        mut heap: BinaryHeap<(u64, Reverse<usize>)>,
        mut maxima: MaxScores,
        choice: Choice,
    ) {
        while self.placed_of(class) < end
            && let Some((_, Reverse(node))) = heap.pop()
        {
            if !self.fits(class, node) {
                continue;
            }
            self.place_on(class, node);
            if self.view(class).slots(node) > 0 {
                heap.push((self.scores(class, &[node], &maxima, choice)[0], Reverse(node)));
            } else if maxima.falls_without(node, self.view(class)) {
                return;
            }
        }
    }

    fn scores(&mut self, class: usize, nodes: &[usize], maxima: &MaxScores, choice: Choice) -> Vec<u64> {
        let view = self.planner.view(self.demand.classes[class].shape, &self.cluster);
        let score = |&node: &usize| match choice {
            Choice::Scored => maxima.0.iter().fold(view.local_score(node), |sum, maximum| {
                let (plugin, weight) = &view.framework.static_scores()[maximum.plugin];
                let weight = view.framework.weight_of_preference(*weight, self.cluster.columns());
                sum + u64::from(plugin.normalize(view.raw_score(maximum.plugin, node), maximum.highest))
                    * weight
            }),
            Choice::Roomiest => view.slots(node).into(),
            Choice::Considerate(contention) => {
                !(u64::from(contention[node]) << 32 | u64::from(view.slots(node)))
            }
        };
        let mut scores: Vec<_> = nodes.iter().map(score).collect();
        if matches!(choice, Choice::Scored) {
            for (plugin, weight) in &self.state.rules(class).scores {
                for (sum, score) in scores.iter_mut().zip(plugin.scores(&self.filter_context(class), nodes)) {
                    *sum += u64::from(score) * weight;
                }
            }
        }
        scores
    }
}

/// For each static score that differs between the nodes that fit: its highest raw value, which scores the others.
struct MaxScores(Vec<MaxScore>);

struct MaxScore {
    plugin: usize,
    highest: u32,
    nodes: usize,
}

impl MaxScores {
    fn of(view: &View, nodes: &[usize]) -> Self {
        let maximum = |plugin| {
            let raws = || nodes.iter().map(move |node| view.raw_score(plugin, *node));
            let highest = raws().max().filter(|highest| *highest > 0)?;
            Some(MaxScore { plugin, highest, nodes: raws().filter(|raw| *raw == highest).count() })
        };
        Self(view.static_scores().filter_map(maximum).collect())
    }

    /// Notes that a node is full, and says whether all scores must now be scaled anew.
    fn falls_without(&mut self, node: usize, view: &View) -> bool {
        for maximum in
            self.0.iter_mut().filter(|maximum| view.raw_score(maximum.plugin, node) == maximum.highest)
        {
            maximum.nodes -= 1;
        }
        self.0.iter().any(|maximum| maximum.nodes == 0)
    }
}
