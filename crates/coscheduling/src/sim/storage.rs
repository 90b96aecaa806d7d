//! The simulator's claims and volumes, and the controllers that bind and provision them.

use std::rc::Rc;

use serde_json::{Value, json};

use super::{
    objects::{Memo, NAMESPACE, POOL},
    server::{Change, Server},
};
use crate::VolumeWrite;

/// Both classes wait for the first consumer. Volumes of the first are made by hand, and of the second on demand.
pub(crate) const LOCAL: &str = "local";
pub(crate) const DYNAMIC: &str = "dynamic";

#[derive(Debug, Clone, Default)]
pub(crate) struct ClaimDef {
    pub name: String,
    pub version: u64,
    pub class: &'static str,
    pub is_for_many_nodes: bool,
    pub selected_node: Option<String>,
    pub volume: Option<String>,
    pub parsed: Memo,
}

/// A volume that the nodes of one pool can reach.
#[derive(Debug, Clone, Default)]
pub(crate) struct VolumeDef {
    pub name: String,
    pub version: u64,
    pub class: &'static str,
    pub pool: &'static str,
    pub claim: Option<String>,
    pub parsed: Memo,
}

pub(crate) fn claim(name: &str, class: &'static str) -> ClaimDef {
    ClaimDef { name: name.to_owned(), class, ..ClaimDef::default() }
}

pub(super) fn classes() -> [Value; 2] {
    [(LOCAL, "kubernetes.io/no-provisioner"), (DYNAMIC, "example.com/disks")].map(|(name, provisioner)| {
        json!({"metadata": {"name": name}, "provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"})
    })
}

impl ClaimDef {
    pub(super) fn json(&self) -> Value {
        let mut annotations = json!({});
        if self.volume.is_some() {
            annotations["pv.kubernetes.io/bind-completed"] = "yes".into();
        }
        if let Some(node) = &self.selected_node {
            annotations["volume.kubernetes.io/selected-node"] = json!(node);
        }
        json!({
            "metadata": {"namespace": NAMESPACE, "name": self.name, "uid": self.name,
                "resourceVersion": self.version.to_string(), "annotations": annotations},
            "spec": {"storageClassName": self.class, "volumeName": self.volume.as_deref().unwrap_or_default(),
                "accessModes": [if self.is_for_many_nodes { "ReadWriteMany" } else { "ReadWriteOnce" }]},
        })
    }
}

impl VolumeDef {
    pub(super) fn json(&self) -> Value {
        let term = json!({"matchExpressions": [{"key": POOL, "operator": "In", "values": [self.pool]}]});
        json!({
            "metadata": {"name": self.name, "resourceVersion": self.version.to_string()},
            "spec": {"storageClassName": self.class, "accessModes": ["ReadWriteOnce", "ReadWriteMany"],
                "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
                "claimRef": self.claim.as_ref().map(|name| json!({"namespace": NAMESPACE, "name": name}))},
            "status": {"phase": "Available"},
        })
    }
}

impl Server {
    pub(super) fn set_claim(&mut self, claim: ClaimDef) {
        let claim = ClaimDef { version: self.next_version(), ..claim };
        self.apply(Change::Claim(claim.name.clone(), Some(Rc::new(claim))));
    }

    pub(super) fn set_volume(&mut self, volume: VolumeDef) {
        let volume = VolumeDef { version: self.next_version(), ..volume };
        self.apply(Change::Volume(volume.name.clone(), Some(Rc::new(volume))));
    }

    pub(super) fn write_volume(&mut self, write: &VolumeWrite) -> bool {
        match write {
            VolumeWrite::Bind { volume, resource_version, claim } => {
                let old = self
                    .world
                    .volumes
                    .get(&**volume)
                    .filter(|old| old.version.to_string() == **resource_version);
                let Some(old) = old.cloned() else { return false };
                assert_eq!(old.claim, None, "{volume} is given away twice");
                self.set_volume(VolumeDef { claim: Some(claim.name.to_string()), ..(*old).clone() });
            }
            VolumeWrite::Provision { claim, resource_version, node } => {
                let old = self
                    .world
                    .claims
                    .get(&*claim.name)
                    .filter(|old| old.version.to_string() == **resource_version);
                let Some(old) = old.cloned() else { return false };
                self.set_claim(ClaimDef { selected_node: Some(node.to_string()), ..(*old).clone() });
            }
        }
        true
    }

    /// Takes one claim a step further, and says whether there was one. A provisioner that `fails` gives up.
    pub(super) fn tend_claim(&mut self, fails: bool) -> bool {
        let world = &self.world;
        let volume_for = |claim: &ClaimDef| {
            world.volumes.values().find(|volume| volume.claim.as_ref() == Some(&claim.name))
        };
        let is_due = |claim: &&Rc<ClaimDef>| {
            claim.volume.is_none() && (claim.selected_node.is_some() || volume_for(claim).is_some())
        };
        let Some(claim) = world.claims.values().find(is_due).map(|claim| (**claim).clone()) else {
            return false;
        };
        let node = claim.selected_node.as_ref().and_then(|node| world.nodes.get(node));
        match (volume_for(&claim), node) {
            (Some(volume), _) => self.set_claim(ClaimDef { volume: Some(volume.name.clone()), ..claim }),
            (None, Some(node)) if !fails => {
                let name = format!("for-{}", claim.name);
                self.set_volume(VolumeDef {
                    name,
                    class: DYNAMIC,
                    pool: node.pool,
                    claim: Some(claim.name),
                    ..VolumeDef::default()
                });
            }
            (None, _) => self.set_claim(ClaimDef { selected_node: None, ..claim }),
        }
        true
    }
}
