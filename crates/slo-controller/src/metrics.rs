//! Prometheus metrics. No label carries a user's text: a field's path has only names that we know.

use std::collections::BTreeMap;

use lockstep_apis::colocation::{Load, Section};
use lockstep_daemon::metrics::register;
use prometheus::{Gauge, IntCounterVec, IntGaugeVec, Opts, Registry, Result};

use crate::plan::OfferState;

pub(crate) struct Metrics {
    invalid: IntGaugeVec,
    nodes: IntGaugeVec,
    cpu: Gauge,
    memory: Gauge,
    writes: IntCounterVec,
}

impl Metrics {
    pub(crate) fn new(registry: &Registry) -> Result<Self> {
        let options = |name: &str, help: &str| Opts::new(format!("lockstep_slo_{name}"), help);
        let gauges = |name, help, labels| register(registry, IntGaugeVec::new(options(name, help), labels));
        let gauge = |name, help| register(registry, Gauge::with_opts(options(name, help)));
        let metrics = Self {
            invalid: gauges(
                "config_invalid",
                "1 for a key of the ConfigMap that is malformed.",
                &["key", "field"],
            )?,
            nodes: gauges("nodes", "Nodes, by whether they offer batch resources or why not.", &["state"])?,
            cpu: gauge("batch_cpu_cores", "Batch CPU on all nodes.")?,
            memory: gauge("batch_memory_bytes", "Batch memory on all nodes.")?,
            writes: register(
                registry,
                IntCounterVec::new(options("writes_total", "Writes to the API server."), &["kind", "result"]),
            )?,
        };
        metrics.show_invalid(&BTreeMap::new());
        for state in OfferState::ALL {
            metrics.nodes.with_label_values(&[state.label()]);
        }
        for kind in ["node", "nodemetric", "nodeslo", "event"] {
            for result in ["success", "error"] {
                metrics.writes.with_label_values(&[kind, result]);
            }
        }
        Ok(metrics)
    }

    pub(crate) fn show_invalid(&self, fields: &BTreeMap<Section, String>) {
        self.invalid.reset();
        for section in Section::ALL {
            let field = fields.get(section);
            self.invalid
                .with_label_values(&[section.key(), field.map_or("none", String::as_str)])
                .set(field.is_some().into());
        }
    }

    /// Takes a node's old state and offer out of the totals, and puts the new ones in.
    pub(crate) fn move_node(&self, old: Option<(OfferState, Load)>, new: Option<(OfferState, Load)>) {
        if old == new {
            return;
        }
        for (part, sign) in [(old, -1), (new, 1)] {
            let Some((state, offer)) = part else { continue };
            self.nodes.with_label_values(&[state.label()]).add(sign);
            self.cpu.set((self.cpu.get() * 1000.0 + sign as f64 * offer.cpu as f64).round() / 1000.0);
            self.memory.add(sign as f64 * offer.memory as f64);
        }
    }

    pub(crate) fn wrote(&self, kind: &str, result: &str) {
        self.writes.with_label_values(&[kind, result]).inc();
    }
}
