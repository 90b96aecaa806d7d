//! Where the pods are that other pods' affinity and spreading refer to.
//!
//! Two things are counted per node: the pods that *carry* each affinity term, and the pods that *match* each query
//! that a trial has asked. A query costs one scan of all pods, and is then kept up to date until it is dropped.

use std::{collections::BTreeSet, sync::Arc};

use foldhash::HashMap;
use lockstep_apis::{
    labels::{Anchor, LabelSelector},
    pod::{AffinityTerm, PodSelector},
};

use super::{
    changes::Topic,
    labels::{ByLabel, Labels},
    pod::Pod,
};
use crate::base::{NodeId, QueryId, TermId, replace, tally};

/// Queries that no sleeping group depends on are dropped when there are this many more than after the last time.
const SPARE_QUERIES: usize = 256;

/// The pods that all of these selectors match.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) struct Query {
    pub selectors: Vec<PodSelector>,
    pub skips_terminating: bool,
}

impl Query {
    fn anchor(&self) -> Option<Anchor<'_>> {
        self.selectors.iter().find_map(anchor)
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Counted<T> {
    pub what: Arc<T>,
    pub on_node: HashMap<NodeId, u32>,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Peers {
    namespaces: HashMap<Arc<str>, Labels>,
    terms: HashMap<TermId, Counted<AffinityTerm>>,
    /// With the number of shapes that have the term.
    term_ids: HashMap<Arc<AffinityTerm>, (TermId, usize)>,
    term_index: ByLabel<TermId>,
    queries: HashMap<QueryId, Counted<Query>>,
    query_ids: HashMap<Arc<Query>, QueryId>,
    query_index: ByLabel<QueryId>,
    queries_kept: usize,
    serial: u64,
}

impl Peers {
    pub(crate) fn term(&self, id: TermId) -> &Counted<AffinityTerm> {
        &self.terms[&id]
    }

    /// Whether any pod has an affinity term.
    pub(crate) fn has_terms(&self) -> bool {
        !self.terms.is_empty()
    }

    pub(crate) fn query(&self, id: QueryId) -> &Counted<Query> {
        &self.queries[&id]
    }

    pub(crate) fn selects(&self, selector: &PodSelector, pod: &Pod) -> bool {
        let namespace = &pod.object.namespace;
        let is_in = |wanted: &LabelSelector| wanted.matches(|key| self.namespaces.get(namespace)?.get(key));
        (selector.namespaces.contains(namespace) || selector.namespace_selector.as_ref().is_some_and(is_in))
            && selector.labels.as_ref().is_some_and(|wanted| pod.labels.meet(wanted))
    }

    /// The terms of any pod that select this one, sorted.
    pub(crate) fn terms_selecting(&self, pod: &Pod) -> Vec<TermId> {
        let candidates = self.term_index.candidates(&pod.labels).copied();
        let mut terms: Vec<_> =
            candidates.filter(|id| self.selects(&self.terms[id].what.pods, pod)).collect();
        terms.sort_unstable();
        terms
    }

    pub(crate) fn queries_matching(&self, pod: &Pod) -> Vec<QueryId> {
        self.matching(&self.query_index, pod)
    }

    /// The ids of these queries, which from now on are counted.
    pub(super) fn track<'a, 'b>(
        &mut self,
        queries: impl Iterator<Item = &'a Query>,
        placed: impl Iterator<Item = (&'b Pod, NodeId)>,
    ) -> Vec<QueryId> {
        let mut fresh = ByLabel::default();
        let id_of = |query: &Query| {
            self.query_ids.get(query).copied().unwrap_or_else(|| {
                self.serial += 1;
                let (id, what) = (QueryId(self.serial), Arc::new(query.clone()));
                fresh.set(query.anchor(), id, true);
                self.query_index.set(query.anchor(), id, true);
                self.query_ids.insert(what.clone(), id);
                self.queries.insert(id, Counted { what, on_node: HashMap::default() });
                id
            })
        };
        let ids = queries.map(id_of).collect();
        if !fresh.is_empty() {
            for (pod, node) in placed {
                for id in self.matching(&fresh, pod) {
                    self.count_match(id, node, true);
                }
            }
        }
        ids
    }

    pub(super) fn drop_spare_queries(&mut self, is_wanted: impl Fn(Topic) -> bool) {
        if self.queries.len() > self.queries_kept + SPARE_QUERIES {
            self.drop_queries(|id, _| !is_wanted(Topic::Matches(id)));
            self.queries_kept = self.queries.len();
        }
    }

    fn drop_queries(&mut self, unwanted: impl Fn(QueryId, &Query) -> bool) {
        for (id, Counted { what, .. }) in self.queries.extract_if(|id, counted| unwanted(*id, &counted.what))
        {
            self.query_index.set(what.anchor(), id, false);
            self.query_ids.remove(&what);
        }
    }

    /// Returns whether its labels have changed.
    pub(super) fn set_namespace(&mut self, name: &Arc<str>, labels: Option<&Labels>) -> bool {
        let has_changed = replace(&mut self.namespaces, name, labels).is_some();
        if has_changed {
            self.drop_queries(|_, query| query.selectors.iter().any(|one| one.namespace_selector.is_some()));
        }
        has_changed
    }

    /// Counts a pod that has these terms on a node, or no longer.
    pub(super) fn count(
        &mut self,
        pod: &Pod,
        terms: &[TermId],
        node: NodeId,
        added: bool,
        changed: &mut BTreeSet<Topic>,
    ) {
        for id in terms {
            self.terms.entry(*id).and_modify(|term| tally(&mut term.on_node, node, added));
            changed.insert(Topic::Carriers(*id));
        }
        for id in self.queries_matching(pod) {
            self.count_match(id, node, added);
            changed.insert(Topic::Matches(id));
        }
    }

    pub(super) fn acquire_term(&mut self, term: &AffinityTerm) -> TermId {
        let (id, users) = self.term_ids.entry(Arc::new(term.clone())).or_insert_with_key(|what| {
            self.serial += 1;
            let id = TermId(self.serial);
            self.term_index.set(anchor(&term.pods), id, true);
            self.terms.insert(id, Counted { what: what.clone(), on_node: HashMap::default() });
            (id, 0)
        });
        *users += 1;
        *id
    }

    pub(super) fn release_term(&mut self, term: &AffinityTerm) {
        let Some((id, users)) = self.term_ids.get_mut(term) else { return };
        *users -= 1;
        if *users == 0 {
            self.term_index.set(anchor(&term.pods), *id, false);
            self.terms.remove(id);
            self.term_ids.remove(term);
        }
    }

    fn count_match(&mut self, id: QueryId, node: NodeId, added: bool) {
        self.queries.entry(id).and_modify(|query| tally(&mut query.on_node, node, added));
    }

    fn matching(&self, index: &ByLabel<QueryId>, pod: &Pod) -> Vec<QueryId> {
        let matches = |id: &QueryId| {
            let query = &self.queries[id].what;
            !(query.skips_terminating && pod.deleted_at().is_some())
                && query.selectors.iter().all(|one| self.selects(one, pod))
        };
        index.candidates(&pod.labels).copied().filter(matches).collect()
    }
}

/// A selector that matches nothing is filed under no value.
fn anchor(selector: &PodSelector) -> Option<Anchor<'_>> {
    selector.labels.as_ref().map_or(Some(("", &[])), LabelSelector::anchor)
}
