//! Which write goes next. The API server is the limit, so binds go first, and the other lanes have a minimum share.

use std::collections::VecDeque;

use lockstep_apis::{meta::Uid, topology};
use lockstep_coscheduling::{Bind, Condition, Evict, VolumeWrite};
use lockstep_daemon::events::Event;

use super::{latest::Latest, window::Window};

/// Of this many writes, one goes to each of the other lanes even while binds wait.
const ROUND: usize = 64;
/// Slow conditions and events cannot occupy more workers than this.
const MAX_OTHERS_IN_FLIGHT: usize = 8;
/// While binds are in flight, so few conditions and events go one at a time, to leave the server to the binds.
const SMALL_BACKLOG: usize = 64;
const MAX_EVENTS: usize = 100_000;

/// A write that a placement waits for, or one that is rare. They share the lane of binds.
pub(super) enum Urgent {
    Bind(Bind),
    Volume(VolumeWrite),
    Fence(Condition),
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

pub(super) enum Write<B = Urgent, R = Condition, E = Event> {
    Bind(B),
    Condition(R),
    CountUpdate(R),
    Event(E),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Lane {
    Binds,
    Conditions,
    Events,
    /// Conditions in which only the counts change. With many waiting pods there is no end to them, so they go one at a time.
    CountUpdates,
}

impl<B, R, E> Write<B, R, E> {
    pub(super) fn lane(&self) -> Lane {
        match self {
            Self::Bind(_) => Lane::Binds,
            Self::Condition(_) => Lane::Conditions,
            Self::CountUpdate(_) => Lane::CountUpdates,
            Self::Event(_) => Lane::Events,
        }
    }
}

impl Lane {
    pub(super) const ALL: [Self; 4] = [Self::Binds, Self::Conditions, Self::Events, Self::CountUpdates];

    pub(super) fn label(self) -> &'static str {
        match self {
            Self::Binds => "bind",
            Self::Conditions | Self::CountUpdates => "condition",
            Self::Events => "event",
        }
    }
}

/// The core bounds the binds. Conditions are bounded by the pods that wait, since each keeps only its latest.
pub(super) struct Lanes<B = Urgent, R = Condition, E = Event> {
    binds: VecDeque<B>,
    conditions: Latest<R>,
    count_updates: Latest<R>,
    events: VecDeque<E>,
    in_flight: [usize; 4],
    taken: usize,
    pub window: Window,
}

impl<B, R, E> Lanes<B, R, E> {
    pub(super) fn new() -> Self {
        Self {
            binds: VecDeque::new(),
            conditions: Latest::new(),
            count_updates: Latest::new(),
            events: VecDeque::new(),
            in_flight: [0; 4],
            taken: 0,
            window: Window::default(),
        }
    }

    pub(super) fn push_bind(&mut self, bind: B) {
        self.binds.push_back(bind);
    }

    pub(super) fn push_condition(&mut self, pod: Uid, condition: R) {
        self.count_updates.remove(&pod);
        self.conditions.push(pod, condition);
    }

    /// If the pod has a whole new condition queued, the update takes its place in that lane.
    pub(super) fn push_count_update(&mut self, pod: Uid, condition: R) {
        if self.conditions.contains(&pod) {
            self.conditions.push(pod, condition);
        } else {
            self.count_updates.push(pod, condition);
        }
    }

    pub(super) fn drop_condition(&mut self, pod: &Uid) {
        self.conditions.remove(pod);
        self.count_updates.remove(pod);
    }

    /// Returns false if the lane was full, and its oldest event had to go.
    pub(super) fn push_event(&mut self, event: E) -> bool {
        self.events.push_back(event);
        let is_over_limit = self.events.len() > MAX_EVENTS;
        if is_over_limit {
            self.events.pop_front();
        }
        !is_over_limit
    }

    pub(super) fn queued(&self, lane: Lane) -> usize {
        match lane {
            Lane::Binds => self.binds.len(),
            Lane::Conditions => self.conditions.len(),
            Lane::CountUpdates => self.count_updates.len(),
            Lane::Events => self.events.len(),
        }
    }

    /// Count-only updates are not waited for: a successor makes its own.
    pub(super) fn is_idle(&self) -> bool {
        [Lane::Binds, Lane::Conditions, Lane::Events]
            .into_iter()
            .all(|lane| self.queued(lane) + self.in_flight[lane as usize] == 0)
    }

    pub(super) fn has_work(&self) -> bool {
        Lane::ALL.into_iter().any(|lane| self.is_open(lane))
    }

