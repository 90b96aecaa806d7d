//! The metrics of the colocation loop.

use lockstep_apis::colocation::Load;
use lockstep_daemon::metrics::register;
use prometheus::{GaugeVec, IntCounterVec, Opts, Registry, Result};

pub(crate) struct ColocationMetrics {
    cpu: GaugeVec,
    memory: GaugeVec,
    allowance: GaugeVec,
    reports: IntCounterVec,
    evictions: IntCounterVec,
}

impl ColocationMetrics {
    pub(super) fn new(registry: &Registry, opts: impl Fn(&str, &str) -> Opts) -> Result<Self> {
        let gauges = |name, help, label| register(registry, GaugeVec::new(opts(name, help), &[label]));
        let counters = |name, help| -> Result<_> {
            let counters = register(registry, IntCounterVec::new(opts(name, help), &["result"]))?;
            _ = [true, false].map(|succeeded| counters.with_label_values(&[result(succeeded)]));
            Ok(counters)
        };
        Ok(Self {
            cpu: gauges("usage_cpu_cores", "Cores in use in the last sample.", "by")?,
            memory: gauges("usage_memory_bytes", "Memory in use in the last sample.", "by")?,
            allowance: gauges("be_suppress_cpu_cores", "Cores that best-effort pods are kept to.", "type")?,
            reports: counters("node_metric_reports_total", "Writes of the NodeMetric's status.")?,
            evictions: counters(
                "memory_evictions_total",
                "Evictions of best-effort pods for lack of memory.",
            )?,
        })
    }

    pub(crate) fn set_usage(&self, node: Load, system: Load) {
        for (by, load) in [("node", node), ("system", system)] {
            self.cpu.with_label_values(&[by]).set(load.cpu as f64 / 1000.0);
            self.memory.with_label_values(&[by]).set(load.memory as f64);
        }
    }

    /// The policy and its millicores. `None` removes the series.
    pub(crate) fn set_allowance(&self, allowance: Option<(&str, i64)>) {
        match allowance {
            Some((policy, millicores)) => {
                self.allowance.with_label_values(&[policy]).set(millicores as f64 / 1000.0)
            }
            None => self.allowance.reset(),
        }
    }

    pub(crate) fn reported(&self, succeeded: bool) {
        self.reports.with_label_values(&[result(succeeded)]).inc();
    }

    pub(crate) fn evicted(&self, succeeded: bool) {
        self.evictions.with_label_values(&[result(succeeded)]).inc();
    }
}

fn result(succeeded: bool) -> &'static str {
    if succeeded { "success" } else { "error" }
}
