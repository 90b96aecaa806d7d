//! A profile: the scheduler name that pods ask for, and the plugins that then apply.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::field::Field;
use super::plugins::Plugins;
use super::{
    API_VERSIONS, BalancedAllocationArgs, ConfigError, CoschedulingArgs, InterPodAffinityArgs, LoadAwareArgs,
    NodeResourcesFitArgs, PodTopologySpreadArgs, VolumeBindingArgs, affinity,
};
use crate::selector::NodeAffinity;

const DEFAULT_NAME: &str = "koord-scheduler";
const LOAD_AWARE: &str = "LoadAwareScheduling";

/// How the pods with one `spec.schedulerName` are scheduled.
#[derive(Debug, Clone, PartialEq)]
pub struct Profile {
    /// The `spec.schedulerName` that selects this profile.
    pub scheduler_name: String,
    /// The arguments of `Coscheduling`.
    pub coscheduling: CoschedulingArgs,
    /// The arguments of `NodeResourcesFit`.
    pub node_resources_fit: NodeResourcesFitArgs,
    /// Affinity that applies to every pod, beside its own: the argument of `NodeAffinity`.
    pub added_affinity: Option<NodeAffinity>,
    /// The arguments of `NodeResourcesBalancedAllocation`.
    pub balanced_allocation: BalancedAllocationArgs,
    /// The arguments of `InterPodAffinity`.
    pub inter_pod_affinity: InterPodAffinityArgs,
    /// The arguments of `PodTopologySpread`.
    pub pod_topology_spread: PodTopologySpreadArgs,
    /// The arguments of `VolumeBinding`.
    pub volume_binding: VolumeBindingArgs,
    load_aware: LoadAwareArgs,
    plugins: Plugins,
    /// The names under `pluginConfig`.
    configured: BTreeSet<String>,
}

impl Default for Profile {
    fn default() -> Self {
        Self {
            scheduler_name: DEFAULT_NAME.to_owned(),
            coscheduling: CoschedulingArgs::default(),
            node_resources_fit: NodeResourcesFitArgs::default(),
            added_affinity: None,
            balanced_allocation: BalancedAllocationArgs::default(),
            inter_pod_affinity: InterPodAffinityArgs::default(),
            pod_topology_spread: PodTopologySpreadArgs::default(),
            volume_binding: VolumeBindingArgs::default(),
            load_aware: LoadAwareArgs::default(),
            plugins: Plugins::new(),
            configured: BTreeSet::new(),
        }
    }
}

impl Profile {
    /// Whether `plugin` is enabled as a filter, by default or by the file.
    pub fn filters(&self, plugin: &str) -> bool {
        self.plugins.filters(plugin)
    }

    /// The weight of `plugin`'s score, at least 1, or `None` if it does not score.
    pub fn score_weight(&self, plugin: &str) -> Option<u32> {
        self.plugins.score_weight(plugin)
    }

    /// The arguments of `LoadAwareScheduling`, if that filters or scores.
    pub fn load_aware(&self) -> Option<&LoadAwareArgs> {
        (self.filters(LOAD_AWARE) || self.score_weight(LOAD_AWARE).is_some()).then_some(&self.load_aware)
    }

    /// Whether a pod that is in no gang may evict pods of lower priority.
    pub fn preempts_for_plain_pods(&self) -> bool {
        self.coscheduling.enable_preemption || self.plugins.has_default_preemption()
    }

    /// Each plugin that the file enables or gives arguments to, once, in alphabetical order.
    pub fn named_plugins(&self) -> impl Iterator<Item = &str> {
        let configured = self.configured.iter().map(String::as_str);
        self.plugins.enabled().chain(configured).collect::<BTreeSet<_>>().into_iter()
    }

    fn read(entry: &Field, warnings: &mut Vec<String>) -> Result<Self, ConfigError> {
        entry.expect_fields(&["schedulerName", "plugins", "pluginConfig", "percentageOfNodesToScore"])?;
        check_node_sampling(entry, warnings)?;
        let mut profile = Self {
            scheduler_name: entry.get("schedulerName").text()?.unwrap_or(DEFAULT_NAME).to_owned(),
            plugins: Plugins::read(&entry.get("plugins"), warnings)?,
            ..Self::default()
        };
        for config in entry.get("pluginConfig").items()? {
            profile.read_plugin_config(&config, warnings)?;
        }
        Ok(profile)
    }

