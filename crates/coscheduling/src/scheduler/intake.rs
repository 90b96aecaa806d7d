//! Events in. Each changes the model at once, and leaves what follows from it to the next step.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use lockstep_apis::{
    context::{Content, Kind},
    gang::GangPriority,
    meta::{Key, ObjectRef},
    node::Node,
    pod::Pod,
    podgroup::Dialect,
    priority_class::PriorityClass,
};

use super::{SWEEP_DELAY, Scheduler, network};
use crate::{
    arena::Shared,
    commit::Setback,
    event::{Event, Source},
    gang::Definition,
    model::{NodeChange, Place, Topic},
    time::after,
};

/// Which sources have been listed, and what the lists under way have shown so far.
#[derive(Debug, Clone, Default)]
pub(super) struct Sources {
    listed: BTreeSet<Source>,
    is_synced: bool,
    listing: BTreeMap<Source, HashSet<Key>>,
    /// The objects of the further sources, to know what each change replaces.
    objects: Shared<BTreeMap<Kind, HashMap<Key, Content>>>,
}

impl Sources {
    pub(super) fn all_listed_once(&self) -> bool {
        self.is_synced
    }

    /// Halfway through a list of pods or nodes, the model mixes two moments, and room may look free that is not.
    pub(super) fn are_current(&self) -> bool {
        self.all_listed_once()
            && !self.listing.contains_key(&Source::Pods)
            && !self.listing.contains_key(&Source::Nodes)
    }

    fn saw(&mut self, source: Source, name: &Arc<str>) {
        if let Some(seen) = self.listing.get_mut(&source) {
            seen.insert(named(name));
        }
    }

    fn saw_unreadable(&mut self, source: Source, ObjectRef { namespace, name, uid }: ObjectRef) {
        if let Some(seen) = self.listing.get_mut(&source) {
            seen.insert(match source {
                Source::Pods | Source::PodGroups(_) => named(&uid),
                Source::Nodes | Source::PriorityClasses | Source::Objects(_) => Key { namespace, name },
            });
        }
    }

    /// Returns what the list showed.
    fn finish_list(&mut self, source: Source) -> Option<HashSet<Key>> {
        self.listed.insert(source);
        let seen = self.listing.remove(&source);
        self.is_synced |=
            Source::all().chain(self.listing.keys().copied()).all(|source| self.listed.contains(&source));
        seen
    }
}

fn named(name: &Arc<str>) -> Key {
    Key { name: name.clone(), ..Key::default() }
}

impl Scheduler {
    /// Takes in one event.
    pub fn handle(&mut self, event: Event, now: Timestamp) {
        self.sweep_at.get_or_insert(after(now, SWEEP_DELAY));
        self.contests.events += 1;
        match event {
            Event::Pod(pod) => {
                self.sources.saw(Source::Pods, &pod.object.uid);
                if !self.knows_more_than(&pod) {
                    self.apply_pod(*pod, now);
                }
            }
            Event::PodDeleted(uid) => {
                self.model.pods.find(&uid).into_iter().for_each(|pod| self.remove_pod(pod, now))
            }
            Event::Node(node) => {
                self.sources.saw(Source::Nodes, &node.name);
                self.apply_node(*node);
            }
            Event::NodeDeleted(name) => self.remove_node(&name),
            Event::PodGroup(pod_group) => {
                self.sources.saw(Source::PodGroups(pod_group.dialect), &pod_group.object.uid);
                self.gangs.apply_pod_group(*pod_group);
            }
            Event::PodGroupDeleted(dialect, id) => self.gangs.remove_pod_group(dialect, &id),
            Event::PriorityClass(class) => {
                self.sources.saw(Source::PriorityClasses, &class.name);
                self.set_priority_class(class.name.clone(), Some(class));
            }
            Event::PriorityClassDeleted(name) => self.set_priority_class(name, None),
            Event::Object(object) => {
                self.sources
                    .listing
                    .entry(Source::Objects(object.kind))
                    .and_modify(|seen| _ = seen.insert(object.key.clone()));
                self.set_object(object.kind, object.key, Some(object.content));
            }
            Event::ObjectDeleted(kind, key) => self.set_object(kind, key, None),
            Event::Unreadable(source, object) => self.sources.saw_unreadable(source, object),
            Event::Listing(source) => _ = self.sources.listing.insert(source, HashSet::default()),
            Event::Listed(source) => self.finish_list(source, None, now),
            Event::Unavailable(source, cause) => {
                self.sources.listing.insert(source, HashSet::default());
                self.finish_list(source, Some(cause), now);
            }
            Event::Leading(leading) => self.set_leading(leading, now),
            Event::BindFinished(uid, outcome) => self.bind_finished(&uid, outcome, now),
            Event::ReportWritten(uid, message) => self.report_finished(&uid, message, true, now),
            Event::ReportFailed(uid, message) => self.report_finished(&uid, message, false, now),
            Event::VolumeWriteFailed(claim, cause) => {
                self.model.storage.write_failed(Key { namespace: claim.namespace, name: claim.name }, &cause);
                self.model.changed.insert(Topic::Storage);
            }
            Event::NetworkStatusFailed => self.network_review = Some(after(now, network::RETRY_DELAY)),
            Event::EvictFinished(uid, outcome) => self.evict_finished(&uid, outcome, now),
        }
    }

    /// Whether a running pod's record says more about its room than an update that lacks part of its spec.
    fn knows_more_than(&self, update: &Pod) -> bool {
        let pods = &self.model.pods;
        update.has_partial_spec
            && !update.phase.has_ended()
            && pods.find(&update.object.uid).is_some_and(|id| matches!(pods[id].place, Place::Bound(_)))
    }

