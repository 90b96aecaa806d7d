//! Reads a `KubeSchedulerConfiguration` (v1, v1beta3 or v1beta2).
//!
//! Reading is strict: a field that none of the three versions has is an error that gives its full path.
//! A real field that Lockstep has no use for is accepted and listed in [`SchedulerConfig::warnings`].
//! An explicit `null` is the same as leaving a field out.

mod affinity;
mod connection;
mod coscheduling;
pub(crate) mod field;
mod fit;
mod load_aware;
mod placement;
mod plugins;
mod profile;
#[cfg(test)]
mod tests;

use serde::{Serialize, Serializer};
use serde_json::json;

pub use self::connection::{ClientConnection, LeaderElection};
pub use self::coscheduling::CoschedulingArgs;
use self::field::Field;
pub use self::fit::{NodeResourcesFitArgs, ResourceWeight, ScoringStrategy, ScoringStrategyType, ShapePoint};
pub use self::load_aware::LoadAwareArgs;
pub use self::placement::{
    BalancedAllocationArgs, InterPodAffinityArgs, PodTopologySpreadArgs, VolumeBindingArgs,
};
pub use self::profile::Profile;
use crate::document::{self, DocumentError};

const KIND: &str = "KubeSchedulerConfiguration";

/// The versions that are read, newest first.
const API_VERSIONS: [&str; 3] = [
    "kubescheduler.config.k8s.io/v1",
    "kubescheduler.config.k8s.io/v1beta3",
    "kubescheduler.config.k8s.io/v1beta2",
];

const FIELDS: &[&str] = &[
    "apiVersion",
    "kind",
    "leaderElection",
    "clientConnection",
    "profiles",
    "extenders",
    "parallelism",
    "percentageOfNodesToScore",
    "podInitialBackoffSeconds",
    "podMaxBackoffSeconds",
    "delayCacheUntilActive",
    "enableProfiling",
    "enableContentionProfiling",
    "healthzBindAddress",
    "metricsBindAddress",
];

/// Why a configuration was refused. The message is one line, and does not name the file.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum ConfigError {
    /// The bytes are not YAML or JSON.
    #[error(transparent)]
    Document(#[from] DocumentError),
    /// The file is empty, or holds several documents.
    #[error("expected one {KIND} document, found {0}")]
    DocumentCount(usize),
    /// A field is unknown, missing, or has an illegal value.
    #[error("{path}: {problem}")]
    Field {
        /// Where it is, such as `profiles[0].pluginConfig[1].args.defaultTimeout`.
        path: String,
        /// What was found and what is allowed.
        problem: String,
    },
}

/// The scheduler's settings, validated and with defaults filled in.
///
/// It serialises as the v1 `KubeSchedulerConfiguration` that is in effect.
#[derive(Debug, Clone, PartialEq)]
pub struct SchedulerConfig {
    /// How replicas choose the one that schedules.
    pub leader_election: LeaderElection,
    /// How to reach the API server.
    pub client_connection: ClientConnection,
    /// At least one profile, each under a name of its own.
    pub profiles: Vec<Profile>,
    /// One line for each setting that was accepted but has no effect.
    pub warnings: Vec<String>,
}

impl Default for SchedulerConfig {
    fn default() -> Self {
        Self {
            leader_election: LeaderElection::default(),
            client_connection: ClientConnection::default(),
            profiles: vec![Profile::default()],
            warnings: Vec::new(),
        }
    }
}

impl SchedulerConfig {
    /// The size of the largest file that [`parse`](Self::parse) reads, so that callers can stop reading.
    pub const MAX_BYTES: usize = 1 << 20;

    /// Reads the contents of a file: YAML or JSON, in UTF-8 or UTF-16.
    ///
    /// # Errors
    ///
    /// Returns the first problem found.
    pub fn parse(bytes: &[u8]) -> Result<Self, ConfigError> {
        match document::decode(bytes, Self::MAX_BYTES)?.as_slice() {
            [document] => Self::read(&Field::root(document)),
            documents => Err(ConfigError::DocumentCount(documents.len())),
        }
    }

    fn read(root: &Field) -> Result<Self, ConfigError> {
        // The kind comes first: for the wrong sort of file it says more than an unknown field would.
        root.expect_object()?;
        root.get("kind").required_choice(&[KIND])?;
        root.get("apiVersion").required_choice(&API_VERSIONS)?;
        root.expect_fields(FIELDS)?;

        let extenders = root.get("extenders");
        if !extenders.items()?.is_empty() {
            return Err(extenders.error(
                "extenders are not supported, and pods would be placed without their checks; remove the list",
            ));
        }

        let mut warnings = Vec::new();
        check_unused(root, &mut warnings)?;
        Ok(Self {
            leader_election: LeaderElection::read(&root.get("leaderElection"), &mut warnings)?,
            client_connection: ClientConnection::read(&root.get("clientConnection"), &mut warnings)?,
            profiles: profile::read_all(&root.get("profiles"), &mut warnings)?,
            warnings,
        })
    }
}

/// Validates the top-level settings that only kube-scheduler acts on.
fn check_unused(root: &Field, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
    const WAKES_BY_EVENT: &str = "a waiting pod is tried again when the cluster changes";
    profile::check_node_sampling(root, warnings)?;
    for (name, why) in [
        ("parallelism", "one thread plans"),
        ("podInitialBackoffSeconds", WAKES_BY_EVENT),
        ("podMaxBackoffSeconds", WAKES_BY_EVENT),
    ] {
        let field = root.get(name);
        if field.integer(1..=u32::MAX)?.is_some() {
            warnings.push(field.no_effect(why));
        }
    }
    for (name, why) in [
        ("delayCacheUntilActive", "standby replicas always watch the cluster"),
        ("enableProfiling", "there is no profiling endpoint"),
        ("enableContentionProfiling", "there is no profiling endpoint"),
    ] {
        let field = root.get(name);
        if field.boolean()? == Some(true) {
            warnings.push(field.no_effect(why));
        }
    }
    for name in ["healthzBindAddress", "metricsBindAddress"] {
        let field = root.get(name);
        if field.text()?.is_some() {
            warnings.push(field.no_effect("use --address and --port"));
        }
    }
    Ok(())
}

impl Serialize for SchedulerConfig {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        json!({
            "apiVersion": API_VERSIONS[0],
            "kind": KIND,
            "leaderElection": self.leader_election.to_json(),
            "clientConnection": self.client_connection,
            "profiles": self.profiles.iter().map(Profile::to_json).collect::<Vec<_>>(),
        })
        .serialize(serializer)
    }
}
