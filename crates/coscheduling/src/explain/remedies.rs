//! The smallest changes that would start a group. Each is made on a copy, where the group must then fit in its turn.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use lockstep_apis::{
    explain::{Change, Remedy},
    pod::Needs,
    taint::{Taint, Toleration},
    text::clip,
};

use crate::{
    base::{Id, NodeId},
    cluster::{HOSTNAME, NodeSpec},
    gangs::ReadyGroup,
    plan::Diagnosis,
    plugins::barring_taints,
    reason::counted,
    sandbox::{HasTime, OutOfTime, Sandbox},
    views::Overview,
};

/// How many kinds of node, and sets of taints, are tried.
const MAX_CANDIDATES: usize = 3;
const MAX_NODES: usize = 20_000;
const MAX_TAINTS: usize = 8;
/// Taints that say that a node is unwell, going away or not for work. Nobody should be told to tolerate them.
const TAINTS_OF_TROUBLE: [&str; 6] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "node-role.kubernetes.io/control-plane",
    "node-role.kubernetes.io/master",
    "ToBeDeletedByClusterAutoscaler",
    "karpenter.sh/disrupted",
];

pub(super) type Found = Result<Option<Remedy>, OutOfTime>;

/// The search for the remedies of one group that does not fit.
pub(super) struct Remedies<'a> {
    pub sandbox: &'a mut Sandbox,
    pub group: &'a ReadyGroup,
    pub diagnosis: &'a Diagnosis,
    pub has_time: HasTime<'a>,
}

