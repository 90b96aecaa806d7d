//! Placement along the network: the smallest domain that takes the group, filled so that neighbours in rank are
//! neighbours in the network. Scores play no part.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use super::{
    affinity_domains,
    demand::{Deficit, Demand, Plan, TopologyConstraint},
    greedy::{self, Strategy},
    minimum::place_minimum,
    planner::Planner,
    trial::{Trial, WORK_BUDGET},
};
use crate::cluster::{Cluster, Tree};

/// With `wants_surplus`, a domain for all members is better than a smaller one for the minimum.
pub(super) fn place(trial: &mut Trial, wants_surplus: bool) -> Result<(), Deficit> {
    let demand = trial.demand.clone();
    let Some(constraint) = &demand.topology else { return Ok(()) };
    let avoided_nodes: BTreeSet<_> = (0..demand.classes.len())
        .flat_map(|class| trial.state.of_class(class).avoided_nodes.clone())
        .collect();
    if !avoided_nodes.is_empty()
        && DomainSlots::of(trial, constraint, &avoided_nodes).place(trial, wants_surplus).is_ok()
    {
        return Ok(());
    }
    DomainSlots::of(trial, constraint, &BTreeSet::new()).place(trial, wants_surplus)
}

/// Fills the roomiest domain that the group may have as far as it can, and returns its layer, name and nodes.
pub(super) fn come_closest(
    trial: &mut Trial,
    constraint: &TopologyConstraint,
) -> Option<(Arc<str>, Arc<str>, Vec<usize>)> {
    let room = DomainSlots::of(trial, constraint, &BTreeSet::new());
    let domain = room.widest().next()?;
    room.fill(trial, domain, room.rounded_upward(domain, trial.demand.missing()), false);
    let (tree, own) = (&room.tree, &room.tree.domains[domain]);
    Some((tree.layers[own.level].clone(), own.name.clone(), tree.nodes_in(domain).to_vec()))
}

/// The nodes of each domain of the highest level that the group may have.
pub(super) fn allowed_domains(
    constraint: &TopologyConstraint,
    cluster: &Cluster,
    planner: &mut Planner,
) -> Vec<Vec<usize>> {
    let tree = planner.tree(&constraint.layers, constraint.strays(), cluster);
    let siblings = tree.sum(constraint.siblings.iter().map(|node| (*node, 1)));
    let is_allowed = |domain: &usize| {
        tree.domains[*domain].level == constraint.level && (siblings[0] == 0 || siblings[*domain] > 0)
    };
    (0..tree.domains.len()).filter(is_allowed).map(|domain| tree.nodes_in(domain).to_vec()).collect()
}

/// Whether a plan lies in one domain that the group may have.
pub(super) fn allows(trial: &mut Trial, constraint: &TopologyConstraint, plan: &Plan) -> bool {
    let room = DomainSlots::of(trial, constraint, &BTreeSet::new());
    let planned = room.tree.sum(plan.iter().map(|placement| (placement.node, 1)));
    room.widest().any(|domain| planned[domain] as usize == plan.len()) && room.keeps_multiples(&planned)
}

/// The room in every domain before any placement.
struct DomainSlots<'a> {
    constraint: &'a TopologyConstraint,
    tree: Arc<Tree>,
    siblings: Vec<u32>,
    /// Siblings and other peers.
    peers: Vec<u32>,
    /// At most how many members each takes, in the multiples that it must.
    offers: Vec<u64>,
    /// The classes, those with the fewest slots first.
    order: Vec<usize>,
    /// The domain with the siblings: the lowest that has them all, unless that is too high.
    home: Option<usize>,
}

