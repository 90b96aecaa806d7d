//! The queues' gauges: ours for every dialect, and Koordinator's and Volcano's for their own.
//!
//! There are many, so the core's thread only hands over the figures, and a scrape turns them into series.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use lockstep_apis::{
    explain::{QueueAmounts, QueueState},
    queue::Dialect,
    resources::{CPU, MEMORY},
};
use prometheus::{
    GaugeVec, Opts, Result,
    core::{Collector, Desc},
    proto::MetricFamily,
};

use crate::quotas::parent_name;

const KOORDINATOR_LABELS: [&str; 6] = ["name", "resource", "tree", "is_parent", "parent", "field"];
const VOLCANO_FIGURES: [&str; 4] = ["allocated", "request", "deserved", "capacity"];

#[derive(Clone)]
pub(super) struct QueueGauges(Arc<Gauges>);

struct Gauges {
    queues: Mutex<Vec<QueueState>>,
    by_name: BTreeMap<String, GaugeVec>,
}

impl QueueGauges {
    pub(super) fn new() -> Result<Self> {
        let mut by_name = BTreeMap::new();
        let mut declare = |name: &str, help: &str, labels: &[&str]| {
            GaugeVec::new(Opts::new(name, help), labels).map(|gauges| by_name.insert(name.to_owned(), gauges))
        };
        declare(
            "lockstep_scheduler_queue_resources",
            "A queue's figures, in cores, bytes and whole units.",
            &["queue", "dialect", "resource", "figure"],
        )?;
        declare(
            "lockstep_scheduler_queue_waiting_jobs",
            "A queue's jobs that wait and could run.",
            &["queue", "dialect"],
        )?;
        declare(
            "lockstep_scheduler_queue_below_minimum",
            "1 if a queue has less than its minimum of something that its jobs wait for.",
            &["queue", "dialect"],
        )?;
        declare("scheduler_elastic_quota_status", "An ElasticQuota's figures.", &KOORDINATOR_LABELS)?;
        declare(
            "scheduler_elastic_quota_spec",
            "An ElasticQuota's limits and weights.",
            &KOORDINATOR_LABELS,
        )?;
        for figure in VOLCANO_FIGURES {
            let help = format!("A Volcano queue's figure \"{figure}\".");
            declare(&format!("volcano_queue_{figure}_milli_cpu"), &help, &["queue_name"])?;
            declare(&format!("volcano_queue_{figure}_memory_bytes"), &help, &["queue_name"])?;
            declare(&format!("volcano_queue_{figure}_scalar_resources"), &help, &["queue_name", "resource"])?;
        }
        declare("volcano_queue_share", "The largest part of a share that a queue uses.", &["queue_name"])?;
        declare("volcano_queue_weight", "A queue's weight.", &["queue_name"])?;
        declare("volcano_queue_overused", "1 if a queue uses more than its share.", &["queue_name"])?;
        Ok(Self(Arc::new(Gauges { queues: Mutex::default(), by_name })))
    }

    pub(super) fn show(&self, queues: Vec<QueueState>) {
        *self.0.queues.lock().unwrap_or_else(PoisonError::into_inner) = queues;
    }
}

impl Gauges {
    fn set(&self, name: &str, labels: &[&str], value: f64) {
        self.by_name[name].with_label_values(labels).set(value);
    }

    fn set_ours(&self, queue: &QueueState) {
        let dialect = queue.dialect.map(|dialect| dialect.to_string()).unwrap_or_default();
        self.set(
            "lockstep_scheduler_queue_waiting_jobs",
            &[&queue.name, &dialect],
            queue.waiting_jobs as f64,
        );
        self.set(
            "lockstep_scheduler_queue_below_minimum",
            &[&queue.name, &dialect],
            queue.is_below_minimum().into(),
        );
        for (resource, own) in &queue.resources {
            let unit = if resource == CPU { 1000.0 } else { 1.0 };
            let figures = [
                ("share", own.share),
                ("used", own.used),
                ("borrowed", own.borrowed),
                ("waiting", own.waiting),
            ];
            let limits = [own.min.map(|min| ("min", min)), own.max.map(|max| ("max", max))];
            for (figure, amount) in figures.into_iter().chain(limits.into_iter().flatten()) {
                self.set(
                    "lockstep_scheduler_queue_resources",
                    &[&queue.name, &dialect, resource, figure],
                    amount as f64 / unit,
                );
            }
        }
    }

