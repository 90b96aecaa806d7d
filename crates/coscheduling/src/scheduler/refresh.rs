//! What follows from the events so far: gangs, holds, the queue, and which sleepers wake.

use jiff::Timestamp;

use super::{SWEEP_DELAY, Scheduler};
use crate::{
    gang::{GangRef, GroupId, admit, take_census},
    hold::{Owner, Wish},
    model::{Model, NodeChange, NodeId, Topic},
    time::after,
};

impl Scheduler {
    /// Derives gangs, holds and the queue from the objects. Nothing is planned on a state that is half refreshed.
    pub(crate) fn refresh(&mut self, now: Timestamp) {
        while let Some(owner) = self.holds.deadlines.pop_due(now) {
            // Messages name such a hold, and its room may be too little to wake those who show them.
            if self.holds.get(owner).is_some_and(|hold| !hold.wish.is_gathering()) {
                self.sweep_at.get_or_insert(after(now, SWEEP_DELAY));
            }
            match owner {
                Owner::Started(gang) => self.gangs.touch(gang),
                Owner::Members(group) | Owner::Beyond(group) => self.hold_lapsed(group, now),
            }
        }
        while let Some(node) = self.model.cluster.review_next_load(now) {
            self.note_gain(node, NodeChange::LOAD);
            self.sweep_at.get_or_insert(after(now, SWEEP_DELAY));
        }
        if std::mem::take(&mut self.lacks_are_stale) {
            self.dependents.clone().into_iter().for_each(|pod| self.update_lack(pod));
        }
        let refreshed = self.gangs.refresh(&mut self.model);
        for gang in refreshed.removed_gangs {
            self.hold_for_later_pods(gang, None);
        }
        for group in refreshed.removed_groups {
            self.queue.remove(group);
            self.stalls.end(group);
            self.end_contest(group, true);
        }
        refreshed.changed_groups.into_iter().for_each(|group| self.refresh_group(group, now));

        if !self.gains.is_empty()
            || self.model.changed.contains(&Topic::Layout)
            || self.model.changed.contains(&Topic::Storage)
        {
            self.contests.stir();
        }
        if self.model.changed.contains(&Topic::Layout) {
            self.request_network_review(now);
        }
        for owner in std::mem::take(&mut self.holds.displaced) {
            if let Owner::Members(group) = owner {
                self.queue.wake(group);
            }
        }
        if self.holds.has_changes() || !self.gains.is_empty() {
            for node in self.holds.top_up(&mut self.model, &mut self.views) {
                self.note_gain(node, NodeChange::ROOM_FREED);
            }
        }
        if !self.gains.is_empty() {
            self.wake_sleepers(now);
        }
        std::mem::take(&mut self.model.changed)
            .into_iter()
            .for_each(|topic| self.queue.wake_for_topic(topic));
    }

    fn refresh_group(&mut self, group: GroupId, now: Timestamp) {
        let gangs = self.gangs.in_group(group).to_vec();
        let censuses = take_census(&gangs, &mut self.gangs, &mut self.model.pods);
        for (&gang, census) in gangs.iter().zip(&censuses) {
            let wish = Wish::of_started(gang, &self.gangs[gang], census, &self.surroundings, &self.model);
            self.hold_for_later_pods(gang, wish.filter(|wish| wish.deadline > now));
        }
        // A running gang's settings and members decide which of its pods can be victims.
        if gangs.iter().any(|gang| self.gangs[*gang].first_bound.is_some()) {
            self.contests.stir();
        }
        self.track_stall(group, &gangs, &censuses, now);
        self.queue.admit(group, admit(&gangs, &censuses, &self.gangs, &self.model, &self.surroundings), now);
        if self.queue.rank(group).is_none() {
            self.end_contest(group, self.queue.get(group).is_none());
        } else {
            // The hold is renewed by the next trial, but this part of it refers to shapes that may be gone.
            self.holds.set(Owner::Beyond(group), None, &mut self.model.cluster);
        }
    }

    /// Room that such a hold gives back may be too little to wake a group, and enough for it to preempt.
    pub(super) fn hold_for_later_pods(&mut self, gang: GangRef, wish: Option<Wish>) {
        if self.holds.set(Owner::Started(gang), wish, &mut self.model.cluster) {
            self.contests.stir();
        }
    }

    pub(super) fn note_gain(&mut self, node: NodeId, change: NodeChange) {
        self.gains.entry(node).and_modify(|known| *known = *known | change).or_insert(change);
    }

    fn wake_sleepers(&mut self, now: Timestamp) {
        let gains = std::mem::take(&mut self.gains);
        // A hold hides room that its owner, or a group that it yields to, could use.
        gains.keys().for_each(|node| self.holds.lift_on(*node, true, &mut self.model.cluster));
        let Model { cluster, shapes, profiles, .. } = &self.model;
        let gained = |shape| {
            let (shape, profile) = (&shapes[shape], &profiles[shapes[shape].profile]);
            let relevant =
                gains.iter().filter(|(_, change)| change.intersects(profile.wakes_on)).map(|(node, _)| *node);
            let admitted = relevant.filter(|node| {
                cluster.spec(*node).is_some_and(|spec| profile.admits(&shape.needs, spec).is_ok())
            });
            admitted.map(|node| u64::from(profile.slots(shape, cluster, node))).sum()
        };
        self.queue.wake_for_gain(gained, now);
        gains.keys().for_each(|node| self.holds.lift_on(*node, false, &mut self.model.cluster));
    }
}
