//! Which write goes next. The API server is the limit, so binds go first, and the other lanes have a minimum share.

use std::collections::{HashMap, VecDeque};

use lockstep_apis::{meta::Uid, topology};
use lockstep_coscheduling::{Bind, Evict, Report, VolumeWrite};
use lockstep_daemon::events::Event;

/// Of this many writes, one goes to conditions and one to events even while binds wait.
const ROUND: usize = 64;
/// Slow conditions and events cannot occupy more workers than this.
const MAX_OTHERS_IN_FLIGHT: usize = 8;
const MAX_EVENTS: usize = 100_000;

/// A write on which room waits, or one that is rare. They share the lane of binds.
pub(super) enum Urgent {
    Bind(Bind),
    Volume(VolumeWrite),
    Fence(Report),
    Evict(Evict),
    NetworkStatus(topology::Status),
}

impl Urgent {
    pub(super) const LABELS: [&str; 5] = ["bind", "volume", "fence", "eviction", "topology"];

    pub(super) fn label(&self) -> &'static str {
        let [bind, volume, fence, eviction, topology] = Self::LABELS;
        match self {
            Self::Bind(_) => bind,
            Self::Volume(_) => volume,
            Self::Fence(_) => fence,
            Self::Evict(_) => eviction,
            Self::NetworkStatus(_) => topology,
        }
    }
}

pub(super) enum Write<B = Urgent, R = Report, E = Event> {
    Bind(B),
    Report(R),
    Event(E),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Binds,
    Reports,
    Events,
}

impl<B, R, E> Write<B, R, E> {
    pub(super) fn lane(&self) -> Lane {
        match self {
            Self::Bind(_) => Lane::Binds,
            Self::Report(_) => Lane::Reports,
            Self::Event(_) => Lane::Events,
        }
    }
}

impl Lane {
    pub(super) const ALL: [Self; 3] = [Self::Binds, Self::Reports, Self::Events];

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Binds => "bind",
            Self::Reports => "condition",
            Self::Events => "event",
        }
    }
}

/// The core bounds the binds. Reports are bounded by the pods that wait, since each keeps only its latest.
pub(super) struct Lanes<B = Urgent, R = Report, E = Event> {
    binds: VecDeque<B>,
    reports: HashMap<Uid, R>,
    report_order: VecDeque<Uid>,
    events: VecDeque<E>,
    in_flight: [usize; 3],
    taken: usize,
}

impl<B, R, E> Lanes<B, R, E> {
    pub(super) fn new() -> Self {
        let (binds, events, report_order) = (VecDeque::new(), VecDeque::new(), VecDeque::new());
        Self { binds, reports: HashMap::new(), report_order, events, in_flight: [0; 3], taken: 0 }
    }

    pub(super) fn push_bind(&mut self, bind: B) {
        self.binds.push_back(bind);
    }

    pub(super) fn push_report(&mut self, pod: Uid, report: R) {
        if self.reports.insert(pod.clone(), report).is_none() {
            self.report_order.push_back(pod);
        }
    }

    pub(super) fn drop_report(&mut self, pod: &Uid) {
        if self.reports.remove(pod).is_some() && self.report_order.len() > 2 * self.reports.len() + ROUND {
            let mut kept = std::collections::HashSet::new();
            self.report_order.retain(|pod| self.reports.contains_key(pod) && kept.insert(pod.clone()));
        }
    }

    /// Returns false if the lane was full, and its oldest event had to go.
    pub(super) fn push_event(&mut self, event: E) -> bool {
        self.events.push_back(event);
        self.events.len() <= MAX_EVENTS || self.events.pop_front().is_none()
    }

    pub(super) fn queued(&self, lane: Lane) -> usize {
        match lane {
            Lane::Binds => self.binds.len(),
            Lane::Reports => self.reports.len(),
            Lane::Events => self.events.len(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        Lane::ALL.into_iter().all(|lane| self.queued(lane) + self.in_flight[lane as usize] == 0)
    }

    pub(super) fn has_work(&self) -> bool {
        Lane::ALL.into_iter().any(|lane| self.is_open(lane))
    }

    /// The next write. The caller must [`finish`](Self::finish) it.
    pub(super) fn take(&mut self) -> Option<Write<B, R, E>> {
        let share = match self.taken % ROUND {
            turn if turn == ROUND / 2 => Some(Lane::Reports),
            turn if turn == ROUND - 1 => Some(Lane::Events),
            _ => None,
        };
        let lane = share.into_iter().chain(Lane::ALL).find(|lane| self.is_open(*lane))?;
        self.taken += 1;
        self.in_flight[lane as usize] += 1;
        match lane {
            Lane::Binds => self.binds.pop_front().map(Write::Bind),
            Lane::Events => self.events.pop_front().map(Write::Event),
            Lane::Reports => std::iter::from_fn(|| self.report_order.pop_front())
                .find_map(|pod| self.reports.remove(&pod))
                .map(Write::Report),
        }
    }

    pub(super) fn finish(&mut self, lane: Lane) {
        self.in_flight[lane as usize] -= 1;
    }

    fn is_open(&self, lane: Lane) -> bool {
        let others = self.in_flight[Lane::Reports as usize] + self.in_flight[Lane::Events as usize];
        self.queued(lane) > 0 && (lane == Lane::Binds || others < MAX_OTHERS_IN_FLIGHT)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type TestLanes = Lanes<usize, usize, usize>;

    fn uid(number: usize) -> Uid {
        number.to_string().into()
    }

    fn busy() -> TestLanes {
        let mut lanes = TestLanes::new();
        for number in 0..1000 {
            lanes.push_event(number);
            lanes.push_report(uid(number), number);
            lanes.push_bind(number);
        }
        lanes
    }

    #[test]
    fn binds_go_first_and_no_lane_starves() {
        let (mut lanes, mut counts) = (busy(), [0; 3]);
        for _ in 0..2 * ROUND {
            let lane = lanes.take().unwrap().lane();
            counts[lane as usize] += 1;
            lanes.finish(lane);
        }
        assert_eq!(counts, [2 * ROUND - 4, 2, 2]);
    }

    #[test]
    fn slow_conditions_and_events_leave_workers_for_binds() {
        let mut lanes = busy();
        assert_eq!(std::iter::from_fn(|| lanes.take()).count(), 1000 + MAX_OTHERS_IN_FLIGHT);
    }

    #[test]
    fn a_pod_keeps_only_its_latest_report_and_none_once_it_is_bound() {
        let mut lanes = TestLanes::new();
        lanes.push_report(uid(1), 10);
        lanes.push_report(uid(2), 20);
        lanes.push_report(uid(2), 21);
        lanes.drop_report(&uid(1));
        lanes.push_bind(1);
        assert!(matches!(
            [lanes.take(), lanes.take(), lanes.take()],
            [Some(Write::Bind(1)), Some(Write::Report(21)), None]
        ));
    }

    #[test]
    fn lanes_stay_bounded_while_nothing_is_written() {
        let mut lanes = TestLanes::new();
        assert_eq!((0..MAX_EVENTS + 5).filter(|number| !lanes.push_event(*number)).count(), 5);
        for number in 0..10_000 {
            lanes.push_report(uid(number % 7), number);
            lanes.drop_report(&uid(number % 7));
        }
        assert!(lanes.report_order.len() <= ROUND + 1);
    }
}
