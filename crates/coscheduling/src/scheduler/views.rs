//! Read-only views for the REST API.

use std::collections::BTreeMap;

use lockstep_apis::{
    gang::GangId,
    meta::ObjectRef,
    resources::{self, CPU, MEMORY},
    rest::{self, Empty},
};

use super::Scheduler;
use crate::{
    arena::Id,
    commit::Step,
    gang::{Gang, GangRef},
    hold::Owner,
    model::{ColumnId, Place, Pod},
    plugins::Profiles,
};

impl Scheduler {
    /// One gang, as the REST API shows it.
    pub fn gang(&self, id: &GangId) -> Option<rest::Gang> {
        self.gangs.find(id).map(|gang| self.gang_view(gang))
    }

    /// The gangs whose ids come after `after`, in order. A caller that must not stall the core can take a few at a time.
    pub fn gangs(&self, after: Option<&GangId>) -> impl Iterator<Item = (&GangId, rest::Gang)> {
        self.gangs.named_after(after).map(|(id, gang)| (id, self.gang_view(gang)))
    }

    /// Every hold, as the REST API shows it.
    pub fn holds(&self) -> Vec<rest::Hold> {
        let owners = self.holds.owners(|owner, _| !matches!(owner, Owner::Beyond(_)));
        owners.into_iter().filter_map(|owner| self.hold_view(owner)).collect()
    }

    /// One node, as the REST API shows it.
    pub fn node(&self, name: &str) -> Option<rest::NodeInfo> {
        let (cluster, columns) = (&self.model.cluster, &self.model.cluster.columns);
        let node = cluster.find(name).filter(|node| cluster.spec(*node).is_some())?;
        let allocatable = |column| columns.allocatable(column, node);
        let requested = |column| columns.requested(column, node);
        let in_use = || columns.ids().filter(|column| allocatable(*column) > 0 || requested(*column) > 0);
        let amount = |column: ColumnId, amount| (columns.name(column), amount);

        let mut info = rest::NodeInfo::default();
        info.node.metadata.name = name.to_owned();
        let mut pods: Vec<_> =
            self.model.pods.iter().map(|(_, pod)| pod).filter(|pod| pod.place.node() == Some(node)).collect();
        pods.sort_by_key(|pod| (&pod.object.namespace, &pod.object.name));
        info.pods = pods.into_iter().map(|pod| pod_info(&pod.object)).collect();
        for port in cluster.ports(node) {
            let entry = rest::ProtocolPort { protocol: port.protocol.to_string(), port: port.port };
            info.used_ports.entry(port.ip.to_string()).or_default().push(entry);
        }
        // As in kube-scheduler, `requested` does not count pod slots.
        let is_requested = |column: &ColumnId| requested(*column) > 0 && *column != columns.pods();
        info.requested =
            in_use().filter(is_requested).map(|column| amount(column, requested(column))).collect();
        info.non_zero_requested =
            [CPU, MEMORY].into_iter().zip([0, 1].map(|entry| cluster.scored(node, entry))).collect();
        info.allocatable = in_use().map(|column| amount(column, allocatable(column))).collect();
        info.remaining =
            in_use().map(|column| amount(column, allocatable(column) - requested(column))).collect();
        info.generation = cluster.changed_at()[node.index()];
        Some(info)
    }

