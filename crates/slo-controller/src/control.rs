//! The one owner of state: it takes in updates, plans each node that they concern, and has the writes sent.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream::FuturesUnordered};
use jiff::Timestamp;
use lockstep_apis::{colocation::Load, meta::ObjectRef};
use lockstep_daemon::{backoff::Backoff, election::Leadership, http::Readiness};
use serde_json::Value;
use tokio::{sync::mpsc, time::MissedTickBehavior};

use crate::{
    cluster::{Cluster, Concern, Update},
    metrics::Metrics,
    plan::{Companion, Past, Standing, Write, plan},
    settings::{Complaint, Settings},
    writer::Writer,
};

/// Changes gather for this long, so that a burst of pods on a node costs one plan.
const TICK: Duration = Duration::from_millis(250);
const MAX_IN_FLIGHT: usize = 16;
const RETRIES: Backoff = Backoff::new(Duration::from_secs(1), Duration::from_secs(120));

pub(crate) struct Controller {
    cluster: Cluster,
    settings: Settings,
    /// What has been said about the ConfigMap as it is.
    said: Vec<Complaint>,
    /// For each name that a Node or one of its objects has.
    records: HashMap<Arc<str>, Record>,
    agenda: BTreeSet<(Timestamp, Arc<str>)>,
    metrics: Arc<Metrics>,
}

#[derive(Default)]
struct Record {
    past: Past,
    /// Its place on the agenda.
    due: Option<Timestamp>,
    /// While its writes are under way, changes wait.
    is_busy: bool,
    retry: Option<(Backoff, Timestamp)>,
    said: Vec<Complaint>,
    /// Its part in the metrics.
    shown: Option<(Standing, Load)>,
}

/// One object's events, and if it is a node, its writes.
struct Job {
    about: (&'static str, ObjectRef),
    complaints: Vec<Complaint>,
    writes: Vec<Write>,
    past: Past,
}

/// The node's name, what is now past, and the first failure.
type Done = Option<(Arc<str>, Past, Option<String>)>;

impl Controller {
    pub(crate) fn new(metrics: Arc<Metrics>) -> Self {
        let (cluster, settings) = Default::default();
        Self {
            cluster,
            settings,
            said: Vec::new(),
            records: HashMap::new(),
            agenda: BTreeSet::new(),
            metrics,
        }
    }