    /// A leader that steps down finishes its binds, but does not wait for volumes.
    fn set_leading(&mut self, leading: bool, now: Timestamp) {
        if leading && !self.leading {
            self.allow_for_takeover(now);
        }
        if self.leading && !leading {
            self.cancel_evictions(|_, _| true);
            for group in self.queue.groups().collect::<Vec<_>>() {
                self.end_contest(group, false);
                self.queue.wake(group);
            }
        }
        self.leading = leading;
        for commit in self.commits.preparing.clone().into_iter().filter(|_| !leading) {
            for pod in self.unsent(commit) {
                self.withdraw(
                    pod,
                    Setback { cause: "this scheduler stops leading".into(), may_recur: false },
                    now,
                );
            }
        }
    }

    fn set_object(&mut self, kind: Kind, key: Key, new: Option<Content>) {
        let known = self.sources.objects.entry(kind).or_default();
        // The last good report says more about a node's load than one with an illegal figure.
        let is_spoilt = matches!(&new, Some(Content::Metric(metric)) if metric.fault.is_some());
        if known.get(&key) != new.as_ref() && !(is_spoilt && known.contains_key(&key)) {
            let layers = |content: Option<&Content>| {
                if let Some(Content::Network(own)) = content { Some(own.layers.clone()) } else { None }
            };
            if layers(known.get(&key)) != layers(new.as_ref()) {
                self.gangs.touch_where(|gang| gang.settings().is_some_and(|own| !own.spec.gather.is_empty()));
            }
            known.remove(&key).inspect(|old| self.model.set_object(kind, &key, old, false));
            new.iter().for_each(|new| self.model.set_object(kind, &key, new, true));
            known.extend(new.map(|new| (key, new)));
            self.lacks_are_stale |= kind.is_storage();
        }
    }

    pub(super) fn apply_node(&mut self, node: Node) {
        let (node, change) = self.model.cluster.apply_node(node);
        if change != NodeChange::NONE {
            self.note_gain(node, change);
            self.holds.vacate(node, &mut self.model.cluster);
            self.suspect(node);
        }
        if change.intersects(NodeChange::ADDED | NodeChange::LABELS | NodeChange::TAINTS) {
            self.model.changed.insert(Topic::Layout);
        }
    }

    pub(super) fn remove_node(&mut self, name: &str) {
        let cluster = &mut self.model.cluster;
        if let Some(node) = cluster.find(name).filter(|node| cluster.spec(*node).is_some()) {
            self.holds.vacate(node, cluster);
            cluster.remove_node(node);
            self.model.changed.insert(Topic::Layout);
            self.suspect(node);
        }
    }

    fn set_priority_class(&mut self, name: Arc<str>, class: Option<PriorityClass>) {
        let classes = &mut self.surroundings.priority_classes;
        let old = classes.remove(&name);
        classes.extend(class.clone().map(|class| (name.clone(), class)));
        if old != class {
            let named = Some(GangPriority::Class(name));
            self.gangs
                .touch_where(|gang| gang.settings().is_some_and(|settings| settings.spec.priority == named));
        }
    }

    /// Removes what was deleted while the watch was down.
    fn finish_list(&mut self, source: Source, unavailable: Option<String>, now: Timestamp) {
        match source {
            Source::PodGroups(dialect) => self.set_unavailable(dialect, unavailable),
            Source::Objects(kind) => {
                self.model.unreadable.remove(&kind);
                self.model.unreadable.extend(unavailable.map(|cause| (kind, cause)));
                self.lacks_are_stale = true;
            }
            _ => {}
        }
        let Some(seen) = self.sources.finish_list(source) else { return };
        let saw = |name: &Arc<str>| seen.contains(&named(name));
        match source {
            Source::Pods => {
                let gone = self.model.pods.iter().filter(|(_, pod)| !saw(&pod.object.uid)).map(|(id, _)| id);
                gone.collect::<Vec<_>>().into_iter().for_each(|pod| self.remove_pod(pod, now));
            }
            Source::Nodes => {
                let gone =
                    self.model.cluster.nodes().map(|(_, spec)| spec.name.clone()).filter(|name| !saw(name));
                gone.collect::<Vec<_>>().iter().for_each(|name| self.remove_node(name));
            }
            Source::PriorityClasses => {
                let gone = self.surroundings.priority_classes.keys().filter(|name| !saw(name)).cloned();
                gone.collect::<Vec<_>>().into_iter().for_each(|name| self.set_priority_class(name, None));
            }
            Source::PodGroups(dialect) => {
                let known = self
                    .gangs
                    .named_after(None)
                    .filter_map(|(_, gang)| self.gangs[gang].pod_groups.get(&dialect));
                let gone =
                    known.filter(|pod_group| !saw(&pod_group.object.uid)).map(|pod_group| pod_group.gang());
                gone.collect::<Vec<_>>().iter().for_each(|id| self.gangs.remove_pod_group(dialect, id));
            }
            Source::Objects(kind) => {
                let known = self.sources.objects.get(&kind).into_iter().flat_map(HashMap::keys);
                let gone: Vec<_> = known.filter(|key| !seen.contains(*key)).cloned().collect();
                gone.into_iter().for_each(|key| self.set_object(kind, key, None));
            }
        }
    }

    fn set_unavailable(&mut self, dialect: Dialect, cause: Option<String>) {
        let unavailable = &mut self.surroundings.unavailable;
        if unavailable.get(&dialect) != cause.as_ref() {
            unavailable.remove(&dialect);
            unavailable.extend(cause.map(|cause| (dialect, cause)));
            self.gangs.touch_where(|gang| gang.definition == Definition::AwaitsPodGroup(dialect));
        }
    }
}
