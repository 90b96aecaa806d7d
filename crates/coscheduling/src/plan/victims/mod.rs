//! Planning on resources that are not free yet: which pods would have to go for a group to fit.
//!
//! Pods are removed until the group fits, and then *reprieved*, the costliest first, wherever it still does. Every
//! verdict is the planner's, so all filters and the topology hold, and no pod that stays removed could be reprieved.

mod bids;
mod candidates;
mod drain;
mod dry_run;
mod feasibility;
mod search;
mod selection;

pub(crate) use candidates::{Candidates, Loss, Role, Unit, Verdict, VictimGang};
pub(crate) use drain::{DrainRules, drain};
pub(crate) use dry_run::FuturePlan;
pub(crate) use feasibility::{exceeds_the_cluster, must_end, never_fits};
pub(crate) use search::{Preemption, VictimRules, find_victims, still_stands};
pub(crate) use selection::Victims;
