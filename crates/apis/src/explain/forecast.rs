//! What the scheduler would do.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Explanation, Job};

/// What would become of some jobs.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Forecast {
    /// The instant that it is for.
    pub time: Timestamp,
    /// Whether they would all start.
    pub starts: bool,
    /// Each job, by name.
    pub jobs: Vec<JobForecast>,
    /// Remarks on the manifests, a sentence each.
    pub notes: Vec<String>,
}

/// What would become of one job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct JobForecast {
    /// The job.
    #[serde(flatten)]
    pub job: Job,
    /// Whether it would start.
    pub outcome: Outcome,
    /// How many pods of it were asked about.
    pub pods: usize,
    /// The pods that would get a node.
    pub placed: Vec<PodPlacement>,
    /// The pods that it would evict. A group's are under its first gang.
    pub victims: Vec<PodPlacement>,
    /// Why it would wait, in one sentence.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    /// Why it would wait, in full. Only the first few waiting jobs have this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub explanation: Option<Explanation>,
}

/// Whether a job would start.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Outcome {
    /// It would start at once.
    Starts,
    /// It would start once its victims, or pods that are already being deleted, have exited.
    StartsAfterExits,
    /// It would not start.
    #[default]
    Waits,
    /// An outcome of a later Lockstep.
    #[serde(other)]
    Unknown,
}

/// A pod on a node.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodPlacement {
    /// The pod's namespace. It is empty, as is the name, for a pod that is [hidden](super::Hide).
    pub namespace: String,
    /// Its name.
    pub name: String,
    /// The node.
    pub node: String,
}