    fn read_plugin_config(&mut self, config: &Field, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
        config.expect_fields(&["name", "args"])?;
        let field = config.get("name");
        let name = field.required_text()?;
        if !self.configured.insert(name.to_owned()) {
            return Err(field.error(format!("{} already has arguments in this profile", field.found())));
        }
        let args = config.get("args");
        match name {
            "Coscheduling" => self.coscheduling = CoschedulingArgs::read(typed(&args, name)?, warnings)?,
            "NodeResourcesFit" => {
                self.node_resources_fit = NodeResourcesFitArgs::read(typed(&args, name)?, warnings)?;
            }
            "NodeAffinity" => self.added_affinity = affinity::read(typed(&args, name)?)?,
            "NodeResourcesBalancedAllocation" => {
                self.balanced_allocation = BalancedAllocationArgs::read(typed(&args, name)?)?
            }
            "InterPodAffinity" => self.inter_pod_affinity = InterPodAffinityArgs::read(typed(&args, name)?)?,
            "PodTopologySpread" => {
                self.pod_topology_spread = PodTopologySpreadArgs::read(typed(&args, name)?, warnings)?
            }
            "VolumeBinding" => self.volume_binding = VolumeBindingArgs::read(typed(&args, name)?, warnings)?,
            LOAD_AWARE => self.load_aware = LoadAwareArgs::read(typed(&args, name)?, warnings)?,
            _ => {}
        }
        Ok(())
    }

    pub(super) fn to_json(&self) -> Value {
        let affinity = self.added_affinity.as_ref().map_or(json!({}), |it| json!({"addedAffinity": it}));
        let configs = [
            ("Coscheduling", self.coscheduling.to_json()),
            ("NodeAffinity", affinity),
            ("NodeResourcesFit", self.node_resources_fit.to_json()),
            ("NodeResourcesBalancedAllocation", self.balanced_allocation.to_json()),
            ("InterPodAffinity", self.inter_pod_affinity.to_json()),
            ("PodTopologySpread", self.pod_topology_spread.to_json()),
            ("VolumeBinding", self.volume_binding.to_json()),
        ];
        let configs = configs.into_iter().chain(self.load_aware().map(|args| (LOAD_AWARE, args.to_json())));
        let configs = configs.map(|(name, mut args)| {
            args["apiVersion"] = API_VERSIONS[0].into();
            args["kind"] = format!("{name}Args").into();
            json!({"name": name, "args": args})
        });
        json!({"schedulerName": self.scheduler_name, "plugins": self.plugins.to_json(), "pluginConfig": configs.collect::<Value>()})
    }
}

/// Reads `profiles`. An empty list gives the default profile.
pub(super) fn read_all(list: &Field, warnings: &mut Vec<String>) -> Result<Vec<Profile>, ConfigError> {
    let mut profiles = Vec::new();
    let mut names = BTreeSet::new();
    for entry in list.items()? {
        let profile = Profile::read(&entry, warnings)?;
        if !names.insert(profile.scheduler_name.clone()) {
            let problem = format!("an earlier profile is also named {:?}", profile.scheduler_name);
            return Err(entry.get("schedulerName").error(problem));
        }
        profiles.push(profile);
    }
    if profiles.is_empty() {
        profiles.push(Profile::default());
    }
    Ok(profiles)
}

/// Validates `percentageOfNodesToScore`, which both the top level and a profile may have.
pub(super) fn check_node_sampling(parent: &Field, warnings: &mut Vec<String>) -> Result<(), ConfigError> {
    let field = parent.get("percentageOfNodesToScore");
    if field.integer(0..=100)?.is_some_and(|percentage| (1..100).contains(&percentage)) {
        warnings.push(field.no_effect("every node is scored"));
    }
    Ok(())
}

/// Checks that `args`, if it states its type, is meant for `plugin`.
fn typed<'f, 'a>(args: &'f Field<'a>, plugin: &str) -> Result<&'f Field<'a>, ConfigError> {
    args.get("kind").choice(&[&format!("{plugin}Args")])?;
    args.get("apiVersion").choice(&API_VERSIONS)?;
    Ok(args)
}
