//! Sleeping groups, and the changes that may let each fit.
//!
//! A new slot *rouses* the groups that lack no more than that. Most often an earlier group takes the slot, so each
//! counts again when its turn comes, and wakes for a trial only if the slot is still there.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use super::{FRONT, crowds::Crowds};
use crate::{
    base::{GroupId, NodeId, QueueId, ShapeId},
    cluster::{Changes, Cluster, NodeChange, Topic},
    gangs::{Position, ReadyGroup},
    holds::{Claimant, Hold, Holds},
    plan::{Deficit, FitError, Planner},
};

/// So many sleepers of a shape are roused one by one, and further ones join its crowd if they can.
const BEFORE_A_CROWD: usize = 2;

#[derive(Debug, Clone, Default)]
pub(super) struct Sleepers {
    sleepers: BTreeMap<GroupId, Sleeper>,
    order: BTreeSet<Position>,
    by_queue: BTreeMap<QueueId, BTreeSet<Position>>,
    /// By the shapes that they need slots for, or under `None` if any gain may help.
    by_shape: BTreeMap<Option<ShapeId>, BTreeSet<GroupId>>,
    by_topic: BTreeMap<Topic, BTreeSet<GroupId>>,
    /// Those that are here in place of `by_shape`.
    pub crowds: Crowds,
    /// What has happened since sleepers were last roused.
    gains: BTreeMap<NodeId, NodeChange>,
    topics: BTreeSet<Topic>,
}

#[derive(Debug, Clone)]
struct Sleeper {
    group: Arc<ReadyGroup>,
    /// At least this many more slots must appear.
    missing: u64,
    shapes: Vec<Option<ShapeId>>,
    topics: BTreeSet<Topic>,
    /// The new slots that have roused it, and that it has yet to count.
    gains: Vec<Gain>,
    /// The queue whose limit keeps it out, and whether that has gained anything since.
    limited_by: Option<QueueId>,
    has_gained_quota: bool,
}

/// The nodes that have gained slots for a shape.
type Gain = (ShapeId, Arc<[NodeId]>);

/// What has come of some changes.
#[derive(Default)]
pub(super) struct Wakeups {
    /// The groups that may fit now.
    pub woken: Vec<GroupId>,
    /// Those that have gained slots, but too few.
    pub nearer: Vec<GroupId>,
}

impl Sleepers {
    pub(super) fn contains(&self, group: GroupId) -> bool {
        self.sleepers.contains_key(&group)
    }

    pub(super) fn is_roused(&self, group: GroupId) -> bool {
        self.sleepers.get(&group).is_some_and(|sleeper| {
            !sleeper.gains.is_empty() || sleeper.has_gained_quota || self.crowds.is_roused(&sleeper.group)
        })
    }

    pub(super) fn in_order(&self) -> impl Iterator<Item = GroupId> {
        self.order.iter().map(|(_, group)| *group)
    }

    pub(super) fn is_watched(&self, topic: Topic) -> bool {
        self.by_topic.contains_key(&topic)
    }

    pub(super) fn has_changes(&self) -> bool {
        !self.gains.is_empty() || !self.topics.is_empty() || self.crowds.has_changes()
    }

    pub(super) fn in_queue(&self, queue: QueueId) -> impl Iterator<Item = GroupId> {
        self.by_queue.get(&queue).into_iter().flatten().map(|(_, group)| *group)
    }

