//! What ties a group's members to other pods and to volumes, worked out afresh for each trial.
//!
//! A shape holds what a pod asks for. It does not hold which selectors match the pod, nor what its claims are like,
//! since those change while it waits. So a class is split here if its pods differ in either.

use std::{collections::BTreeSet, hash::Hash, sync::Arc};

use foldhash::HashMap;
use lockstep_apis::pod::Mount;

use super::{Class, Demand, Views};
use crate::{
    arena::Id,
    model::{Model, NodeId, PodId, Topic, tally},
    plugins::cross::{Domains, Draft, Feed, Ledger, Rules, Subject},
};

/// Each can take eight bytes per node.
pub(crate) const MAX_COUNTERS: usize = 2048;

#[derive(Default)]
pub(super) struct Ties {
    pub ledger: Ledger,
    rules: Vec<Rules>,
    classes: Vec<ClassTies>,
    has_mounts: bool,
}

pub(super) struct ClassTies {
    rules: usize,
    pub feeds: Vec<Feed>,
    /// The nodes on which its pods have just failed.
    pub shunned: Vec<usize>,
}

/// The group's rules need more than [`MAX_COUNTERS`].
pub(super) struct TooManyRules;

impl Ties {
    /// The ties, and the demand with the classes that they refer to.
    pub(super) fn of(
        demand: &Arc<Demand>,
        model: &mut Model,
        views: &mut Views,
    ) -> Result<(Self, Arc<Demand>), TooManyRules> {
        let mut users = HashMap::default();
        let members = demand.classes.iter().flat_map(|class| &class.pods);
        let mounts = members.flat_map(|id| model.pods[*id].mounts.iter());
        mounts.clone().filter_map(Mount::claim).for_each(|key| tally(&mut users, key, true));
        let mut ties = Self { has_mounts: mounts.clone().next().is_some(), ..Self::default() };

        let nominees = demand.nominees_to_respect(model).map(|(id, node)| (&model.pods[id], node)).collect();
        let mut draft = Draft::new(model, nominees, &mut views.layouts);
        let mut kinds = Vec::new();
        for class in &demand.classes {
            let shape = &model.shapes[class.shape];
            let traits = |id: PodId| {
                let pod = &model.pods[id];
                let likeness = |mount| model.storage.likeness(mount, |key| users.get(key) > Some(&1));
                let volumes: Vec<_> = pod.mounts.iter().map(likeness).collect();
                let shunned = pod.refusal().map(|refusal| &refusal.nodes);
                (
                    model.workloads.kin_of(pod),
                    model.peers.terms_selecting(pod),
                    shunned,
                    (volumes, &pod.peers),
                )
            };
            for ((kin, selected_by, shunned, _), pods) in split(&class.pods, traits) {
                let subject = Subject {
                    pod: &model.pods[pods[0]],
                    shape,
                    kin: kin.as_ref(),
                    selected_by: &selected_by,
                };
                ties.rules.push(model.profiles[shape.profile].rules(&subject, &mut draft));
                if draft.len() > MAX_COUNTERS {
                    return Err(TooManyRules);
                }
                let shunned = shunned.into_iter().flatten().filter_map(|name| model.cluster.find(name));
                kinds.push((class, pods, shunned.map(Id::index).collect::<Vec<_>>()));
            }
        }

        ties.ledger = Ledger::fill(draft.close(), model);
        let mut classes = Vec::new();
        for (rules, (class, pods, shunned)) in kinds.into_iter().enumerate() {
            for (feeds, pods) in split(&pods, |id| ties.ledger.feeds_of(&model.pods[id], model)) {
                ties.classes.push(ClassTies { rules, feeds, shunned: shunned.clone() });
                classes.push(Class { pods, ..*class });
            }
        }
        let is_split = classes.len() > demand.classes.len();
        Ok((ties, if is_split { Arc::new(Demand { classes, ..(**demand).clone() }) } else { demand.clone() }))
    }

    pub(super) fn of_class(&self, class: usize) -> &ClassTies {
        &self.classes[class]
    }

    pub(super) fn rules(&self, class: usize) -> &Rules {
        &self.rules[self.classes[class].rules]
    }

    pub(super) fn count(&mut self, class: usize, node: NodeId, sign: i64) {
        self.ledger.add(&self.classes[class].feeds, node, sign);
    }

    /// Whether any member is subject to a cross-node filter.
    pub(super) fn constrain(&self) -> bool {
        self.rules.iter().any(|rules| !rules.sieves.is_empty())
    }

    /// Whether placing one member can make a node fit for another.
    pub(super) fn depend_on_order(&self) -> bool {
        self.rules.iter().flat_map(|rules| &rules.sieves).any(|sieve| !sieve.only_narrows())
    }

    /// Whether any choice of nodes leaves as much room for the other members as any other, huddles aside.
    pub(super) fn leave_no_choice(&self) -> bool {
        let [only] = &self.classes[..] else { return false };
        let mut domains = self.ledger.fed_by(&only.feeds).map(|(domains, _)| domains);
        let first = domains.next();
        !(self.has_mounts && self.depend_on_order())
            && domains.all(|other| first.is_some_and(|own| Arc::ptr_eq(own, other)))
    }

    /// The topologies in which members must join each other, the finest first, each with the classes concerned.
    pub(super) fn attractions(&self) -> Vec<(Arc<Domains>, Vec<bool>)> {
        let mut found: Vec<(Arc<Domains>, Vec<bool>)> = Vec::new();
        for (class, ties) in self.classes.iter().enumerate() {
            for (domains, _) in self.ledger.fed_by(&ties.feeds).filter(|(_, attracts)| *attracts) {
                let index =
                    found.iter().position(|(own, _)| Arc::ptr_eq(own, domains)).unwrap_or_else(|| {
                        let follows = |class| {
                            self.rules(class).sieves.iter().any(|sieve| sieve.joins(&self.ledger, domains))
                        };
                        found.push((domains.clone(), (0..self.classes.len()).map(follows).collect()));
                        found.len() - 1
                    });
                found[index].1[class] = true;
            }
        }
        found.sort_by_key(|(domains, _)| std::cmp::Reverse(domains.count()));
        found
    }

    /// The changes, beside room on nodes, that could let the group fit.
    pub(super) fn topics(&self) -> BTreeSet<Topic> {
        let mut topics = self.ledger.topics();
        topics.extend(self.constrain().then_some(Topic::Layout));
        topics.extend(self.has_mounts.then_some(Topic::Storage));
        topics
    }
}

/// The pods by their traits, in the order in which each first occurs.
fn split<T: Eq + Hash>(pods: &[PodId], traits: impl Fn(PodId) -> T) -> Vec<(T, Vec<PodId>)> {
    if let [only] = pods {
        return vec![(traits(*only), vec![*only])];
    }
    let mut parts: HashMap<T, (usize, Vec<PodId>)> = HashMap::default();
    for (index, id) in pods.iter().enumerate() {
        parts.entry(traits(*id)).or_insert((index, Vec::new())).1.push(*id);
    }
    let mut parts: Vec<_> = parts.into_iter().collect();
    parts.sort_unstable_by_key(|(_, (first, _))| *first);
    parts.into_iter().map(|(traits, (_, pods))| (traits, pods)).collect()
}
