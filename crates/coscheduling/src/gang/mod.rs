//! Which pods form which gangs, and which gangs form which groups.
//!
//! Changes only mark a gang. [`Gangs::refresh`] then derives its settings and its group from the objects as they
//! are now, so the order in which they arrived does not matter.

mod admission;
mod census;
mod definition;
mod groups;
mod limits;
mod nearness;
mod numbered;
mod priority;
mod runs;
mod standing;
mod start;
mod takeover;

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::{Bound, Index, IndexMut},
};

pub(crate) use admission::{Admission, Surroundings, admit, needs_no_quorum};
pub(crate) use census::{Census, own_obstacle};
pub(crate) use definition::{Definition, Settings};
use foldhash::HashMap;
pub(crate) use groups::GroupId;
use groups::Links;
use jiff::Timestamp;
use lockstep_apis::{
    gang::GangId,
    meta::Uid,
    podgroup::{Dialect, PodGroup},
};
pub(crate) use nearness::Nearness;
pub(crate) use numbered::Numbered;
pub(crate) use standing::Standing;
pub(crate) use start::take_census;
pub(crate) use takeover::Takeover;

use crate::{
    arena::{Arena, Shared, id},
    model::{Model, Place, Pod, PodId},
};

id!(GangRef);

#[derive(Debug, Clone, Default)]
pub(crate) struct Gang {
    /// `None` for a plain pod's gang of one.
    pub id: Option<GangId>,
    pub members: BTreeSet<PodId>,
    /// The members whose bind is not confirmed.
    pub binding: BTreeSet<PodId>,
    pub pod_groups: BTreeMap<Dialect, PodGroup>,
    /// Whether the notices of its PodGroup still have to become events.
    pub warnings_due: bool,
    pub definition: Definition,
    /// Whether it, or a gang that lists it, has started whole and still has a member from that start.
    pub satisfied: bool,
    pub group: Option<GroupId>,
    /// When the first pod of its present run was bound, even if that pod is gone.
    pub first_bound: Option<Timestamp>,
    links: Links,
    replaced_controllers: BTreeSet<Uid>,
    /// The last PodGroup that defined it, to notice when that is replaced.
    defined_by: Option<Uid>,
}

impl Gang {
    pub(crate) fn settings(&self) -> Option<&Settings> {
        match &self.definition {
            Definition::Known(settings) => Some(settings),
            _ => None,
        }
    }

    /// The PodGroup that its settings come from.
    pub(crate) fn pod_group(&self) -> Option<&PodGroup> {
        self.pod_groups.get(&self.settings()?.pod_group?)
    }

    /// Whether there can be a remark on its settings.
    pub(crate) fn may_have_warnings(&self) -> bool {
        self.pod_group().is_some() || self.settings().is_some_and(|own| !own.spec.gather.is_empty())
    }

