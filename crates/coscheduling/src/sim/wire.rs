//! What lies between the core and the server: writes, replies and watches, each of which can be late or lost.

use lockstep_apis::config::SchedulerConfig;

use super::{
    Sim, TRACES,
    server::{CLAIMS, JOBS, METRICS, Sight, VOLUMES},
};
use crate::{BindOutcome, Effect, Event, EvictOutcome, Source};

/// What happens to a write on its way.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Fate {
    Arrives,
    /// As with a 429, a 5xx or a refused connection.
    RequestLost,
    ReplyLost,
    /// The connection hangs until the scheduler gives up. The request can still arrive at any time.
    Lingers,
}

/// What a scheduler with this config watches.
pub(super) fn sources(config: &SchedulerConfig) -> Vec<Source> {
    Source::all().chain([CLAIMS, VOLUMES, JOBS, METRICS]).filter(|source| source.matters_to(config)).collect()
}

impl Sim {
    pub(super) fn enqueue(&mut self, effect: Effect) {
        match effect {
            Effect::Bind(_) | Effect::Condition(_) | Effect::Volume(_) | Effect::MarkVictim(_) | Effect::Evict(_) => {
                self.writes.push_back(effect)
            }
            Effect::QueueStatus(patch) => self.patch_queue(&patch),
Effect::CancelCondition(uid) => self.writes.retain(
                |write| !matches!(write, Effect::Condition(condition) if condition.pod.uid == uid && !condition.is_fence),
            ),
            Effect::CancelBind(uid) => {
                let is_its = |write: &Effect| matches!(write, Effect::Bind(bind) if bind.pod.uid == uid);
                if let Some(index) = self.writes.iter().position(is_its) {
                    self.writes.remove(index);
                    self.replies.push_back(Event::BindFinished(uid, BindOutcome::Cancelled));
                }
            }
            Effect::CancelEviction(uid) => {
                let is_its = |write: &Effect| matches!(write, Effect::MarkVictim(evict) | Effect::Evict(evict) if evict.pod.uid == uid);
                if let Some(index) = self.writes.iter().position(is_its) {
                    self.writes.remove(index);
                    self.replies.push_back(Event::EvictFinished(uid, EvictOutcome::Unsettled));
                }
            }
            _ => {}
        }
    }

    /// Sends the write at this place in the queue, if there is one.
    pub(super) fn write(&mut self, index: usize, fate: Fate) -> bool {
        let Some(write) = self.writes.remove(index) else { return false };
        let fate =
            if self.deletions_fail && matches!(write, Effect::Evict(_)) { Fate::RequestLost } else { fate };
        let mut outcome = None;
        match fate {
            Fate::Arrives => outcome = Some(self.receive(&write)),
            Fate::ReplyLost => _ = self.receive(&write),
            Fate::Lingers => self.lingering.push(write.clone()),
            Fate::RequestLost => {}
        }
        let denied = || "denied by policy".to_owned();
        self.replies.extend(match (write, outcome) {
            (Effect::Bind(bind), _) => Some(Event::BindFinished(
                bind.pod.uid,
                match outcome {
                    Some(Ok(true)) => BindOutcome::Bound,
                    Some(Ok(false)) => BindOutcome::Unsettled("conflict".to_owned()),
                    Some(Err(Denied)) => BindOutcome::Refused(denied()),
                    None => BindOutcome::Unsettled("connection reset".to_owned()),
                },
            )),
            (Effect::Condition(condition), Some(Ok(true))) => {
                Some(Event::ConditionWritten(condition.pod.uid, condition.message))
            }
            (Effect::Condition(condition), _) => {
                Some(Event::ConditionFailed(condition.pod.uid, condition.message))
            }
            (Effect::Volume(_), Some(Ok(true))) => None,
            (Effect::Volume(write), _) => {
                Some(Event::VolumeWriteFailed(write.claim().clone(), "conflict".to_owned()))
            }
            (Effect::MarkVictim(evict), Some(_)) => {
                Some(Event::EvictFinished(evict.pod.uid, EvictOutcome::Marked))
            }
            (Effect::MarkVictim(evict), None) => {
                Some(Event::EvictFinished(evict.pod.uid, EvictOutcome::Unsettled))
            }
            (Effect::Evict(evict), _) => Some(Event::EvictFinished(
                evict.pod.uid,
                match outcome {
                    Some(Ok(_)) => EvictOutcome::Done,
                    Some(Err(Denied)) => EvictOutcome::Refused(denied()),
                    None => EvictOutcome::Unsettled,
                },
            )),
            (other, _) => unreachable!("{other:?} is not queued"),
        });
        true
    }

