//! What has been sampled lately, and the report that it makes.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use lockstep_apis::{
    colocation::{Aggregate, CollectPolicy, Consumer, Report, Statistic},
    meta::Uid,
};

use super::{sampler::Sample, series::Series};

const SHORTEST_AVERAGE: Duration = Duration::from_secs(60);
const LONGEST_WINDOW: Duration = Duration::from_secs(86_400);
const MAX_WINDOWS: usize = 8;
/// Up to an hour, each second has its own.
const NODE_SLOTS: usize = 4000;
/// A workload needs only an average.
const WORKLOAD_SLOTS: usize = 20;
/// A single second says too little to stand for minutes.
const FIRST_REPORT_AFTER: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct History {
    policy: CollectPolicy,
    node: Series,
    system: Series,
    workloads: HashMap<Uid, Series>,
}

impl History {
    pub(super) fn record(&mut self, sample: &Sample, policy: &CollectPolicy, now: Instant) {
        if *policy != self.policy {
            if policy.memory != self.policy.memory {
                *self = Self::default();
            }
            self.policy = policy.clone();
        }
        let average = self.average_window();
        let longest = self.windows().into_iter().fold(average, Duration::max);
        self.node.record(sample.node, sample.span, now, (longest, NODE_SLOTS));
        self.system.record(sample.system, sample.span, now, (longest, NODE_SLOTS));
        let mut before =
            std::mem::replace(&mut self.workloads, HashMap::with_capacity(sample.workloads.len()));
        for (workload, load) in &sample.workloads {
            let mut series = before.remove(&workload.id).unwrap_or_default();
            series.record(*load, sample.span, now, (average, WORKLOAD_SLOTS));
            self.workloads.insert(workload.id.clone(), series);
        }
    }

    pub(super) fn is_ready(&self, now: Instant) -> bool {
        self.node.coverage(SHORTEST_AVERAGE, now) >= FIRST_REPORT_AFTER
    }

    /// For the workloads of the sample that was recorded last.
    pub(super) fn report(&self, sample: &Sample, now: Instant) -> Report {
        let average = |series: &Series| series.statistic(Statistic::Average, self.average_window(), now);
        let mut report = Report {
            node: average(&self.node).into(),
            system: average(&self.system).into(),
            node_aggregates: self.aggregates(&self.node, now),
            system_aggregates: self.aggregates(&self.system, now),
            ..Report::default()
        };
        for (workload, _) in &sample.workloads {
            let load = self.workloads.get(&workload.id).map(average).unwrap_or_default();
            let list =
                if workload.key.namespace.is_empty() { &mut report.applications } else { &mut report.pods };
            list.push(Consumer::new(workload.key.clone(), workload.tier, workload.qos, load));
        }
        report.pods.sort_by(|a, b| a.key.cmp(&b.key));
        report
    }

    /// A window is left out until half of it is known.
    fn aggregates(&self, series: &Series, now: Instant) -> Vec<Aggregate> {
        let known = self.windows().into_iter().filter(|window| 2 * series.coverage(*window, now) >= *window);
        let of_window = |duration| {
            Statistic::ALL.iter().map(move |&statistic| Aggregate {
                duration,
                statistic,
                usage: series.statistic(statistic, duration, now).into(),
            })
        };
        known.flat_map(of_window).collect()
    }

    fn average_window(&self) -> Duration {
        self.policy.aggregate_duration.clamp(SHORTEST_AVERAGE, LONGEST_WINDOW)
    }

    fn windows(&self) -> Vec<Duration> {
        let usable =
            self.policy.durations.iter().filter(|window| !window.is_zero() && **window <= LONGEST_WINDOW);
        let mut windows: Vec<_> = usable.take(MAX_WINDOWS).copied().collect();
        windows.sort();
        windows.dedup();
        windows
    }
}

#[cfg(test)]
mod tests {
    use lockstep_apis::colocation::Load;

    use super::*;

    #[test]
    fn an_aggregate_appears_once_half_of_its_window_is_known() {
        let (mut history, start, span) = (History::default(), Instant::now(), Duration::from_secs(1));
        let mut windows_after = |seconds: std::ops::RangeInclusive<u32>| {
            let sample = Sample {
                span,
                node: Load { cpu: 900, memory: 1 },
                system: Load::default(),
                workloads: Vec::new(),
            };
            seconds
                .clone()
                .for_each(|second| history.record(&sample, &CollectPolicy::default(), start + second * span));
            let report = history.report(&sample, start + *seconds.end() * span);
            assert_eq!(report.node.load, sample.node);
            report.node_aggregates.len() / Statistic::ALL.len()
        };
        assert_eq!(
            [1..=149, 150..=150, 151..=300, 301..=899, 900..=900].map(&mut windows_after),
            [0, 1, 2, 2, 3]
        );
    }
}
