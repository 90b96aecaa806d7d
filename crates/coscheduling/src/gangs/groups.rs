//! Groups: the connected components of gangs' `groups` lists.
//!
//! A link across namespaces needs both sides to list it, so that nobody can block another tenant's gang.

use std::{collections::BTreeSet, sync::Arc};

use lockstep_apis::gang::GangId;

use super::{Gangs, Refreshed, gang::Links};
use crate::base::{GangRef, GroupId, digest};

impl Gangs {
    /// Records a gang's new links, and dissolves its group.
    pub(super) fn relink(
        &mut self,
        id: GangRef,
        links: Links,
        unlinked: &mut BTreeSet<GangRef>,
        refreshed: &mut Refreshed,
    ) {
        for old in std::mem::take(&mut self.gangs[id].links).listed {
            if self.listed_by.get_mut(&old).is_some_and(|listers| listers.remove(&id) && listers.is_empty()) {
                self.listed_by.remove(&old);
            }
        }
        for new in &links.listed {
            self.listed_by.entry(new.clone()).or_default().insert(id);
        }
        self.gangs[id].links = links;
        // Even where no link forms, those who list this gang now wait for another reason.
        refreshed.changed_groups.extend(self.listers(id).filter_map(|lister| self.gangs[lister].group));
        self.dissolve(id, unlinked, refreshed);
        unlinked.insert(id);
    }

    /// Gives a group to every gang that has none.
    pub(super) fn regroup(&mut self, mut unlinked: BTreeSet<GangRef>, refreshed: &mut Refreshed) {
        while let Some(seed) = unlinked.pop_first() {
            if self.gangs.get(seed).is_none_or(|gang| gang.group.is_some()) {
                continue;
            }
            self.groups_formed += 1;
            let group = GroupId(self.groups_formed);
            self.gangs[seed].group = Some(group);
            let (mut gangs, mut visited) = (vec![seed], 0);
            while let Some(&current) = gangs.get(visited) {
                visited += 1;
                let listed = self.gangs[current].listed().iter().filter_map(|id| self.find(id));
                for other in listed.chain(self.listers(current)).collect::<Vec<_>>() {
                    if self.gangs[other].group != Some(group)
                        && self.gangs[current].is_linked_to(&self.gangs[other])
                    {
                        self.dissolve(other, &mut unlinked, refreshed);
                        self.gangs[other].group = Some(group);
                        gangs.push(other);
                    }
                }
            }
            gangs.sort_by_key(|gang| &self.gangs[*gang].id);
            // The same gangs are the same group, which keeps its hold and its victims.
            let group = refreshed.removed_groups.remove(&gangs).unwrap_or(group);
            for gang in &gangs {
                self.gangs[*gang].group = Some(group);
            }
            self.groups.insert(group, gangs);
            refreshed.changed_groups.insert(group);
        }
    }

    /// The ids of a group's gangs and of all that they list, sorted.
    pub(crate) fn group_names(&self, group: GroupId) -> Vec<String> {
        let gangs = self.in_group(group).map(|(_, gang)| gang);
        let ids: BTreeSet<_> = gangs.flat_map(|gang| gang.id.iter().chain(gang.listed())).collect();
        let mut names: Vec<_> = ids.into_iter().map(GangId::to_string).collect();
        names.sort();
        names
    }

    /// Stands for those ids in a commit's mark, if there are several.
    pub(crate) fn group_digest(&self, group: GroupId) -> Option<Arc<str>> {
        let names = self.group_names(group);
        if names.len() > 1 { Some(digest(names.iter().map(String::as_str))) } else { None }
    }

    /// A gang that this one lists and that is not in its group.
    pub(crate) fn missing_sibling(&self, gang: GangRef) -> Option<&GangId> {
        let group = self[gang].group;
        self[gang].listed().iter().find(|id| self.find(id).is_none_or(|other| self[other].group != group))
    }

    fn listers(&self, id: GangRef) -> impl Iterator<Item = GangRef> {
        self.gangs[id].id.iter().filter_map(|name| self.listed_by.get(name)).flatten().copied()
    }

    fn dissolve(&mut self, id: GangRef, unlinked: &mut BTreeSet<GangRef>, refreshed: &mut Refreshed) {
        let Some(group) = self.gangs[id].group else { return };
        let gangs = self.groups.remove(&group).unwrap_or_default();
        for &gang in &gangs {
            self.gangs[gang].group = None;
            unlinked.insert(gang);
        }
        refreshed.removed_groups.insert(gangs, group);
    }
}