impl Remedies<'_> {
    pub(super) fn starts_after(&self, change: impl FnOnce(&mut Sandbox)) -> Result<bool, OutOfTime> {
        let mut copy = self.sandbox.clone();
        change(&mut copy);
        Ok(copy.fits_in_its_turn(self.group.id, self.has_time)?.0)
    }

    pub(super) fn wider_topology(&mut self) -> Found {
        let Some(constraint) = &self.group.demand.topology else { return Ok(None) };
        for level in (0..constraint.level).rev() {
            let layer = if level > 0 { Some(constraint.layer(level)) } else { None };
            if self.starts_after(|copy| copy.widen_topology(self.group.id, layer))? {
                let narrow = constraint.layer(constraint.level);
                let text = match layer {
                    Some(wide) => format!("require one {wide} instead of one {narrow}"),
                    None => format!("drop the requirement of one {narrow}"),
                };
                let change = Change::WidenTopology { layer: layer.map(str::to_owned) };
                return Ok(Some(Remedy { text, change }));
            }
        }
        Ok(None)
    }

    pub(super) fn wider_selector(&mut self) -> Found {
        let needs = self
            .diagnosis
            .lacking
            .iter()
            .map(|(shape, _)| &self.sandbox.overview().cluster.shape(*shape).needs);
        let keys: BTreeSet<_> = needs.flat_map(|needs| needs.node_selector.keys()).collect();
        // A pod cannot do without its operating system or its kind of processor.
        let is_choice =
            |key: &&String| !(key.ends_with("kubernetes.io/os") || key.ends_with("kubernetes.io/arch"));
        for key in keys.into_iter().filter(is_choice).take(MAX_CANDIDATES) {
            if self.starts_after(|copy| {
                copy.edit_needs(&self.group.demand, |needs| _ = needs.node_selector.remove(key))
            })? {
                let text = format!("drop {key} from the pods' nodeSelector");
                return Ok(Some(Remedy { text, change: Change::DropSelector { key: key.clone() } }));
            }
        }
        Ok(None)
    }

    pub(super) fn toleration(&mut self) -> Found {
        for taints in self.sets_of_taints() {
            let tolerate = |needs: &mut Needs| needs.tolerations.extend(taints.iter().map(Toleration::of));
            if self.starts_after(|copy| copy.edit_needs(&self.group.demand, tolerate))? {
                let shown: Vec<_> = taints.iter().map(show_taint).collect();
                let text = format!(
                    "tolerate the taint{} {}",
                    if shown.len() == 1 { "" } else { "s" },
                    shown.join(", ")
                );
                return Ok(Some(Remedy { text, change: Change::Tolerate { taints } }));
            }
        }
        Ok(None)
    }

    /// The commonest sets that keep the group off a node that is large enough, the smallest first, and then all.
    fn sets_of_taints(&self) -> Vec<Vec<Taint>> {
        let Overview { cluster, planner, .. } = self.sandbox.overview();
        let mut sets: BTreeMap<BTreeSet<&Taint>, usize> = BTreeMap::new();
        for (shape, _) in &self.diagnosis.lacking {
            let amounts = planner.amounts(*shape, cluster);
            for (node, spec) in cluster.nodes().iter().filter(|(_, spec)| !spec.taints.is_empty()) {
                let taints: BTreeSet<_> = barring_taints(&cluster.shape(*shape).needs, spec).collect();
                let warns =
                    |taint: &&Taint| TAINTS_OF_TROUBLE.iter().any(|prefix| taint.key.starts_with(prefix));
                if !taints.is_empty()
                    && !taints.iter().any(warns)
                    && cluster.columns().capacity(&amounts, node) > 0
                {
                    *sets.entry(taints).or_default() += 1;
                }
            }
        }
        let all: BTreeSet<_> = sets.keys().flatten().copied().collect();
        let mut sets: Vec<_> = sets.into_iter().collect();
        sets.sort_by_key(|(_, nodes)| Reverse(*nodes));
        let mut sets: Vec<_> = sets.into_iter().take(MAX_CANDIDATES).map(|(set, _)| set).collect();
        sets.sort_by_key(BTreeSet::len);
        if !all.is_empty() && !sets.contains(&all) {
            sets.push(all);
        }
        sets.into_iter()
            .filter(|set| set.len() <= MAX_TAINTS)
            .map(|set| set.into_iter().cloned().collect())
            .collect()
    }

    pub(super) fn more_nodes(&mut self) -> Found {
        let first = self.sandbox.overview().queue.all_ready().filter(|other| other.rank <= self.group.rank);
        // Every new node that helps takes a pod, or a part of a `minResources`.
        let pods: usize = first.map(|group| group.demand.pod_count()).sum();
        let enough =
            |pods| if self.group.demand.min_resources.is_empty() { MAX_NODES.min(pods) } else { MAX_NODES };
        let (most, most_alone) = (enough(pods), enough(self.group.demand.pod_count()));

        for (like, guess) in self.templates() {
            let guess = (guess + self.wanted_ahead(like)).clamp(1, most);
            let starts = |count| self.starts_after(|copy| copy.add_nodes_like(like, count));
            let could_help = || {
                let mut copy = self.sandbox.clone();
                copy.add_nodes_like(like, most_alone);
                copy.fits(self.group)
            };
            let count = match starts(guess)? {
                true => Some(least_below(guess, starts)?),
                false if could_help() => least_above(guess, most, starts)?,
                false => None,
            };
            if let Some(count) = count {
                let like = self.sandbox.overview().cluster.nodes().name(like).to_string();
                let text = format!("add {} like {like}", counted(count, "node"));
                return Ok(Some(Remedy { text, change: Change::AddNodes { like, count } }));
            }
        }
        Ok(None)
    }

    /// A guess at how many new nodes the groups ahead would take.
    fn wanted_ahead(&self, like: NodeId) -> usize {
        let Overview { cluster, planner, queue, .. } = self.sandbox.overview();
        let Some(spec) = cluster.nodes().spec(like) else { return 0 };
        let ahead = queue.all_ready().filter(|other| other.rank < self.group.rank);
        let mut nodes = 0.0;
        for class in ahead.flat_map(|group| &group.demand.classes) {
            let shape = cluster.shape(class.shape);
            let capacity = cluster.columns().capacity(&planner.amounts(class.shape, cluster), like);
            if capacity > 0 && planner.framework(shape).admits(&shape.needs, spec).is_ok() {
                nodes += class.pods.len() as f64 / capacity as f64;
            }
        }
        nodes as usize
    }

    /// Nodes of different kinds to add more of, the likeliest first, each with a guess at how many.
    fn templates(&mut self) -> Vec<(NodeId, usize)> {
        let mut lacking = self.diagnosis.lacking.clone();
        if lacking.is_empty() {
            lacking.push((self.group.demand.classes[0].shape, 1));
        }
        // For each node: the shapes that it could not take, and how many like it the others would need.
        let mut fitness = vec![(lacking.len(), 0); self.sandbox.overview().cluster.nodes().width()];
        for (shape, pods) in &lacking {
            let admitted = self.sandbox.admitted([*shape]);
            let Overview { cluster, planner, .. } = self.sandbox.overview();
            let amounts = planner.amounts(*shape, cluster);
            for node in admitted.ones() {
                let capacity = cluster.columns().capacity(&amounts, node);
                if capacity > 0 {
                    let (left_out, guess) = fitness[node];
                    fitness[node] = (left_out - 1, guess.max(u64::from(*pods).div_ceil(capacity) as usize));
                }
            }
        }
        let mut nodes: Vec<_> = self
            .sandbox
            .overview()
            .cluster
            .nodes()
            .iter()
            .filter(|(node, _)| fitness[node.index()].1 > 0)
            .collect();
        let mut templates = Vec::new();
        while templates.len() < MAX_CANDIDATES
            && let Some(&(best, spec)) = nodes.iter().min_by_key(|(node, spec)| {
                let (left_out, guess) = fitness[node.index()];
                (
                    left_out,
                    !self.diagnosis.roomiest.contains(&node.index()),
                    guess,
                    spec.name.len(),
                    &spec.name,
                )
            })
        {
            templates.push((best, fitness[best.index()].1));
            nodes.retain(|(_, other)| !are_alike(spec, other));
        }
        templates
    }
}