    /// Lets the oldest lingering request arrive after all.
    pub(super) fn land_late(&mut self) -> bool {
        if self.lingering.is_empty() {
            return false;
        }
        let write = self.lingering.remove(0);
        _ = self.receive(&write);
        true
    }

    /// Whether the server stored the write.
    fn receive(&mut self, write: &Effect) -> Result<bool, Denied> {
        let is_refused = |name: &str| self.refused.contains(name);
        match write {
            Effect::Bind(bind) if is_refused(&bind.pod.name) || is_refused(&bind.node) => Err(Denied),
            Effect::Evict(evict) if is_refused(&evict.pod.name) => Err(Denied),
            Effect::Bind(bind) => Ok(self.server.bind(bind, self.now)),
            Effect::Condition(condition) => Ok(self.server.set_condition(condition)),
            Effect::Volume(write) => Ok(self.server.write_volume(write)),
            Effect::MarkVictim(evict) => {
                if self.server.world.pods.contains_key(&*evict.pod.uid) {
                    self.server.edit_pod(&evict.pod.uid, |pod| {
                        pod.marked_with =
                            evict.gang.clone().map(|gang| (gang.pods.get(), gang.scheduler_name))
                    });
                }
                Ok(true)
            }
            Effect::Evict(evict) => {
                if self.server.world.pods.get(&*evict.pod.uid).is_some_and(|pod| !pod.is_victim) {
                    self.server.edit_pod(&evict.pod.uid, |pod| pod.is_victim = true);
                }
                self.server.evict(&evict.pod.uid, evict.grace, self.now);
                Ok(true)
            }
            other => unreachable!("{other:?} is not queued"),
        }
    }

    pub(super) fn deliver_all(&mut self) {
        while self.deliver_reply() {}
        while let Some((&source, _)) = self.server.watches.iter().find(|(_, sights)| !sights.is_empty()) {
            while self.deliver(source) {}
        }
    }

    pub(super) fn deliver_reply(&mut self) -> bool {
        let Some(reply) = self.replies.pop_front() else { return false };
        if let Event::BindFinished(uid, BindOutcome::Bound) = &reply {
            self.commit_of.remove(&**uid);
        }
        if let Event::EvictFinished(uid, EvictOutcome::Done) = &reply
            && self.told.doomed.contains(&**uid)
        {
            self.told.deleted.insert(uid.to_string(), self.now);
        }
        if *TRACES {
            println!("{} {reply:?}", self.now);
        }
        let is_of_an_eviction = matches!(reply, Event::EvictFinished(..));
        self.core.handle(reply, self.now);
        if is_of_an_eviction {
            self.note_kept_victims();
        }
        true
    }

    /// Passes on the oldest thing that a watch has not shown yet.
    pub(super) fn deliver(&mut self, source: Source) -> bool {
        match self.server.watches.entry(source).or_default().pop_front() {
            None => return false,
            Some(Sight::Change(change)) => {
                if *TRACES {
                    println!("{} {change:?}", self.now);
                }
                self.core.handle(change.event(), self.now);
                self.told.apply(change);
            }
            Some(Sight::Listing) => {
                self.core.handle(Event::Listing(source), self.now);
                // The classes are fixtures, which the server's own list lacks.
                for fixture in &self.fixtures {
                    if source == Source::PriorityClasses && matches!(fixture, Event::PriorityClass(_)) {
                        self.core.handle(fixture.clone(), self.now);
                    }
                }
            }
            Some(Sight::Listed(objects)) => {
                for known in self.told.list(source) {
                    if !objects.iter().any(|listed| listed.name() == known.name()) {
                        self.told.apply(known.into_deletion());
                    }
                }
                self.core.handle(Event::Listed(source), self.now);
            }
        }
        true
    }

    /// Loses what a watch has not shown yet, and lists its source afresh.
    pub(super) fn relist(&mut self, source: Source) {
        self.server.expire_watch(source);
        while self.deliver(source) {}
    }
}

/// Admission refused a write.
#[derive(Clone, Copy)]
struct Denied;
