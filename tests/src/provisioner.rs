//! Does the little of a CSI provisioner's work that a scheduler can see.

use serde_json::{Value, json};

use crate::{Cluster, HOSTNAME, Objects, With, only_on, require, volume, wait_for};

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";

/// Plays provisioner for every class. It acts only when called, so a test decides when volumes appear.
pub struct Provisioner<'a>(&'a Cluster);

impl Cluster {
    /// The fake provisioner.
    pub fn provisioner(&self) -> Provisioner<'_> {
        Provisioner(self)
    }

    /// Waits until the controller has bound these claims, and returns their volumes.
    #[track_caller]
    pub fn wait_volumes(&self, claims: &impl Objects) -> Vec<String> {
        wait_for("claims to be bound", || {
            let claims = self.read(claims);
            require(claims.iter().all(|claim| claim["status"]["phase"] == "Bound"), &claims)?;
            Ok(claims
                .iter()
                .filter_map(|claim| claim["spec"]["volumeName"].as_str())
                .map(Into::into)
                .collect())
        })
    }
}

impl Provisioner<'_> {
    /// The node that a scheduler has chosen for each claim, if any.
    pub fn requests(&self, claims: &impl Objects) -> Vec<Option<String>> {
        let node = |claim: &Value| claim["metadata"]["annotations"][SELECTED_NODE].as_str().map(Into::into);
        self.0.read(claims).iter().map(node).collect()
    }

    /// Waits until a scheduler has chosen a node for each claim, and returns the nodes.
    #[track_caller]
    pub fn wait_requests(&self, claims: &impl Objects) -> Vec<String> {
        wait_for("claims to have a selected node", || {
            let nodes = self.requests(claims);
            nodes.iter().cloned().collect::<Option<_>>().ok_or_else(|| format!("{nodes:?}"))
        })
    }

    /// Waits for each claim's node, and creates a volume that only that node can reach. Returns the nodes.
    #[track_caller]
    pub fn provision(&self, claims: &impl Objects) -> Vec<String> {
        let nodes = self.wait_requests(claims);
        for (claim, node) in claims.manifests().iter().zip(&nodes) {
            self.create_volume(claim, only_on(HOSTNAME, node));
        }
        nodes
    }

    /// Creates a claim's volume, with these further fields.
    pub fn create_volume(&self, claim: &Value, fields: Value) {
        let Ok([claim]) = <[Value; 1]>::try_from(self.0.read(claim)) else { panic!("one claim") };
        let (metadata, spec) = (&claim["metadata"], &claim["spec"]);
        let name = format!("pvc-{}", metadata["uid"].as_str().expect("a UID"));
        let owner =
            json!({"namespace": metadata["namespace"], "name": metadata["name"], "uid": metadata["uid"]});
        let volume =
            volume(&name, spec["storageClassName"].as_str().expect("a class")).with(json!({"spec": {
                "claimRef": owner,
                "accessModes": spec["accessModes"],
                "capacity": spec["resources"]["requests"],
            }}));
        self.0.create(&volume.with(fields));
    }

    /// Tells the scheduler that the chosen node will not do.
    pub fn give_up(&self, claims: &impl Objects) {
        self.0.patch(claims, json!({"metadata": {"annotations": {SELECTED_NODE: null}}}));
    }
}