    fn set_koordinators(&self, queue: &QueueState) {
        let is_parent = queue.is_parent.to_string();
        for (resource, own) in queue.resources.iter().filter(|(_, own)| own.is_limited()) {
            let set = |name, field, amount: i64| {
                self.set(
                    name,
                    &[&queue.name, resource, "", &is_parent, parent_name(queue), field],
                    amount as f64,
                );
            };
            for (field, amount) in [
                ("used", own.used),
                ("runtime", own.share),
                ("request", own.request()),
                ("child-request", own.asked),
            ] {
                set("scheduler_elastic_quota_status", field, amount);
            }
            // Koordinator moved these from one gauge to the other after 1.6.
            for (field, amount) in [("min", own.min), ("max", own.max), ("sharedWeight", Some(own.weight))] {
                let Some(amount) = amount else { continue };
                set("scheduler_elastic_quota_spec", field, amount);
                set("scheduler_elastic_quota_status", field, amount);
            }
        }
    }

    fn set_volcanos(&self, queue: &QueueState) {
        for (resource, own) in &queue.resources {
            let amounts = [Some(own.used), Some(own.asked), Some(own.share), own.max];
            for (figure, amount) in VOLCANO_FIGURES.into_iter().zip(amounts) {
                let Some(amount) = amount.map(|amount| amount as f64) else { continue };
                match resource.as_str() {
                    CPU => self.set(&format!("volcano_queue_{figure}_milli_cpu"), &[&queue.name], amount),
                    MEMORY => {
                        self.set(&format!("volcano_queue_{figure}_memory_bytes"), &[&queue.name], amount)
                    }
                    // Volcano counts other resources in thousandths, but for pods.
                    other => {
                        let amount = if other == "pods" { amount } else { amount * 1000.0 };
                        self.set(
                            &format!("volcano_queue_{figure}_scalar_resources"),
                            &[&queue.name, other],
                            amount,
                        );
                    }
                }
            }
        }
        let all = || queue.resources.values();
        let load = |own: &QueueAmounts| {
            if own.share > 0 { own.used as f64 / own.share as f64 } else { f64::from(own.used > 0) }
        };
        self.set("volcano_queue_share", &[&queue.name], all().map(load).fold(0.0, f64::max));
        self.set("volcano_queue_weight", &[&queue.name], all().next().map_or(1.0, |own| own.weight as f64));
        self.set("volcano_queue_overused", &[&queue.name], all().any(|own| own.used > own.share).into());
    }
}

impl Collector for QueueGauges {
    fn desc(&self) -> Vec<&Desc> {
        self.0.by_name.values().flat_map(Collector::desc).collect()
    }

    fn collect(&self) -> Vec<MetricFamily> {
        // The lock also keeps two scrapes apart.
        let queues = self.0.queues.lock().unwrap_or_else(PoisonError::into_inner);
        for queue in queues.iter() {
            self.0.set_ours(queue);
            match queue.dialect {
                Some(Dialect::Koordinator) => self.0.set_koordinators(queue),
                Some(Dialect::Volcano) => self.0.set_volcanos(queue),
                Some(Dialect::SchedulerPlugins) | None => {}
            }
        }
        let families = self.0.by_name.values().flat_map(Collector::collect).collect();
        self.0.by_name.values().for_each(GaugeVec::reset);
        families
    }
}