    fn gang_view(&self, id: GangRef) -> rest::Gang {
        let gang = &self.gangs[id];
        let members =
            || gang.members.iter().map(|pod| &self.model.pods[*pod]).filter(|pod| !pod.place.has_ended());
        let names = |wanted: fn(&Pod) -> bool| {
            members().filter(|pod| wanted(pod)).map(|pod| (pod.object.to_string(), Empty {})).collect()
        };
        let defaults = &self.model.profiles[Profiles::first()].coscheduling;

        let mut view = rest::Gang::default();
        view.name = gang.name();
        view.create_time = members().map(|pod| pod.created).min().unwrap_or_default();
        view.gang_match_policy = defaults.default_match_policy;
        view.gang_group = gang.group.map_or_else(|| vec![gang.name()], |group| self.gangs.group_names(group));
        view.children = names(|_| true);
        view.pending_children = names(|pod| pod.place == Place::Unplaced);
        view.waiting_for_bind_children = names(|pod| matches!(pod.place, Place::Binding(_)));
        view.bound_children = names(|pod| matches!(pod.place, Place::Bound(_)));
        view.once_resource_satisfied = gang.satisfied;
        if let Some(settings) = gang.settings() {
            view.has_gang_init = true;
            view.wait_time = settings.waiting_time.as_nanos().try_into().unwrap_or(u64::MAX);
            view.create_time = settings.origin.0;
            view.mode = settings.spec.mode;
            view.gang_match_policy = settings.policy;
            view.min_required_number = settings.spec.min_members;
            view.total_children_num = settings.spec.total_members;
            view.gang_from =
                settings.pod_group.map_or(rest::GangFrom::PodAnnotation, |_| rest::GangFrom::PodGroup);
        }

        let info = &mut view.gang_group_info;
        info.initialized = view.has_gang_init;
        info.gang_group_id = view.gang_group.join(",");
        info.gang_group = view.gang_group.clone();
        info.once_resource_satisfied = gang.satisfied;
        let binding = gang.binding.iter().map(|pod| (self.model.pods[*pod].object.uid.to_string(), Empty {}));
        info.binding_member_pods = (!gang.binding.is_empty()).then(|| binding.collect());

        let waiting = gang.members.iter().filter(|pod| self.model.pods[**pod].is_waiting());
        let messages =
            waiting.filter_map(|pod| Some((&self.model.pods[*pod].object.name, self.message_on(*pod)?)));
        view.lockstep.reason = messages.min().map(|(_, message)| message.to_string());
        view.lockstep.phase = self.phase(gang);
        view.lockstep.hold = self.hold_of(id);
        view
    }

    pub(super) fn phase(&self, gang: &Gang) -> rest::Phase {
        let stall = gang.group.and_then(|group| self.stalls.groups.get(&group));
        let mut steps = gang.binding.iter().map(|pod| self.commits[*pod].step);
        match stall {
            Some(stall) if stall.is_declared => rest::Phase::Stalled,
            None if gang.satisfied => rest::Phase::Started,
            _ if steps.any(|step| step != Step::Preparing) => rest::Phase::Binding,
            _ if !gang.binding.is_empty() => rest::Phase::Preparing,
            Some(_) => rest::Phase::Interrupted,
            None => rest::Phase::Waiting,
        }
    }

    pub(super) fn owner_name(&self, owner: Owner) -> String {
        match owner {
            Owner::Started(gang) => format!("gang {}", self.gangs[gang].name()),
            Owner::Members(group) | Owner::Beyond(group) => self.subject(group).to_string(),
        }
    }

    /// Its group's hold, or else its own.
    pub(super) fn hold_of(&self, gang: GangRef) -> Option<rest::Hold> {
        let mut owners = self.gangs[gang].group.map(Owner::Members).into_iter().chain([Owner::Started(gang)]);
        owners.find_map(|owner| self.hold_view(owner))
    }

    fn hold_view(&self, owner: Owner) -> Option<rest::Hold> {
        let (hold, cluster, mut view) = (self.holds.get(owner)?, &self.model.cluster, rest::Hold::default());
        let beyond = match owner {
            Owner::Started(_) => None,
            Owner::Members(group) | Owner::Beyond(group) => self.holds.get(Owner::Beyond(group)),
        };
        view.owner = self.owner_name(owner);
        (view.purpose, view.deadline) = (hold.wish.purpose, hold.wish.deadline);
        let mut sums: BTreeMap<_, BTreeMap<_, i64>> = BTreeMap::new();
        for (node, claim) in hold.claims.iter().chain(beyond.iter().flat_map(|beyond| &beyond.claims)) {
            let sums = sums.entry(cluster.name(*node)).or_default();
            claim.amounts.iter().for_each(|(column, amount)| {
                *sums.entry(cluster.columns.name(*column)).or_default() += amount
            });
        }
        let quantity =
            |(name, amount): (&str, i64)| (name.to_owned(), resources::display(name, amount).to_string());
        view.nodes = sums
            .into_iter()
            .map(|(node, sums)| (node.to_string(), sums.into_iter().map(quantity).collect()))
            .collect();
        Some(view)
    }
}

fn pod_info(object: &ObjectRef) -> rest::PodInfo {
    let mut info = rest::PodInfo::default();
    info.pod.metadata.name = object.name.to_string();
    info.pod.metadata.namespace = object.namespace.to_string();
    info.pod.metadata.uid = object.uid.to_string();
    info
}
