//! The jobs and their members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use lockstep_apis::{
    explain::{Description, Entry, Listing, Member, MemberState},
    resources::{self, is_gpu},
    rest::Phase,
};

use super::{InquiryError, Snapshot, Subject, why::held_by_gates};
use crate::{
    gang::{GangRef, Numbered},
    model::{Place, Pod, PodId},
    scheduler::Scheduler,
};

const MAX_ENTRIES: usize = 10_000;

impl Snapshot {
    /// All gangs and the other pods that wait, in one namespace or in all.
    pub fn list(&self, namespace: Option<&str>) -> Listing {
        self.list_where(|own| namespace.is_none_or(|namespace| namespace == own))
    }

    /// The namespaces in which there is something to list.
    pub fn namespaces(&self) -> BTreeSet<Arc<str>> {
        self.actual().listed_jobs().map(|(namespace, ..)| namespace.clone()).collect()
    }

    /// [`list`](Self::list) for the namespaces that `is_wanted` accepts.
    pub fn list_where(&self, is_wanted: impl Fn(&str) -> bool) -> Listing {
        let core = self.actual();
        let places: BTreeMap<_, _> = core.queue.in_order().into_iter().zip(0..).collect();
        let mut jobs = Vec::new();
        for (own, name, subject) in core.listed_jobs().filter(|(own, ..)| is_wanted(own)) {
            let group = core.group_of(subject).filter(|group| core.queue.get(*group).is_some());
            let place = group.and_then(|group| places.get(&group).copied());
            jobs.push((group.is_none(), place.is_none(), place, own, name, subject));
        }
        jobs.sort_unstable();
        let items =
            jobs.iter().take(MAX_ENTRIES).map(|(_, _, place, .., subject)| core.entry(*subject, *place));
        Listing { time: self.now, items: items.collect(), omitted: jobs.len().saturating_sub(MAX_ENTRIES) }
    }

    /// One job with its members. `name` is a gang's, or else a pod's.
    pub fn describe(&self, namespace: &str, name: &str) -> Result<Description, InquiryError> {
        let core = if self.has_moved(namespace, name)? { self.actual() } else { &self.core };
        let subject = core.find_subject(namespace, name)?;
        let place = core.queue.in_order().into_iter().position(|group| Some(group) == core.group_of(subject));
        let (entry, mut pods) = (core.entry(subject, place), core.pods_of(subject));
        pods.sort_by_key(|pod| Numbered(&core.model.pods[*pod].object.name));
        Ok(Description {
            time: self.now,
            settings: if let Subject::Gang(gang) = subject { core.settings_of(gang) } else { Vec::new() },
            members: pods.into_iter().map(|pod| core.member(pod, entry.reason.as_deref())).collect(),
            hold: core.gang_of(subject).and_then(|gang| core.hold_of(gang)),
            entry,
        })
    }
}

impl Scheduler {
    /// Each with its namespace and name.
    fn listed_jobs(&self) -> impl Iterator<Item = (&Arc<str>, &Arc<str>, Subject)> {
        let gangs =
            self.gangs.named_after(None).map(|(id, gang)| (&id.namespace, &id.name, Subject::Gang(gang)));
        let alone = self.model.pods.iter().filter(|(_, pod)| pod.is_alone_and_unbound() && pod.is_live());
        gangs.chain(alone.map(|(id, pod)| (&pod.object.namespace, &pod.object.name, Subject::Pod(id))))
    }