impl<'a> DomainSlots<'a> {
    fn of(trial: &mut Trial, constraint: &'a TopologyConstraint, avoided_nodes: &BTreeSet<usize>) -> Self {
        let tree = trial.planner.tree(&constraint.layers, constraint.strays(), &trial.cluster);
        let siblings = tree.sum(constraint.siblings.iter().map(|node| (*node, 1)));
        let on_nodes =
            constraint.peers.iter().flat_map(|name| trial.cluster.placements().network_peers(name));
        let mut peers = tree.sum(on_nodes);
        for (peers, siblings) in peers.iter_mut().zip(&siblings) {
            *peers = (*peers).max(*siblings);
        }
        let allowed = (0..tree.domains.len())
            .filter(|domain| siblings[*domain] > 0 && tree.domains[*domain].level >= constraint.level);
        let most = allowed.map(|domain| (siblings[domain], tree.domains[domain].level, Reverse(domain)));
        let home = match most.clone().max() {
            Some((count, _, Reverse(lowest))) if count == siblings[0] => Some(lowest),
            _ => most
                .filter(|(_, level, _)| *level == constraint.level)
                .max()
                .map(|(.., Reverse(domain))| domain),
        };

        let mut slots = vec![0; trial.cluster.nodes().width()];
        let shapes: BTreeSet<_> = trial.demand.shapes().collect();
        for shape in shapes {
            let view = trial.planner.view(shape, &trial.cluster);
            trial.work += view.rows();
            for (node, own) in view.candidates() {
                slots[node] += u64::from(own);
            }
        }
        trial.work += tree.domains.len();
        for node in avoided_nodes.iter() {
            slots[*node] = 0;
        }
        let (offers, order) = (vec![0; tree.domains.len()], greedy::order(trial, Strategy::HardestFirst));
        let mut room = Self { constraint, tree: tree.clone(), siblings, peers, offers, order, home };
        for (index, domain) in tree.domains.iter().enumerate().rev() {
            let own =
                if room.is_node(index) { slots[tree.nodes[domain.span.start]] } else { room.offers[index] };
            room.offers[index] = room.rounded(index, own);
            if let Some(parent) = domain.parent {
                room.offers[parent] += room.offers[index];
            }
        }
        room
    }

    fn place(&self, trial: &mut Trial, wants_surplus: bool) -> Result<(), Deficit> {
        let demand = trial.demand.clone();
        let (everyone, minimum) = (demand.pod_count() as u64, demand.missing());
        let has_surplus = wants_surplus && everyone > minimum;
        let (budget, mut deficit) = (trial.work + WORK_BUDGET, Deficit::Slots(1));
        if has_surplus {
            for domain in self.smallest_first(everyone) {
                if self.fill(trial, domain, everyone, true) == everyone {
                    return Ok(());
                }
                trial.rewind(0);
            }
            for domain in self.widest().take_while(|domain| self.offers[*domain] >= minimum.max(1)) {
                self.fill(
                    trial,
                    domain,
                    self.rounded_upward(domain, everyone.min(self.offers[domain])),
                    true,
                );
                if trial.suffices() && self.is_even(trial) {
                    return Ok(());
                }
                trial.rewind(0);
            }
        }
        if minimum == 0 {
            return Err(deficit);
        }
        for domain in self.smallest_first(minimum) {
            self.fill(trial, domain, minimum, false);
            if !trial.tally.is_met() && (!trial.state.leaves_no_choice() || trial.state.depends_on_order()) {
                trial.rewind(0);
                if trial.work > budget || self.try_harder(trial, domain, &demand) == Err(Deficit::Unsure) {
                    deficit = Deficit::Unsure;
                }
            }
            if trial.tally.is_met() && self.is_even(trial) {
                return Ok(());
            }
            trial.rewind(0);
        }
        Err(deficit)
    }

    /// Members that differ, or depend on each other, may fit a domain only in a way that the planner must search for.
    fn try_harder(&self, trial: &mut Trial, domain: usize, demand: &Demand) -> Result<(), Deficit> {
        let nodes = self.tree.nodes_in(domain);
        trial.work += nodes.len() * demand.classes.len();
        demand.check_slots(|class| {
            let view = trial.planner.view(class.shape, &trial.cluster);
            nodes.iter().map(|node| u64::from(view.slots(*node))).sum()
        })?;
        trial.region = Some(nodes.into());
        let domains = affinity_domains::rank(trial);
        let placed = place_minimum(trial, &domains);
        trial.region = None;
        if !trial.state.depends_on_order() {
            let mut moves = trial.moves();
            moves.sort_by_key(|(_, node)| self.tree.above(*node).next());
            trial.replay(&moves);
        }
        placed
    }

    /// The domains that could take so many members: the lowest first, then by peers, then the tightest.
    fn smallest_first(&self, count: u64) -> Vec<usize> {
        let is_allowed = |domain: &usize| self.tree.domains[*domain].level >= self.constraint.level;
        let all: Vec<_> = match self.home {
            Some(home) => self.tree.upward(home).filter(is_allowed).collect(),
            None => (0..self.offers.len()).filter(is_allowed).collect(),
        };
        let fits =
            |domain: &usize| self.offers[*domain] >= count && self.rounded_upward(*domain, count) == count;
        let mut domains: Vec<_> = all.into_iter().filter(fits).collect();
        let (tree, peers) =
            (&self.tree, |domain| self.tree.upward(domain).map(|above| Reverse(self.peers[above])));
        let offers = |domain| tree.upward(domain).map(|above| self.offers[above]);
        domains.sort_by(|a, b| {
            let by_level = tree.domains[*b].level.cmp(&tree.domains[*a].level);
            by_level.then_with(|| peers(*a).cmp(peers(*b))).then_with(|| offers(*a).cmp(offers(*b)))
        });
        domains
    }

