//! A profile: the plugins, weights and gang defaults behind one scheduler name.

use std::{ops::Index, sync::Arc, time::Duration};

use lockstep_apis::{
    config::{self, CoschedulingArgs},
    pod::Needs,
};

use super::{
    BATCH, COSCHEDULING, LocalFilter, LocalScore, Plugin, REGISTRY, Rejection, StaticFilter, StaticScore,
    cross::{CrossFilter, CrossScore, Draft, Rules, Subject},
    node_unschedulable, volume_binding,
};
use crate::{
    arena::{Id, id},
    model::{Cluster, ColumnId, Columns, NodeChange, NodeId, NodeSpec, Shape},
};

id!(ProfileId);

#[derive(Clone)]
pub(crate) struct Profile {
    pub name: Arc<str>,
    pub coscheduling: CoschedulingArgs,
    pub preempts_for_plain_pods: bool,
    /// How long to wait for claims to get volumes. `None` if claims are disregarded.
    pub volume_timeout: Option<Duration>,
    /// The changes that can make a node accept a pod that it rejected.
    pub wakes_on: NodeChange,
    pub static_scores: Vec<(Arc<dyn StaticScore>, u64)>,
    static_filters: Vec<Arc<dyn StaticFilter>>,
    local_filters: Vec<Arc<dyn LocalFilter>>,
    local_scores: Vec<(Arc<dyn LocalScore>, u64)>,
    cross_filters: Vec<Arc<dyn CrossFilter>>,
    cross_scores: Vec<(Arc<dyn CrossScore>, u64)>,
}

impl Profile {
    fn new(config: &config::Profile, columns: &mut Columns) -> Self {
        let (mut static_filters, mut local_filters) = (Vec::new(), Vec::new());
        let (mut static_scores, mut local_scores) = (Vec::new(), Vec::new());
        let (mut cross_filters, mut cross_scores) = (Vec::new(), Vec::new());
        for (name, build) in REGISTRY {
            // Coscheduling is on whether or not the profile lists it.
            let weight = config.score_weight(name).or((name == COSCHEDULING).then_some(1)).map(u64::from);
            let filters = config.filters(name);
            match build(config, columns) {
                Plugin::Static(filter, score) => {
                    static_filters.extend(filter.filter(|_| filters));
                    static_scores.extend(score.zip(weight));
                }
                Plugin::Local(filter, score) => {
                    local_filters.extend(filter.filter(|_| filters));
                    local_scores.extend(score.zip(weight));
                }
                Plugin::Cross(filter, score) => {
                    cross_filters.extend(filter.filter(|_| filters));
                    cross_scores.extend(score.zip(weight));
                }
            }
        }
        let wakes_on = (static_filters.iter().map(|filter| filter.wakes_on()))
            .chain(local_filters.iter().map(|filter| filter.wakes_on()))
            .fold(NodeChange::ADDED | NodeChange::CORDON, |all, one| all | one);
        Self {
            name: config.scheduler_name.as_str().into(),
            coscheduling: config.coscheduling.clone(),
            preempts_for_plain_pods: config.preempts_for_plain_pods(),
            volume_timeout: config
                .filters(volume_binding::NAME)
                .then_some(config.volume_binding.bind_timeout),
            wakes_on,
            static_scores,
            static_filters,
            local_filters,
            local_scores,
            cross_filters,
            cross_scores,
        }
    }

    /// Runs the static filters.
    pub(crate) fn admits<'a>(&self, needs: &Needs, node: &'a NodeSpec) -> Result<(), Rejection<'a>> {
        node_unschedulable::check_obstacle(node)?;
        self.static_filters.iter().try_for_each(|filter| filter.check(needs, node))
    }

    /// How many more pods of the shape an admitting node could take.
    pub(crate) fn slots(&self, shape: &Shape, cluster: &Cluster, node: NodeId) -> u32 {
        let mut slots = [u32::MAX];
        self.limit(shape, cluster, &[node], &mut slots);
        slots[0]
    }

    /// Lowers the slots of a [`BATCH`] of nodes to that.
    pub(crate) fn limit(&self, shape: &Shape, cluster: &Cluster, nodes: &[NodeId], slots: &mut [u32]) {
        self.local_filters.iter().for_each(|filter| filter.limit(shape, cluster, nodes, slots));
    }

    /// Whether an admitting node could run one more pod of the shape, however unwise that were.
    pub(crate) fn could_run(&self, shape: &Shape, cluster: &Cluster, node: NodeId) -> bool {
        let mut slots = [1];
        let binding = self.local_filters.iter().filter(|filter| !filter.is_advice());
        binding.for_each(|filter| filter.limit(shape, cluster, &[node], &mut slots));
        slots[0] > 0
    }

    /// The shape's requests, but for those that the profile ignores.
    pub(crate) fn amounts(&self, shape: &Shape, columns: &Columns) -> Vec<(ColumnId, i64)> {
        self.local_filters.iter().flat_map(|filter| filter.amounts(shape, columns)).collect()
    }

    pub(crate) fn local_rejections<'a>(
        &self,
        shape: &Shape,
        cluster: &'a Cluster,
        node: NodeId,
    ) -> Vec<Rejection<'a>> {
        let mut found = Vec::new();
        self.local_filters.iter().for_each(|filter| filter.rejections(shape, cluster, node, &mut found));
        found
    }

    /// What the cross-node plugins have to say about a kind of pod, for the length of one trial.
    pub(crate) fn rules(&self, subject: &Subject, draft: &mut Draft) -> Rules {
        let sieves = self.cross_filters.iter().filter_map(|plugin| plugin.sieve(subject, draft)).collect();
        let scales = self
            .cross_scores
            .iter()
            .filter_map(|(plugin, weight)| Some((plugin.scale(subject, draft)?, *weight)));
        Rules { sieves, scales: scales.collect() }
    }

    /// The weighted sum of the local scores, for each of a [`BATCH`] of nodes.
    pub(crate) fn local_scores(&self, shape: &Shape, cluster: &Cluster, nodes: &[NodeId]) -> [u64; BATCH] {
        let mut sums = [0; BATCH];
        for (plugin, weight) in &self.local_scores {
            let scores = &mut [0; BATCH][..nodes.len()];
            plugin.score(shape, cluster, nodes, scores);
            sums.iter_mut().zip(scores).for_each(|(sum, score)| *sum += u64::from(*score) * weight);
        }
        sums
    }
}

#[derive(Clone)]
pub(crate) struct Profiles(Vec<Profile>);

impl Profiles {
    pub(crate) fn new(config: &config::SchedulerConfig, columns: &mut Columns) -> Self {
        let default = config::SchedulerConfig::default();
        let profiles = if config.profiles.is_empty() { &default.profiles } else { &config.profiles };
        Self(profiles.iter().map(|profile| Profile::new(profile, columns)).collect())
    }

    pub(crate) fn find(&self, scheduler_name: &str) -> Option<ProfileId> {
        self.0.iter().position(|profile| &*profile.name == scheduler_name).map(ProfileId::new)
    }

    pub(crate) fn names(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|profile| &*profile.name)
    }

    pub(crate) fn any_follows_the_network(&self) -> bool {
        self.0.iter().any(|profile| profile.coscheduling.aware_network_topology)
    }

    /// Stands in where a pod or gang has no profile of ours.
    pub(crate) fn first() -> ProfileId {
        ProfileId::new(0)
    }
}

impl Index<ProfileId> for Profiles {
    type Output = Profile;

    fn index(&self, id: ProfileId) -> &Profile {
        &self.0[id.index()]
    }
}