    /// `place` counts from 0.
    pub(super) fn entry(&self, subject: Subject, place: Option<usize>) -> Entry {
        let (ids, gang) = (self.pods_of(subject), self.gang_of(subject).map(|gang| &self.gangs[gang]));
        let all = || ids.iter().map(|id| &self.model.pods[*id]);
        let pods = || all().filter(|pod| !pod.place.has_ended());
        let unbound = || pods().filter(|pod| pod.wait.is_some() && !pod.terminating);
        let messages =
            ids.iter().filter_map(|id| Some((&self.model.pods[*id].object.name, self.message_on(*id)?)));
        let rank = self.group_of(subject).and_then(|group| self.queue.rank(group));
        let settings = gang.filter(|gang| gang.id.is_some()).map(|gang| gang.settings());
        let own_priority = settings.flatten().and_then(|settings| {
            let lowest = all().map(|pod| self.surroundings.priority(settings, pod)).min();
            lowest.or(self.surroundings.asked_priority(settings))
        });
        let pod_groups = gang.into_iter().flat_map(|gang| gang.pod_groups.values());
        let gates = || {
            let gated = ids.iter().filter(|id| self.member_state(**id) == MemberState::Gated).count();
            (gated > 0).then(|| held_by_gates(&self.job(subject), gated))
        };
        Entry {
            job: self.job(subject),
            phase: match gang {
                _ if pods().next().is_none() => Phase::NoPods,
                Some(gang) => self.phase(gang),
                None if unbound().next().is_some() => Phase::Waiting,
                None => Phase::Started,
            },
            position: place.map(|place| place + 1),
            priority: (rank.map(|rank| rank.priority.0).or(own_priority))
                .or_else(|| all().map(|pod| pod.priority).min())
                .unwrap_or(0),
            minimum: settings.map_or(1, |settings| settings.map_or(0, |own| own.spec.min_members)),
            pods: pods().count(),
            bound: pods().filter(|pod| pod.place.node().is_some()).count(),
            gpus: pods().map(|pod| self.gpus_of(pod)).fold(0, i64::saturating_add),
            created: all()
                .map(|pod| pod.created)
                .chain(pod_groups.map(|own| own.created))
                .min()
                .unwrap_or_default(),
            waiting_since: unbound().map(|pod| pod.created).min(),
            reason: messages.min().map(|(_, message)| message.to_string()).or_else(gates),
        }
    }

    fn gpus_of(&self, pod: &Pod) -> i64 {
        let requests = self.model.shapes[pod.shape].needs.requests.iter();
        requests.filter(|(name, _)| is_gpu(name)).map(|(_, amount)| amount).fold(0, i64::saturating_add)
    }

    pub(super) fn member_state(&self, id: PodId) -> MemberState {
        let pod = &self.model.pods[id];
        match pod.place {
            Place::Succeeded => MemberState::Succeeded,
            Place::Failed => MemberState::Failed,
            _ if pod.terminating => MemberState::Terminating,
            Place::Bound(_) => MemberState::Bound,
            Place::Binding(_) => MemberState::Binding,
            Place::Unplaced if pod.gated => MemberState::Gated,
            Place::Unplaced if pod.profile.is_none() => MemberState::Elsewhere,
            Place::Unplaced if self.model.own_nominees.contains_key(&id) => MemberState::Nominated,
            Place::Unplaced => MemberState::Waiting,
        }
    }

    fn member(&self, id: PodId, common_reason: Option<&str>) -> Member {
        let pod = &self.model.pods[id];
        let node = pod.place.node().map(|node| self.model.cluster.name(node).clone());
        Member {
            name: pod.object.name.to_string(),
            role: pod.role().map(ToString::to_string),
            state: self.member_state(id),
            node: node.or_else(|| self.nomination(id)).map(|node| node.to_string()),
            reason: self.message_on(id).filter(|own| Some(&***own) != common_reason).map(ToString::to_string),
        }
    }

    fn settings_of(&self, id: GangRef) -> Vec<(String, String)> {
        let gang = &self.gangs[id];
        let Some(settings) = gang.settings() else { return Vec::new() };
        let (spec, joined) = (&settings.spec, |parts: Vec<String>| parts.join(", "));
        let amounts = spec
            .min_resources
            .iter()
            .map(|(name, amount)| format!("{name}={}", resources::display(name, amount)));
        let group = gang.group.map(|group| self.gangs.group_names(group)).filter(|names| names.len() > 1);
        let all = [
            (
                "Defined by",
                settings
                    .pod_group
                    .map_or("its pods".to_owned(), |dialect| format!("a PodGroup of {dialect}")),
            ),
            ("Scheduler", self.model.profiles[settings.profile].name.to_string()),
            ("Mode", format!("{:?}", spec.mode)),
            ("Match policy", settings.policy.to_string()),
            ("Waiting time", format!("{}s", settings.waiting_time.as_secs())),
            (
                "Role minimums",
                joined(spec.role_minimums.iter().map(|(role, count)| format!("{role}={count}")).collect()),
            ),
            ("Min resources", joined(amounts.collect())),
            ("Topology", joined(spec.gather.iter().map(ToString::to_string).collect())),
            ("Group", joined(group.unwrap_or_default())),
        ];
        all.into_iter()
            .filter(|(_, text)| !text.is_empty())
            .map(|(title, text)| (title.to_owned(), text))
            .collect()
    }
}
