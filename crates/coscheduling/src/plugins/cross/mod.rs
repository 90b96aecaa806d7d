//! Cross-node plugins. Their answer for one node depends on pods elsewhere, those of the same trial included.
//!
//! When a trial begins, such a plugin sees each kind of member once. It opens the counters that it needs in the
//! trial's [`Ledger`], and returns a rule that reads them. The trial adds and undoes placements in the ledger.

mod domains;
mod ledger;

use std::sync::Arc;

pub(crate) use domains::{Domains, Layouts};
pub(crate) use ledger::{CounterId, Draft, Feed, Ledger, Source};
use lockstep_apis::labels::LabelSelector;

use super::Rejection;
use crate::{
    arena::Id,
    model::{Model, NodeId, NodeSpec, Pod, Shape, TermId},
};

/// A kind of member.
pub(crate) struct Subject<'a> {
    /// Any one of them.
    pub pod: &'a Pod,
    pub shape: &'a Shape,
    /// The selectors of their Services and controller, together.
    pub kin: Option<&'a LabelSelector>,
    /// The affinity terms, of any pod, that select them.
    pub selected_by: &'a [TermId],
}

/// The point in a trial at which a member is about to be placed.
pub(crate) struct Moment<'a> {
    pub model: &'a Model,
    pub ledger: &'a Ledger,
    pub pod: &'a Pod,
    /// What its placement will add to the ledger.
    pub feeds: &'a [Feed],
}

impl Moment<'_> {
    pub(super) fn counts_itself_in(&self, counter: CounterId) -> bool {
        self.feeds.iter().any(|feed| feed.counter == counter)
    }
}

pub(super) trait CrossFilter: Send + Sync {
    /// `None` if it has no objection to any node.
    fn sieve(&self, subject: &Subject, draft: &mut Draft) -> Option<Box<dyn Sieve>>;
}

pub(super) trait CrossScore: Send + Sync {
    /// `None` if all nodes score alike.
    fn scale(&self, subject: &Subject, draft: &mut Draft) -> Option<Box<dyn Scale>>;
}

pub(crate) trait Sieve {
    fn sift(&self, at: &Moment, nodes: &mut Sifted);

    /// Whether a placement can only rule nodes out, and never in.
    fn only_narrows(&self) -> bool {
        true
    }

    /// Whether it needs the member to be in one of these domains with certain pods.
    fn joins(&self, _ledger: &Ledger, _domains: &Arc<Domains>) -> bool {
        false
    }
}

pub(crate) trait Scale {
    /// A score from 0 to [`MAX_SCORE`](super::MAX_SCORE) for each of the nodes that fit.
    fn scores(&self, at: &Moment, nodes: &[usize]) -> Vec<u32>;
}

#[derive(Default)]
pub(crate) struct Rules {
    pub sieves: Vec<Box<dyn Sieve>>,
    pub scales: Vec<(Box<dyn Scale>, u64)>,
}

/// The nodes that are still in question, and how many were ruled out for each reason.
#[derive(Default)]
pub(crate) struct Sifted {
    pub nodes: Vec<usize>,
    pub rejected: Vec<(Rejection<'static>, u32)>,
}

impl Sifted {
    pub(crate) fn keep(&mut self, otherwise: Rejection<'static>, mut passes: impl FnMut(usize) -> bool) {
        let before = self.nodes.len();
        self.nodes.retain(|node| passes(*node));
        if self.nodes.len() < before {
            self.rejected.push((otherwise, (before - self.nodes.len()) as u32));
        }
    }

    /// The same, for a filter that looks at the node itself.
    pub(super) fn keep_specs(
        &mut self,
        model: &Model,
        otherwise: Rejection<'static>,
        mut passes: impl FnMut(NodeId, &NodeSpec) -> bool,
    ) {
        self.keep(otherwise, |index| {
            let node = NodeId::new(index);
            model.cluster.spec(node).is_some_and(|spec| passes(node, spec))
        });
    }
}