fn are_alike(one: &NodeSpec, other: &NodeSpec) -> bool {
    let differs = |(key, value): (&str, &str)| {
        key != HOSTNAME && value != &*one.name && other.labels.get(key) != Some(value)
    };
    one.allocatable == other.allocatable && !one.labels.iter().any(differs)
}

fn show_taint(taint: &Taint) -> String {
    let value = if taint.value.is_empty() { String::new() } else { format!("={}", clip(&taint.value, 64)) };
    format!("{}{value}:{:?}", taint.key, taint.effect)
}

/// The least count that works, given one that does not and one that does.
fn least(
    mut fails: usize,
    mut works: usize,
    test: impl Fn(usize) -> Result<bool, OutOfTime>,
) -> Result<usize, OutOfTime> {
    while fails + 1 < works {
        let next = fails.midpoint(works);
        if test(next)? {
            works = next;
        } else {
            fails = next;
        }
    }
    Ok(works)
}

/// The same from one good guess, in strides that grow.
fn least_below(
    mut works: usize,
    test: impl Fn(usize) -> Result<bool, OutOfTime>,
) -> Result<usize, OutOfTime> {
    let mut stride = 1;
    while works > stride && test(works - stride)? {
        works -= stride;
        stride *= 4;
    }
    least(works.saturating_sub(stride), works, test)
}

fn least_above(
    mut fails: usize,
    most: usize,
    test: impl Fn(usize) -> Result<bool, OutOfTime>,
) -> Result<Option<usize>, OutOfTime> {
    let mut stride = 1;
    while fails < most {
        let next = most.min(fails + stride);
        if test(next)? {
            return least(fails, next, test).map(Some);
        }
        fails = next;
        stride *= 4;
    }
    Ok(None)
}