    /// Its id, for messages.
    pub(crate) fn name(&self) -> String {
        self.id.as_ref().map(GangId::to_string).unwrap_or_default()
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Gangs {
    gangs: Arena<GangRef, Shared<Gang>>,
    by_id: Shared<BTreeMap<GangId, GangRef>>,
    /// Who lists a gang, whether or not that gang exists.
    listed_by: Shared<HashMap<GangId, BTreeSet<GangRef>>>,
    groups: Shared<HashMap<GroupId, Vec<GangRef>>>,
    groups_formed: u64,
    changed: BTreeSet<GangRef>,
}

/// What [`Gangs::refresh`] found.
#[derive(Default)]
pub(crate) struct Refreshed {
    pub removed_gangs: Vec<GangRef>,
    pub removed_groups: Vec<GroupId>,
    pub changed_groups: BTreeSet<GroupId>,
}

impl Gangs {
    pub(crate) fn find(&self, id: &GangId) -> Option<GangRef> {
        self.by_id.get(id).copied()
    }

    /// The gangs that have a name, in its order, from the start or from after a given one.
    pub(crate) fn named_after(
        &self,
        after: Option<&GangId>,
    ) -> impl Iterator<Item = (&GangId, GangRef)> + use<'_> {
        self.by_id
            .range((after.map_or(Bound::Unbounded, Bound::Excluded), Bound::Unbounded))
            .map(|(id, gang)| (id, *gang))
    }

    /// A group's gangs, in the order of their names.
    pub(crate) fn in_group(&self, group: GroupId) -> &[GangRef] {
        self.groups.get(&group).map_or(&[], Vec::as_slice)
    }

    pub(crate) fn has_changes(&self) -> bool {
        !self.changed.is_empty()
    }

    pub(crate) fn touch(&mut self, gang: GangRef) {
        self.changed.insert(gang);
    }

    pub(crate) fn touch_where(&mut self, affected: impl Fn(&Gang) -> bool) {
        self.changed.extend(self.by_id.values().filter(|gang| affected(&self.gangs[**gang])));
    }

    /// Adds a pod to the gang that it names, or else to a new gang of one.
    pub(crate) fn join(&mut self, id: PodId, pod: &Pod) -> GangRef {
        let gang = match &pod.member {
            Some(member) => self.named_or_new(&member.membership.gang),
            None => self.gangs.insert(Shared::default()),
        };
        self.gangs[gang].members.insert(id);
        if matches!(pod.place, Place::Binding(_)) {
            self.gangs[gang].binding.insert(id);
        }
        self.touch(gang);
        gang
    }

    pub(crate) fn leave(&mut self, gang: GangRef, pod: PodId) {
        self.gangs[gang].members.remove(&pod);
        self.gangs[gang].binding.remove(&pod);
        self.touch(gang);
    }

    /// Only the last bind of a gang to settle changes what the gang may do, so a large start costs one refresh.
    pub(crate) fn bind_settled(&mut self, gang: GangRef, pod: PodId) {
        if self.gangs[gang].binding.remove(&pod) && self.gangs[gang].binding.is_empty() {
            self.touch(gang);
        }
    }

    pub(crate) fn apply_pod_group(&mut self, new: PodGroup) {
        let id = self.named_or_new(&new.gang());
        let gang = &mut *self.gangs[id];
        let old = gang.pod_groups.get(&new.dialect).filter(|old| old.object == new.object);
        // A status update changes nothing here.
        if old.is_none_or(|old| old.spec != new.spec || old.warnings != new.warnings) {
            gang.warnings_due |= old.is_none_or(|old| old.warnings != new.warnings);
            gang.pod_groups.insert(new.dialect, new);
            self.touch(id);
        }
    }

    pub(crate) fn remove_pod_group(&mut self, dialect: Dialect, id: &GangId) {
        if let Some(gang) = self.find(id)
            && self.gangs[gang].pod_groups.remove(&dialect).is_some()
        {
            self.touch(gang);
        }
    }

    /// Brings the settings and groups of all changed gangs up to date, and drops gangs of which nothing is left.
    pub(crate) fn refresh(&mut self, model: &mut Model) -> Refreshed {
        let mut refreshed = Refreshed::default();
        let mut unlinked = BTreeSet::new();
        let changed = std::mem::take(&mut self.changed);
        for &id in &changed {
            let gang = &mut *self.gangs[id];
            gang.replaced_controllers = runs::replaced_controllers(gang, &model.pods);
            gang.definition = Definition::of(gang, model);
            start::forget_if_pod_group_replaced(gang, &mut model.pods);
            let links = Links::of(gang, &model.pods);
            let is_empty = gang.members.is_empty() && gang.pod_groups.is_empty();
            if is_empty || gang.group.is_none() || links != gang.links {
                self.relink(id, links, &mut unlinked, &mut refreshed);
            }
            if is_empty {
                self.gangs.remove(id).id.as_ref().map(|name| self.by_id.remove(name));
                refreshed.removed_gangs.push(id);
            }
        }
        self.regroup(unlinked, &mut refreshed);
        let touched = changed.iter().filter_map(|id| self.gangs.get(*id)?.group);
        refreshed.changed_groups.extend(touched);
        refreshed.changed_groups.retain(|group| self.groups.contains_key(group));
        refreshed
    }

    fn named_or_new(&mut self, id: &GangId) -> GangRef {
        self.find(id).unwrap_or_else(|| {
            let gang = self.gangs.insert(Shared::new(Gang { id: Some(id.clone()), ..Gang::default() }));
            self.by_id.insert(id.clone(), gang);
            gang
        })
    }
}

impl Index<GangRef> for Gangs {
    type Output = Gang;

    fn index(&self, id: GangRef) -> &Gang {
        &self.gangs[id]
    }
}

impl IndexMut<GangRef> for Gangs {
    fn index_mut(&mut self, id: GangRef) -> &mut Gang {
        &mut self.gangs[id]
    }
}
