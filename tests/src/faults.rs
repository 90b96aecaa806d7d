//! Makes the API server misbehave.

use serde_json::{Value, json};

use crate::{Cluster, NAMESPACE, require, wait_for};

/// An admission policy that refuses to bind one pod, until it is dropped.
#[must_use]
pub struct Refusal<'a> {
    cluster: &'a Cluster,
    pod: String,
    objects: [Value; 2],
}

impl Cluster {
    /// Has the API server answer `message` to any bind of the pod with this name, or with this name and a suffix such as a
    /// Job gives.
    pub fn refuse_binds(&self, pod: &str, message: &str) -> Refusal<'_> {
        let object = |kind, spec| json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": pod}, "spec": spec});
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE"], "resources": ["pods/binding"]});
        let check = json!({"expression": format!("!(object.metadata.name + '-').startsWith('{pod}-')"), "reason": "Forbidden", "message": message});
        let objects = [
            object(
                "ValidatingAdmissionPolicy",
                json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [check]}),
            ),
            object(
                "ValidatingAdmissionPolicyBinding",
                json!({"policyName": pod, "validationActions": ["Deny"]}),
            ),
        ];
        self.ensure_namespace(NAMESPACE);
        self.create(&objects);
        let refusal = Refusal { cluster: self, pod: pod.to_owned(), objects };
        refusal.wait_in_force(true);
        refusal
    }
}

impl Refusal<'_> {
    /// Policies take a second to start and stop. A dry run passes through admission, pod or no pod.
    fn wait_in_force(&self, in_force: bool) {
        let path = format!("/api/v1/namespaces/{NAMESPACE}/pods/{}/binding?dryRun=All", self.pod);
        let binding = json!({"metadata": {"name": self.pod}, "target": {"name": "any"}});
        wait_for("a change of admission policy to take effect", || {
            let response = self.cluster.client().try_send("POST", &path, &binding)?;
            require((response.status == 403) == in_force, response)
        });
    }
}

impl Drop for Refusal<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            self.cluster.delete(&self.objects);
            self.wait_in_force(false);
        }
    }
}