    pub(super) fn insert(&mut self, group: Arc<ReadyGroup>, error: FitError, holds: &Holds) {
        let is_crowded = |shape| {
            self.by_shape.get(&Some(shape)).is_some_and(|own| own.len() >= BEFORE_A_CROWD)
                || self.crowds.shapes().any(|own| own == shape)
        };
        let joins_a_crowd = self.crowds.shape_for(&group, &error, holds).is_some_and(is_crowded);
        let (missing, needs_any_room) = match error.deficit {
            Deficit::Slots(missing) => (missing, false),
            Deficit::Unsure => (1, !group.demand.min_resources.is_empty()),
            Deficit::Quota(_) => (1, false),
        };
        let limited_by = if let Deficit::Quota(excess) = error.deficit { Some(excess.queue) } else { None };
        // Short of quota, a new slot helps only where it lets a cheaper member stand in for another.
        let wants_slots =
            limited_by.is_none() || (group.demand.classes.len() > 1 && group.demand.has_surplus());
        let mut shapes: Vec<_> = error.lacking.into_iter().map(Some).collect();
        if joins_a_crowd {
            self.crowds.insert(&group);
            shapes.clear();
        } else if needs_any_room {
            shapes = vec![None];
        } else if shapes.is_empty() && wants_slots {
            shapes.extend(group.demand.shapes().map(Some));
        }
        for shape in &shapes {
            self.by_shape.entry(*shape).or_default().insert(group.id);
        }
        for topic in &error.topics {
            self.by_topic.entry(*topic).or_default().insert(group.id);
        }
        self.order.insert(group.position());
        if let Some(queue) = group.rank.queue() {
            self.by_queue.entry(queue).or_default().insert(group.position());
        }
        self.sleepers.insert(
            group.id,
            Sleeper {
                group,
                missing,
                shapes,
                topics: error.topics,
                gains: Vec::new(),
                limited_by,
                has_gained_quota: false,
            },
        );
    }

    pub(super) fn remove(&mut self, group: GroupId) {
        let Some(sleeper) = self.sleepers.remove(&group) else { return };
        self.crowds.remove(&sleeper.group);
        for shape in sleeper.shapes {
            remove_from(&mut self.by_shape, shape, group);
        }
        for topic in sleeper.topics {
            remove_from(&mut self.by_topic, topic, group);
        }
        let position = sleeper.group.position();
        self.order.remove(&position);
        if let Some(queue) = sleeper.group.rank.queue() {
            remove_from(&mut self.by_queue, queue, position);
        }
    }

    pub(super) fn observe(&mut self, changes: &Changes) {
        for (node, change) in &changes.nodes {
            let mut gain = *change & NodeChange::GAIN;
            if change.contains(NodeChange::HOLD_RELEASED) {
                gain |= NodeChange::FREED;
            }
            if !gain.is_empty() {
                *self.gains.entry(*node).or_default() |= gain;
            }
        }
        let matters = |topic: &&Topic| !matches!(topic, Topic::Quota(_)) || self.by_topic.contains_key(topic);
        self.topics.extend(changes.topics.iter().filter(matters));
    }

    /// Shows the changes so far to the sleepers that they concern, and returns those that they rouse.
    pub(super) fn rouse(
        &mut self,
        cluster: &mut Cluster,
        holds: &Holds,
        planner: &Planner,
        wakeups: &mut Wakeups,
    ) -> Vec<Arc<ReadyGroup>> {
        let mut roused = Vec::new();
        for topic in std::mem::take(&mut self.topics) {
            for group in self.by_topic.get(&topic).into_iter().flatten() {
                match self.sleepers.get_mut(group) {
                    Some(sleeper) if sleeper.limited_by.is_some() => {
                        sleeper.has_gained_quota = true;
                        roused.push(sleeper.group.clone());
                    }
                    _ => wakeups.woken.push(*group),
                }
            }
        }
        let gains = std::mem::take(&mut self.gains);
        if gains.is_empty() || (self.by_shape.is_empty() && self.crowds.shapes().next().is_none()) {
            return roused;
        }
        // A hold hides resources that its owner, or a group that it yields to, could use.
        let cluster = holds.without_on(gains.keys().copied(), |_| true, cluster);
        for shape in self.crowds.shapes().collect::<Vec<_>>() {
            if slots_gained(shape, &gains, &cluster, planner).1 > 0 {
                self.crowds.note_gain(shape);
                wakeups.nearer.extend(self.crowds.few_of(shape, FRONT));
            }
        }
        for (shape, groups) in &self.by_shape {
            let Some(shape) = *shape else {
                wakeups.woken.extend(groups);
                continue;
            };
            let (nodes, slots) = slots_gained(shape, &gains, &cluster, planner);
            if slots == 0 {
                continue;
            }
            let nodes: Arc<[NodeId]> = nodes.into();
            for group in groups {
                let Some(sleeper) = self.sleepers.get_mut(group) else { continue };
                if sleeper.missing > slots && sleeper.gains.is_empty() && holds.of_group(*group).is_none() {
                    sleeper.missing -= slots;
                    wakeups.nearer.push(*group);
                } else {
                    sleeper.gains.push((shape, nodes.clone()));
                    roused.push(sleeper.group.clone());
                }
            }
        }
        roused
    }