    /// The domains of the highest level that is allowed, the roomiest first.
    fn widest(&self) -> impl Iterator<Item = usize> + use<> {
        let is_at_level = |domain: &usize| self.tree.domains[*domain].level == self.constraint.level;
        let mut domains: Vec<_> = match self.home {
            Some(home) => self.tree.upward(home).filter(is_at_level).collect(),
            None => (0..self.offers.len()).filter(is_at_level).collect(),
        };
        domains.sort_by_key(|domain| Reverse(self.offers[*domain]));
        domains.into_iter()
    }

    /// Places up to `count` members in a domain, and returns how many.
    fn fill(&self, trial: &mut Trial, domain: usize, count: u64, with_surplus: bool) -> u64 {
        let mut count = self.rounded(domain, count.min(self.offers[domain]));
        while count > 0 {
            let before = trial.len();
            if self.is_node(domain) {
                self.fill_node(trial, self.tree.nodes_in(domain)[0], count, with_surplus);
            } else {
                self.fill_children(trial, domain, count, with_surplus);
            }
            let placed = (trial.len() - before) as u64;
            count = self.rounded(domain, placed);
            if count == placed {
                break;
            }
            trial.rewind(before);
        }
        count
    }

    fn fill_node(&self, trial: &mut Trial, node: usize, count: u64, with_surplus: bool) {
        let end = trial.len() + count as usize;
        trial.work += self.order.len();
        for &class in &self.order {
            while trial.len() < end && trial.wanted_of(class) > 0 && trial.fits(class, node) {
                trial.place_on(class, node);
            }
        }
        for &class in &self.order {
            while with_surplus && trial.len() < end && trial.unplaced_of(class) > 0 && trial.fits(class, node)
            {
                trial.place_on(class, node);
            }
        }
    }

    /// The children with most peers and most room first. The last is the tightest that takes the rest, so that
    /// large ones stay whole.
    fn fill_children(&self, trial: &mut Trial, domain: usize, mut count: u64, with_surplus: bool) {
        let children = self.tree.domains[domain].children.iter().filter(|child| self.offers[**child] > 0);
        let mut left: BTreeSet<_> = children
            .map(|child| (Reverse(self.peers[*child]), Reverse(self.offers[*child]), *child))
            .collect();
        while count > 0
            && let Some(&(peers, Reverse(offer), first)) = left.first()
        {
            let mut next = (peers, Reverse(offer), first);
            if offer >= count
                && let Some((_, tightest, _)) = left.range(..=(peers, Reverse(count), usize::MAX)).next_back()
                && let Some(first_as_tight) = left.range((peers, *tightest, 0)..).next()
            {
                next = *first_as_tight;
            }
            left.remove(&next);
            count -= self.fill(trial, next.2, count, with_surplus);
        }
    }

    fn is_node(&self, domain: usize) -> bool {
        self.tree.domains[domain].level + 1 == self.tree.layers.len()
    }

    /// The most members, up to `count`, that make a multiple with the siblings in a domain.
    fn rounded(&self, domain: usize, count: u64) -> u64 {
        let multiple = u64::from(self.constraint.multiples[self.tree.domains[domain].level]);
        count.saturating_sub((count + u64::from(self.siblings[domain])) % multiple)
    }

    /// The same in every domain above it too.
    fn rounded_upward(&self, domain: usize, mut count: u64) -> u64 {
        while let Some(fewer) =
            self.tree.upward(domain).map(|above| self.rounded(above, count)).min().filter(|own| *own < count)
        {
            count = fewer;
        }
        count
    }

    fn is_even(&self, trial: &Trial) -> bool {
        !self.constraint.has_multiples()
            || self.keeps_multiples(&self.tree.sum(trial.moves().into_iter().map(|(_, node)| (node, 1))))
    }

    fn keeps_multiples(&self, planned: &[u32]) -> bool {
        planned
            .iter()
            .enumerate()
            .all(|(domain, count)| self.rounded(domain, (*count).into()) == u64::from(*count))
    }
}