    /// The next write. The caller must [`finish`](Self::finish) it.
    pub(super) fn take(&mut self) -> Option<Write<B, R, E>> {
        let share = match self.taken % ROUND {
            turn if turn == ROUND / 4 => Some(Lane::CountUpdates),
            turn if turn == ROUND / 2 => Some(Lane::Conditions),
            turn if turn == ROUND - 1 => Some(Lane::Events),
            _ => None,
        };
        let lane = share.into_iter().chain(Lane::ALL).find(|lane| self.is_open(*lane))?;
        self.taken += 1;
        self.in_flight[lane as usize] += 1;
        match lane {
            Lane::Binds => self.binds.pop_front().map(Write::Bind),
            Lane::Events => self.events.pop_front().map(Write::Event),
            Lane::Conditions => self.conditions.pop().map(Write::Condition),
            Lane::CountUpdates => self.count_updates.pop().map(Write::CountUpdate),
        }
    }

    pub(super) fn finish(&mut self, lane: Lane) {
        self.in_flight[lane as usize] -= 1;
        // The next burst may meet another server, or another webhook.
        if self.binds.is_empty() && self.in_flight[Lane::Binds as usize] == 0 {
            self.window = Window::default();
        }
    }

    fn is_open(&self, lane: Lane) -> bool {
        let [binds, conditions, events, count_updates] = self.in_flight;
        let gives_way = binds > 0 && self.conditions.len() + self.events.len() <= SMALL_BACKLOG;
        let is_below_limit = match lane {
            Lane::Binds => true,
            Lane::Conditions | Lane::Events => {
                conditions + events < if gives_way { 1 } else { MAX_OTHERS_IN_FLIGHT }
            }
            Lane::CountUpdates => count_updates == 0,
        };
        self.queued(lane) > 0
            && is_below_limit
            && binds + conditions + events + count_updates < self.window.size()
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
            lanes.push_condition(uid(number), number);
            lanes.push_bind(number);
        }
        lanes
    }

    #[test]
    fn binds_go_first_and_no_lane_starves() {
        let (mut lanes, mut counts) = (busy(), [0; 4]);
        (1000..1010).for_each(|number| lanes.push_count_update(uid(number), number));
        for _ in 0..2 * ROUND {
            let lane = lanes.take().unwrap().lane();
            counts[lane as usize] += 1;
            lanes.finish(lane);
        }
        assert_eq!(counts, [2 * ROUND - 6, 2, 2, 2]);
    }

    #[test]
    fn slow_conditions_and_events_leave_workers_for_binds() {
        let mut lanes = busy();
        let mut binds = 0;
        while let Some(write) = lanes.take() {
            if write.lane() == Lane::Binds {
                binds += 1;
                lanes.finish(Lane::Binds);
            }
        }
        assert_eq!((binds, lanes.in_flight.iter().sum()), (1000, MAX_OTHERS_IN_FLIGHT));
    }

    #[test]
    fn no_more_are_in_flight_than_the_window_allows() {
        let mut lanes = busy();
        assert_eq!(std::iter::from_fn(|| lanes.take()).count(), lanes.window.size());
        lanes.finish(Lane::Binds);
        assert_eq!(std::iter::from_fn(|| lanes.take()).count(), 1);
    }

    #[test]
    fn a_pod_keeps_only_its_latest_condition_and_none_once_it_is_bound() {
        let mut lanes = TestLanes::new();
        lanes.push_condition(uid(1), 10);
        lanes.push_condition(uid(2), 20);
        lanes.push_condition(uid(2), 21);
        lanes.drop_condition(&uid(1));
        lanes.push_bind(1);
        assert!(matches!(
            [lanes.take(), lanes.take(), lanes.take()],
            [Some(Write::Bind(1)), Some(Write::Condition(21)), None]
        ));
    }

    #[test]
    fn events_stay_bounded_while_nothing_is_written() {
        let mut lanes = TestLanes::new();
        assert_eq!((0..MAX_EVENTS + 5).filter(|number| !lanes.push_event(*number)).count(), 5);
    }

    #[test]
    fn count_updates_go_last_and_one_at_a_time_unless_they_replace_a_condition() {
        let mut lanes = TestLanes::new();
        (1..=3).for_each(|number| lanes.push_count_update(uid(number), number));
        lanes.push_condition(uid(3), 30);
        lanes.push_count_update(uid(3), 31);
        assert!(matches!(
            [lanes.take(), lanes.take(), lanes.take()],
            [Some(Write::Condition(31)), Some(Write::CountUpdate(1)), None]
        ));
        lanes.finish(Lane::CountUpdates);
        assert!(matches!([lanes.take(), lanes.take()], [Some(Write::CountUpdate(2)), None]));
    }

    #[test]
    fn a_few_events_give_way_to_a_bind_but_do_not_wait_for_it() {
        let mut lanes = TestLanes::new();
        (0..4).for_each(|number| _ = lanes.push_event(number));
        lanes.push_bind(0);
        assert_eq!(std::iter::from_fn(|| lanes.take()).count(), 2);
        lanes.finish(Lane::Binds);
        assert_eq!(std::iter::from_fn(|| lanes.take()).count(), 3);
    }
}
