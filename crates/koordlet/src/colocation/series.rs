//! One thing's use over a window of time, in a bounded number of slots.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use lockstep_apis::colocation::{Load, Statistic};

#[derive(Default)]
pub(super) struct Series(VecDeque<Slot>);

/// The average over a stretch of time.
#[derive(Clone, Copy)]
struct Slot {
    end: Instant,
    seconds: f32,
    amounts: [f64; 2],
}

impl Series {
    /// Forgets what is older than `window`. Samples share a slot where the window would need more than `slots`.
    pub(super) fn record(
        &mut self,
        load: Load,
        span: Duration,
        now: Instant,
        (window, slots): (Duration, usize),
    ) {
        while self.0.front().is_some_and(|oldest| now - oldest.end >= window) {
            self.0.pop_front();
        }
        let new =
            Slot { end: now, seconds: span.as_secs_f32(), amounts: [load.cpu as f64, load.memory as f64] };
        match self.0.back_mut().filter(|last| last.seconds < window.as_secs_f32() / slots as f32) {
            Some(last) => {
                *last = Slot { end: now, seconds: last.seconds + new.seconds, amounts: mean([*last, new]) }
            }
            None => self.0.push_back(new),
        }
    }

    /// How much of the last `window` it knows.
    pub(super) fn coverage(&self, window: Duration, now: Instant) -> Duration {
        Duration::from_secs_f32(self.within(window, now).map(|slot| slot.seconds).sum::<f32>().max(0.0))
    }

    /// A percentile is the smallest slot that so many are not above. Both are 0 without any.
    pub(super) fn statistic(&self, statistic: Statistic, window: Duration, now: Instant) -> Load {
        let [cpu, memory] = match statistic.percentile() {
            None => mean(self.within(window, now)),
            Some(percent) => [0, 1].map(|index| {
                let mut amounts: Vec<_> = self.within(window, now).map(|slot| slot.amounts[index]).collect();
                let rank = (amounts.len() * usize::from(percent)).div_ceil(100).checked_sub(1);
                rank.map_or(0.0, |rank| *amounts.select_nth_unstable_by(rank, f64::total_cmp).1)
            }),
        };
        Load { cpu: cpu.round() as i64, memory: memory.round() as i64 }
    }

    fn within(&self, window: Duration, now: Instant) -> impl Iterator<Item = Slot> {
        self.0.iter().rev().take_while(move |slot| now - slot.end < window).copied()
    }
}

fn mean(slots: impl IntoIterator<Item = Slot>) -> [f64; 2] {
    let (mut sums, mut seconds) = ([0.0; 2], f64::MIN_POSITIVE);
    for slot in slots {
        seconds += f64::from(slot.seconds);
        sums = [0, 1].map(|index| sums[index] + slot.amounts[index] * f64::from(slot.seconds));
    }
    sums.map(|sum| sum / seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    /// Second by second: 1 millicore, then 2, and so on.
    fn rising(seconds: u32, keep: (Duration, usize)) -> (Series, Instant) {
        let (mut series, start) = (Series::default(), Instant::now());
        (1..=seconds)
            .for_each(|n| series.record(Load { cpu: n.into(), memory: 7 }, SECOND, start + n * SECOND, keep));
        (series, start + seconds * SECOND)
    }

    #[test]
    fn statistics_cover_only_their_window() {
        let (series, now) = rising(1000, (300 * SECOND, 3600));
        let all = |window| {
            Statistic::ALL.iter().map(|own| series.statistic(*own, window, now).cpu).collect::<Vec<_>>()
        };
        assert_eq!(all(100 * SECOND), [951, 950, 990, 995, 999]);
        assert_eq!(series.statistic(Statistic::P99, 100 * SECOND, now).memory, 7);
        assert_eq!(series.coverage(600 * SECOND, now), 300 * SECOND);
        assert_eq!(series.statistic(Statistic::P50, SECOND, now + 2 * SECOND), Load::default());
    }

    #[test]
    fn a_long_window_takes_no_more_slots_and_keeps_its_average() {
        let (series, now) = rising(100_000, (86_400 * SECOND, 20));
        assert!(series.0.len() <= 21, "{}", series.0.len());
        let average = series.statistic(Statistic::Average, 86_400 * SECOND, now).cpu;
        assert!((average - 56_800).abs() < 86_400 / 20, "{average}");
    }
}
