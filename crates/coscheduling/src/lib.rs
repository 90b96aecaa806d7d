//! Lockstep's scheduling core. It has no I/O, no async and no clock.
//!
//! A [`Scheduler`] takes [`Event`]s and the time, and returns [`Effect`]s and its next deadline. Equal events at
//! equal times give equal effects. The unit of scheduling is the gang group: all its required members are planned
//! in one trial on the model, which is committed or dropped whole. A pod without a gang is a gang of one.
//!
//! ```
//! use lockstep_apis::{config::SchedulerConfig, node::Node, pod::Pod};
//! use lockstep_coscheduling::{Effect, Event, Scheduler, Source};
//!
//! let node = r#"{"metadata": {"name": "n1"}, "status": {"allocatable": {"pods": "110"}}}"#;
//! let pod = r#"{"metadata": {"name": "p", "uid": "1"}, "spec": {"schedulerName": "koord-scheduler"}}"#;
//! let now = jiff::Timestamp::UNIX_EPOCH;
//!
//! let mut scheduler = Scheduler::new(&SchedulerConfig::default());
//! scheduler.handle(Event::Node(Box::new(Node::from_json(node)?)), now);
//! scheduler.handle(Event::Pod(Box::new(Pod::from_json(pod)?)), now);
//! Source::all().for_each(|source| scheduler.handle(Event::Listed(source), now));
//! scheduler.handle(Event::Leading(true), now);
//! scheduler.step(now);
//! assert!(matches!(&scheduler.take_effects()[..], [Effect::Bind(bind)] if &*bind.node == "n1"));
//! # Ok::<(), lockstep_apis::meta::Unreadable>(())
//! ```

mod arena;
mod commit;
mod decision;
mod effect;
mod event;
mod eviction;
mod gang;
mod hold;
mod model;
mod plan;
mod plugins;
mod queue;
mod reason;
mod scheduler;
#[cfg(test)]
mod sim;
mod storage;
mod time;

pub use decision::{Decision, Outcome};
pub use effect::{Bind, Effect, Evict, Report, Scheduled, Subject, VolumeWrite, WarningEvent};
pub use event::{BindOutcome, Event, EvictOutcome, Source};
pub use plugins::unknown_plugins;
pub use scheduler::{Attempt, InquiryError, Patience, Scheduler, Snapshot, Stats, WaitReason, Waiting};
