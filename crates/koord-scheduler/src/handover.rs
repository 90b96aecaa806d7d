//! The checkpoint: a version of the pod watch that includes every bind. With it, a successor need not list all pods.
//!
//! The reply to a bind has no version. So a leader that steps down waits until its own watch has shown each bind that
//! it confirmed, and leaves the version that it has reached on the Lease.

use std::collections::HashMap;

use lockstep_apis::meta::Uid;
use lockstep_coscheduling::{Effect, Event, Source};

#[derive(Default)]
pub(crate) struct Handover {
    /// Until then, the watch may lack a predecessor's binds.
    has_led: bool,
    newest: u64,
    /// The API server does not promise that versions are numbers.
    is_opaque: bool,
    /// The pods that a bind was sent for, and that the watch still shows unbound.
    unseen: HashMap<Uid, Unseen>,
}

#[derive(Default)]
struct Unseen {
    is_confirmed: bool,
    /// Whether a list is under way that has not shown the pod yet.
    is_unlisted: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) enum Checkpoint {
    At(u64),
    NotYet,
    Unknown,
}

impl Handover {
    pub(crate) fn observe(&mut self, event: &Event) {
        match event {
            Event::Leading(true) => self.has_led = true,
            Event::Pod(pod) => {
                match pod.resource_version.parse() {
                    Ok(version) => self.newest = self.newest.max(version),
                    Err(_) => self.is_opaque = true,
                }
                if pod.node_name.is_some() {
                    self.unseen.remove(&pod.object.uid);
                } else if let Some(unseen) = self.unseen.get_mut(&pod.object.uid) {
                    unseen.is_unlisted = false;
                }
            }
            Event::PodDeleted(uid) => _ = self.unseen.remove(uid),
            Event::Listing(Source::Pods) => {
                for pod in self.unseen.values_mut() {
                    pod.is_unlisted = true;
                }
            }
            Event::Listed(Source::Pods) => self.unseen.retain(|_, pod| !pod.is_unlisted),
            _ => {}
        }
    }

    pub(crate) fn follow(&mut self, effect: &Effect) {
        match effect {
            Effect::Bind(bind) => _ = self.unseen.entry(bind.pod.uid.clone()).or_default(),
            Effect::Scheduled(scheduled) => {
                self.unseen.entry(scheduled.pod.uid.clone()).and_modify(|pod| pod.is_confirmed = true);
            }
            _ => {}
        }
    }

    /// Ask once the core has no unconfirmed bind: those that it never confirmed then certainly did not land.
    pub(crate) fn checkpoint(&self) -> Checkpoint {
        if !self.has_led || self.is_opaque {
            Checkpoint::Unknown
        } else if self.unseen.values().any(|pod| pod.is_confirmed) {
            Checkpoint::NotYet
        } else {
            Checkpoint::At(self.newest)
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use lockstep_apis::{config::SchedulerConfig, node::Node, pod::Pod};
    use lockstep_coscheduling::{BindOutcome, Scheduler};
    use serde_json::json;

    use super::*;

    struct Replica(Scheduler, Handover);

    impl Replica {
        /// It has sent a bind for the pod, which is at version 5.
        fn binding() -> Self {
            let mut replica = Self(Scheduler::new(&SchedulerConfig::default()), Handover::default());
            let node = json!({"metadata": {"name": "n"}, "status": {"allocatable": {"pods": "1"}}});
            replica.after([Event::Node(Box::new(Node::from_json(&node.to_string()).unwrap())), pod(5, "")]);
            assert_eq!(replica.after(Source::all().map(Event::Listed)), Checkpoint::Unknown);
            replica.after([Event::Leading(true)]);
            assert_eq!(replica.0.overview().unconfirmed_binds(), 1);
            replica
        }

        fn after(&mut self, events: impl IntoIterator<Item = Event>) -> Checkpoint {
            for event in events {
                self.1.observe(&event);
                self.0.handle(event, Timestamp::UNIX_EPOCH);
                self.0.step(Timestamp::UNIX_EPOCH);
                self.0.take_effects().iter().for_each(|effect| self.1.follow(effect));
            }
            self.1.checkpoint()
        }
    }

    fn pod(version: u64, node: &str) -> Event {
        let metadata = json!({"name": "p", "uid": "u", "resourceVersion": version.to_string()});
        let pod =
            json!({"metadata": metadata, "spec": {"schedulerName": "koord-scheduler", "nodeName": node}});
        Event::Pod(Box::new(Pod::from_json(&pod.to_string()).unwrap()))
    }

    fn reply(outcome: BindOutcome) -> Event {
        Event::BindFinished("u".into(), outcome)
    }

    #[test]
    fn a_confirmed_bind_holds_the_checkpoint_back_until_the_watch_settles_it() {
        let (listing, listed) = (|| Event::Listing(Source::Pods), || Event::Listed(Source::Pods));
        for (events, expected) in [
            (vec![pod(6, "")], Checkpoint::NotYet),
            (vec![listing(), pod(6, ""), listed()], Checkpoint::NotYet),
            (vec![pod(7, "n")], Checkpoint::At(7)),
            (vec![Event::PodDeleted("u".into())], Checkpoint::At(5)),
            (vec![listing(), listed()], Checkpoint::At(5)),
        ] {
            let mut replica = Replica::binding();
            assert_eq!(replica.after([reply(BindOutcome::Bound)]), Checkpoint::NotYet);
            assert_eq!(replica.after(events), expected);
        }
    }

    #[test]
    fn a_bind_that_was_refused_or_seen_first_does_not() {
        assert_eq!(Replica::binding().after([reply(BindOutcome::Refused("no".into()))]), Checkpoint::At(5));
        assert_eq!(Replica::binding().after([pod(7, "n"), reply(BindOutcome::Bound)]), Checkpoint::At(7));
    }
}