    /// Lets a roused group count its quota and its new slots as they are now, beside the holds that it must respect.
    pub(super) fn recount(
        &mut self,
        claimant: &Claimant,
        (holds, planner): (&Holds, &Planner),
        cluster: &mut Cluster,
        wakeups: &mut Wakeups,
    ) {
        let Some(sleeper) = self.sleepers.get_mut(&claimant.group.id) else { return };
        let (group, gains) = (&sleeper.group, std::mem::take(&mut sleeper.gains));
        if std::mem::take(&mut sleeper.has_gained_quota) {
            let excess = group.demand.excess(&holds.without_charges(|hold| claimant.may_use(hold), cluster));
            if excess.map(|excess| excess.queue) != sleeper.limited_by {
                return wakeups.woken.push(group.id);
            }
        }
        let mut count = |is_removed: &dyn Fn(&Hold) -> bool| {
            let mut slots = 0;
            for (shape, nodes) in &gains {
                let cluster = holds.without_on(nodes.iter().copied(), is_removed, cluster);
                let (shape, existing) =
                    (cluster.shape(*shape), |node: &&NodeId| cluster.nodes().spec(**node).is_some());
                let on = |node: &NodeId| u64::from(planner.framework(shape).slots(shape, &cluster, *node));
                slots += nodes.iter().filter(existing).map(on).sum::<u64>();
            }
            slots
        };
        let slots = count(&|hold| claimant.may_use(hold));
        // A slot that a draining group's hold has not taken is nearer to free than one that it waits for.
        let may_move = holds.of_group(group.id).is_some_and(Hold::is_draining)
            && count(&|hold| claimant.may_use(hold) && !hold.belongs_to(group)) > 0;
        if slots >= sleeper.missing || may_move {
            wakeups.woken.push(group.id);
        } else if slots > 0 {
            sleeper.missing -= slots;
            wakeups.nearer.push(group.id);
        }
    }
}

/// Those of the changed nodes that have slots for a shape, and how many in all.
fn slots_gained(
    shape: ShapeId,
    gains: &BTreeMap<NodeId, NodeChange>,
    cluster: &Cluster,
    planner: &Planner,
) -> (Vec<NodeId>, u64) {
    let shape = cluster.shape(shape);
    let (framework, mut nodes, mut total) = (planner.framework(shape), Vec::new(), 0);
    for (node, change) in gains {
        if change.intersects(framework.wakes_on())
            && cluster.nodes().spec(*node).is_some_and(|spec| framework.admits(&shape.needs, spec).is_ok())
            && let slots @ 1.. = framework.slots(shape, cluster, *node)
        {
            nodes.push(*node);
            total += u64::from(slots);
        }
    }
    (nodes, total)
}

fn remove_from<K: Ord, G: Ord>(index: &mut BTreeMap<K, BTreeSet<G>>, key: K, group: G) {
    if index.get_mut(&key).is_some_and(|groups| groups.remove(&group) && groups.is_empty()) {
        index.remove(&key);
    }
}
