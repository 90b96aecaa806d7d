//! The metrics. Those that upstream has keep its names, labels and buckets.

use std::time::Duration;

use lockstep_apis::{koordlet::CpuSet, meta::ObjectRef};
use lockstep_daemon::metrics::register;
use prometheus::{
    HistogramOpts, HistogramVec, IntCounter, IntCounterVec, IntGauge, IntGaugeVec, Opts, Registry, Result,
    exponential_buckets,
};

use super::colocation::ColocationMetrics;

pub(crate) struct Metrics {
    pub colocation: ColocationMetrics,
    hook_duration: Durations,
    reconcile_duration: Durations,
    write_duration: Durations,
    hook_failures: IntCounterVec,
    hook_skips: IntCounterVec,
    dropped_events: IntCounter,
    nri_connected: IntGauge,
    nri_connections: IntCounter,
    sweeps: IntCounter,
    /// The shared pool, then the best-effort one.
    pools: [PoolMetrics; 2],
    oom_score_adj: IntGaugeVec,
}

/// Upstream's histograms count seconds under names that say milliseconds, which promtool refuses.
struct Durations {
    seconds: HistogramVec,
    upstream: HistogramVec,
}

impl Durations {
    fn new(registry: &Registry, stem: Opts, labels: &[&str]) -> Result<Self> {
        let histogram = |unit, buckets| {
            let common_opts = Opts { name: format!("{}_{unit}", stem.name), ..stem.clone() };
            HistogramVec::new(HistogramOpts { common_opts, buckets }, labels)
        };
        Ok(Self {
            seconds: register(registry, histogram("seconds", exponential_buckets(0.0001, 4.0, 8)?))?,
            upstream: histogram("milliseconds", exponential_buckets(0.01, 4.0, 8)?)?,
        })
    }

    fn observe(&self, labels: &[&str], time: Duration) {
        for histogram in [&self.seconds, &self.upstream] {
            histogram.with_label_values(labels).observe(time.as_secs_f64());
        }
    }
}

struct PoolMetrics {
    /// A vector without labels, so that it is absent until the pool is known.
    cores: IntGaugeVec,
    cpus: IntGaugeVec,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry, node: &str) -> Result<Self> {
        let nodeless = |name: &str, help: &str| Opts::new(format!("koordlet_{name}"), help);
        let opts = |name: &str, help: &str| nodeless(name, help).const_label("node", node);
        let histogram = |stem, labels| Durations::new(registry, stem, labels);
        let counter = |name, help| register(registry, IntCounter::with_opts(opts(name, help)));
        let counters = |name, help, labels| register(registry, IntCounterVec::new(opts(name, help), labels));
        let gauges =
            |name: &str, help, labels| register(registry, IntGaugeVec::new(opts(name, help), labels));
        let pool = |name| -> Result<_> {
            Ok(PoolMetrics {
                cores: gauges(&format!("{name}_cpu_cores"), "CPUs in the pool.", &[])?,
                cpus: gauges(&format!("{name}_info"), "1 for each CPU in the pool.", &["cpu"])?,
            })
        };
        Ok(Self {
            colocation: ColocationMetrics::new(registry, opts)?,
            hook_duration: histogram(
                opts("runtime_hook_invoked_duration", "Seconds that a hook took for the runtime."),
                &["hook", "stage", "status"],
            )?,
            reconcile_duration: histogram(
                opts(
                    "runtime_hook_reconciler_invoked_duration",
                    "Seconds to check and repair a cgroup file.",
                ),
                &["level", "resource_type", "status"],
            )?,
            write_duration: histogram(
                nodeless("resource_update_duration", "Seconds to write a cgroup file."),
                &["type", "status"],
            )?,
            hook_failures: counters(
                "runtime_hook_failures_total",
                "Hooks that failed.",
                &["hook", "stage", "policy"],
            )?,
            hook_skips: counters(
                "runtime_hook_skips_total",
                "Answers to the runtime that left a value to the reconciler.",
                &["hook", "stage", "waiting_for"],
            )?,
            dropped_events: counter("events_dropped_total", "Events that did not reach the API server.")?,
            nri_connected: register(
                registry,
                IntGauge::with_opts(opts("nri_connected", "1 while the runtime consults the NRI plugin.")),
            )?,
            nri_connections: counter("nri_connections_total", "NRI connections that were synchronised.")?,
            sweeps: counter("reconciler_sweeps_total", "Completed checks of every cgroup.")?,
            pools: [pool("cpuset_share_pool")?, pool("cpuset_be_share_pool")?],
            oom_score_adj: gauges(
                "container_oom_score_adj",
                "The oom_score_adj that a container was given.",
                &["pod_name", "pod_namespace", "pod_uid", "container_name"],
            )?,
        })
    }

    pub(crate) fn register_upstream_names(&self, registry: &Registry) -> Result<()> {
        [&self.hook_duration, &self.reconcile_duration, &self.write_duration]
            .into_iter()
            .try_for_each(|durations| registry.register(Box::new(durations.upstream.clone())))
    }

    pub(crate) fn ran_hook(&self, hook: &str, stage: &str, succeeded: bool, time: Duration) {
        self.hook_duration.observe(&[hook, stage, status(succeeded)], time);
    }

    /// Asking for the counter makes it appear, so that its first increase shows.
    pub(crate) fn hook_failures(&self, hook: &str, stage: &str, policy: &str) -> IntCounter {
        self.hook_failures.with_label_values(&[hook, stage, policy])
    }

    pub(crate) fn skipped(&self, hook: &str, stage: &str, waiting_for: &str) {
        self.hook_skips.with_label_values(&[hook, stage, waiting_for]).inc();
    }

    pub(crate) fn reconciled(&self, level: &str, file: &str, succeeded: bool, time: Duration) {
        self.reconcile_duration.observe(&[level, file, status(succeeded)], time);
    }

    pub(crate) fn wrote(&self, file: &str, succeeded: bool, time: Duration) {
        let status = if succeeded { "success" } else { "failed" };
        self.write_duration.observe(&[file, status], time);
    }

    pub(super) fn dropped_event(&self) {
        self.dropped_events.inc();
    }

    pub(crate) fn set_nri_connected(&self, connected: bool) {
        self.nri_connections.inc_by(connected.into());
        self.nri_connected.set(connected.into());
    }

    pub(crate) fn swept(&self) {
        self.sweeps.inc();
    }

    pub(crate) fn set_pools(&self, shared: &CpuSet, best_effort: &CpuSet, per_cpu: bool) {
        for (metrics, pool) in self.pools.iter().zip([shared, best_effort]) {
            metrics.cores.with_label_values::<&str>(&[]).set(pool.len() as i64);
            metrics.cpus.reset();
            if per_cpu {
                for cpu in pool.iter() {
                    metrics.cpus.with_label_values(&[cpu.to_string()]).set(1);
                }
            }
        }
    }

    /// `None` removes the series.
    pub(crate) fn set_oom_score_adj(&self, pod: &ObjectRef, container: &str, score: Option<i16>) {
        let labels = [&*pod.name, &*pod.namespace, &*pod.uid, container];
        match score {
            Some(score) => self.oom_score_adj.with_label_values(&labels).set(score.into()),
            None => _ = self.oom_score_adj.remove_label_values(&labels),
        }
    }
}

fn status(succeeded: bool) -> &'static str {
    if succeeded { "succeeded" } else { "failed" }
}
