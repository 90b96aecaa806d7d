//! The remedy of waiting: which jobs must end for a group to start.

use std::{cmp::Reverse, collections::BTreeSet};

use jiff::Timestamp;
use lockstep_apis::explain::Remedy;

use super::{
    Subject,
    remedies::{Found, Patient},
};
use crate::{gang::GroupId, plan, scheduler::Scheduler};

/// How often more jobs are added, because groups that are ahead took the room.
const MAX_ROUNDS: usize = 6;
/// After more than one round, a list of up to this length is tried without each of its jobs.
const MAX_RECHECKED: usize = 8;
const MAX_AHEAD: usize = 16;
const MAX_JOBS: usize = 10_000;

impl Patient<'_> {
    pub(super) fn jobs_ending(&mut self) -> Found {
        let (group, now) = (self.group, self.now);
        let (mut ending, mut more) = (BTreeSet::new(), self.core.jobs_in_the_way(group));
        self.could_fit = !more.is_empty();
        let queue = &self.core.queue;
        let ahead: Vec<_> = queue
            .groups()
            .filter(|other| queue.rank(*other).is_some_and(|rank| Some(rank) < queue.rank(group)))
            .collect();
        let mut emptied = self.core.clone();
        for round in 0..MAX_ROUNDS {
            if more.is_empty() || ending.len() + more.len() > MAX_JOBS {
                break;
            }
            emptied.end_jobs(&more, now);
            ending.append(&mut more);
            let mut copy = emptied.clone();
            let (fits, placed) = copy.fits_in_its_turn(group, now, self.patience)?;
            if fits {
                let is_rechecked = round > 0 && ending.len() <= MAX_RECHECKED;
                for job in ending.clone().into_iter().filter(|_| is_rechecked) {
                    ending.remove(&job);
                    if ending.is_empty() || !self.starts_after(|copy| copy.end_jobs(&ending, now))? {
                        ending.insert(job);
                    }
                }
                return Ok(Some(Remedy::ending(ending.iter().map(|job| self.core.job(*job)).collect())));
            }
            // Behind a long queue, the list would be most of the cluster, and out of date before it came true.
            if ahead.iter().filter(|other| copy.queue.rank(**other).is_some()).count() > MAX_AHEAD {
                break;
            }
            // What has just started cannot be among the jobs that end.
            placed.into_iter().for_each(|pod| copy.model.pods[pod].lifecycle.belongs_to_node = true);
            more = copy.jobs_in_the_way(group);
        }
        Ok(None)
    }
}

impl Scheduler {
    /// Jobs whose end leaves room for the group, of which none can be spared: on nodes that no hold is waiting for, if
    /// those are enough.
    fn jobs_in_the_way(&mut self, group: GroupId) -> BTreeSet<Subject> {
        let (Some(rank), Some(demand)) = (self.queue.rank(group).cloned(), self.queue.demand(group).cloned())
        else {
            return BTreeSet::new();
        };
        let search = |this: &mut Self| {
            let awaited = plan::drain(&demand, &mut this.model, &mut this.views, None).0?.awaited;
            // A pod that is being deleted ends by itself, without its gang.
            let job =
                |id| if this.model.pods[id].terminating { Subject::Pod(id) } else { this.subject_of(id) };
            let jobs: BTreeSet<_> = awaited.into_iter().map(job).collect();
            let mut jobs: Vec<_> = jobs.into_iter().map(|job| (job, this.pods_of(job))).collect();
            jobs.sort_by_key(|(_, pods)| Reverse(pods.len()));
            let (jobs, pods): (Vec<_>, Vec<_>) = jobs.into_iter().unzip();
            let must_end = plan::must_end(&pods, &demand, &mut this.model, &mut this.views)?;
            Some(jobs.into_iter().zip(must_end).filter_map(|(job, must)| must.then_some(job)).collect())
        };
        let has_holds = self.holds.iter().next().is_some();
        (self.foreseeing(group, &rank, search))
            .or_else(|| has_holds.then(|| self.with_holds_lifted(group, |_| true, search)).flatten())
            .unwrap_or_default()
    }

    fn end_jobs(&mut self, jobs: &BTreeSet<Subject>, now: Timestamp) {
        let pods: BTreeSet<_> = jobs.iter().flat_map(|job| self.pods_of(*job)).collect();
        pods.into_iter().for_each(|pod| self.remove_pod(pod, now));
    }
}