    /// A standby follows the watches too, and so knows the last good settings when its turn comes.
    pub(crate) async fn run(
        mut self,
        mut updates: mpsc::Receiver<Update>,
        writer: &Writer,
        leadership: &Leadership,
        readiness: Readiness,
    ) {
        let (mut jobs, mut ticks) = (FuturesUnordered::new(), tokio::time::interval(TICK));
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                Some(update) = updates.recv() => {
                    self.take(update, Timestamp::now());
                    if self.cluster.is_synced() && !readiness.is_ready() {
                        readiness.set(true);
                    }
                    continue;
                }
                Some(done) = jobs.next() => self.finish(done, Timestamp::now()),
                _ = ticks.tick() => {}
            }
            while self.cluster.is_synced()
                && leadership.is_valid()
                && jobs.len() < MAX_IN_FLIGHT
                && let Some(job) = self.next_job(Timestamp::now())
            {
                jobs.push(job.carry_out(writer));
            }
        }
    }

    fn take(&mut self, update: Update, now: Timestamp) {
        let names = match self.cluster.apply(update) {
            _ if !self.cluster.is_synced() => return,
            Concern::Nodes(names) => names,
            Concern::Everything => {
                self.settings.read(self.cluster.config_map());
                self.metrics.show_invalid(&self.settings.invalid);
                self.said.retain(|said| self.settings.complaints.contains(said));
                // What the API server refused may be gone from the settings.
                self.records.values_mut().for_each(|record| record.retry = None);
                self.cluster.names().cloned().collect()
            }
        };
        names.into_iter().for_each(|name| self.schedule(name, now));
    }

    /// Keeps an earlier time, but not one before a failed write may be repeated.
    fn schedule(&mut self, name: Arc<str>, time: Timestamp) {
        let record = self.records.entry(name.clone()).or_default();
        let time = record.due.map_or(time, |due| due.min(time));
        let time = record.retry.as_ref().map_or(time, |(_, earliest)| time.max(*earliest));
        record.due.replace(time).inspect(|old| _ = self.agenda.remove(&(*old, name.clone())));
        self.agenda.insert((time, name));
    }

    fn next_job(&mut self, now: Timestamp) -> Option<Job> {
        let complaints = news(&mut self.said, &self.settings.complaints);
        if let Some(config_map) = self.cluster.config_map().filter(|_| !complaints.is_empty()) {
            let about = ("ConfigMap", config_map.object.clone());
            return Some(Job { about, complaints, writes: Vec::new(), past: Past::default() });
        }
        while self.agenda.first().is_some_and(|(time, _)| *time <= now) {
            let (_, name) = self.agenda.pop_first()?;
            if let Some(job) = self.review(name, now) {
                return Some(job);
            }
        }
        None
    }

    fn review(&mut self, name: Arc<str>, now: Timestamp) -> Option<Job> {
        let record = self.records.get_mut(&name)?;
        record.due = None;
        if record.is_busy {
            self.schedule(name, now.checked_add(TICK).ok()?);
            return None;
        }
        let (plan, node) =
            (plan(&name, &self.cluster, &self.settings, &record.past, now), self.cluster.nodes.get(&name));
        let offered = node.and_then(|node| node.offer.whole()).unwrap_or_default();
        let shown = plan.standing.map(|standing| (standing, offered));
        self.metrics.move_node(std::mem::replace(&mut record.shown, shown), shown);

        let object = ObjectRef {
            namespace: "".into(),
            name: name.clone(),
            uid: node.map(|node| node.uid.clone()).unwrap_or_default(),
        };
        let complaints = news(&mut record.said, &plan.complaints);
        record.is_busy = !(complaints.is_empty() && plan.writes.is_empty());
        let job = record.is_busy.then(|| Job {
            about: ("Node", object),
            complaints,
            writes: plan.writes,
            past: record.past.clone(),
        });
        if job.is_none() {
            record.retry = None;
        }
        match plan.review_at {
            Some(time) => self.schedule(name, time),
            None if node.is_none() && job.is_none() => _ = self.records.remove(&name),
            None => {}
        }
        job
    }

    fn finish(&mut self, done: Done, now: Timestamp) {
        let Some((name, past, failure)) = done else { return };
        let Some(record) = self.records.get_mut(&name) else { return };
        (record.past, record.is_busy) = (past, false);
        let earlier = record.retry.take();
        if let Some(failure) = failure {
            if earlier.is_none() {
                tracing::warn!("{failure}; will keep trying");
            }
            let mut backoff = earlier.map_or(RETRIES, |(backoff, _)| backoff);
            let earliest = now.checked_add(backoff.next_delay()).unwrap_or(now);
            record.retry = Some((backoff, earliest));
            self.schedule(name, earliest);
        }
    }
}

/// The complaints that have not been made since they last ceased to hold. They now count as made.
fn news(said: &mut Vec<Complaint>, current: &[Complaint]) -> Vec<Complaint> {
    let news = current.iter().filter(|complaint| !said.contains(complaint)).cloned().collect();
    current.clone_into(said);
    news
}

impl Job {
    async fn carry_out(self, writer: &Writer) -> Done {
        let Self { about, complaints, writes, mut past } = self;
        let (name, mut failure) = (about.1.name.clone(), None);
        for write in writes {
            match (writer.write(&name, &write).await, write) {
                (Err(cause), _) => _ = failure.get_or_insert(cause),
                (Ok(Some(_)), Write::Offer(_)) => past.offered_at = Some(Timestamp::now()),
                (Ok(Some(stored)), Write::Patch(Companion::Slo, patch)) => {
                    let section = |patch: &Value| patch.as_object()?.keys().next().cloned();
                    past.futile_patches.retain(|earlier| section(earlier) != section(&patch));
                    past.futile_patches.extend(Some(patch).filter(|patch| is_lost(patch, &stored)));
                }
                _ => {}
            }
        }
        for complaint in complaints {
            writer.complain(about.clone(), complaint).await;
        }
        (about.0 == "Node").then_some((name, past, failure))
    }
}

/// Whether a spec lacks some value of a patch that was just applied to it.
fn is_lost(patch: &Value, stored: &Value) -> bool {
    match patch.as_object() {
        Some(fields) => fields.iter().any(|(key, value)| is_lost(value, &stored[key])),
        None => stored != patch,
    }
}
