//! What keeps a pod's claims from being used on any node.

use lockstep_apis::{pod::Mount, text::clip};

use super::Volumes;
use crate::cluster::Pod;

impl Volumes {
    pub(super) fn unresolved(&self, pod: &Pod) -> Option<String> {
        pod.mounts.iter().find_map(|mount| {
            let key = mount.claim()?;
            Some(format!("persistentVolumeClaim {:?} {}", clip(&key.name, 253), self.fault(mount, pod)?))
        })
    }

    fn fault(&self, mount: &Mount, pod: &Pod) -> Option<String> {
        let is_ephemeral = matches!(mount, Mount::Ephemeral(_));
        let Some(claim) = self.claim(mount.claim()?) else {
            return Some(
                if is_ephemeral { "has not been created for the pod yet" } else { "does not exist" }.into(),
            );
        };
        let class = &claim.request.class;
        Some(match &claim.volume {
            _ if is_ephemeral && claim.controller.as_ref() != Some(&pod.object.uid) => {
                "has the name of the pod's ephemeral volume, but belongs to another; delete it".to_owned()
            }
            _ if claim.terminating => "is being deleted".to_owned(),
            Some(volume) if claim.is_lost || (claim.is_bound && self.volume_of(claim).is_none()) => {
                format!("is bound to the volume {volume:?}, which does not exist")
            }
            Some(_) if claim.is_bound => return None,
            Some(volume) => format!("is not bound to the volume {volume:?} yet"),
            None => match self.class_of(claim) {
                Some(class) if class.waits_for_consumer => return None,
                None if !class.is_empty() => {
                    format!("is not bound, and its StorageClass {class:?} does not exist")
                }
                _ => "is not bound to a volume yet".to_owned(),
            },
        })
    }
}
