//! Users who are not administrators.

use serde_json::{Value, json};

use crate::{Cluster, Launch, Objects, Printed, kubectl_gang, require, wait_for};

/// A service account, and the programs that act as it. Its namespace is their default.
pub struct Tenant {
    /// Its token.
    pub token: String,
    kubeconfig: String,
}

impl Cluster {
    /// A new account that has the ClusterRole `role` in its namespace, and nothing else.
    pub fn tenant(&self, namespace: &str, name: &str, role: &str) -> Tenant {
        let kubeconfig = self.ordinary_user(namespace, name);
        self.create(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "RoleBinding",
            "metadata": {"name": name, "namespace": namespace},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "name": name}],
        }));
        let tenant = Tenant::new(kubeconfig);
        wait_for(&format!("the role {role} to count"), || {
            let printed = tenant.kubectl("auth can-i list pods", "");
            require(printed.code == Some(0), printed)
        });
        tenant
    }
}

impl Tenant {
    /// The user of a kubeconfig from [`Cluster::ordinary_user`].
    pub fn new(kubeconfig: String) -> Self {
        let config: Value = serde_json::from_str(&kubeconfig).expect("a kubeconfig in JSON");
        Self { token: config["users"][0]["user"]["token"].as_str().expect("a token").to_owned(), kubeconfig }
    }

    /// Runs kubectl with these words and this input.
    pub fn kubectl(&self, line: &str, input: &str) -> Printed {
        self.run(Launch::kubernetes("kubectl"), line, input)
    }

    /// Runs `kubectl gang` likewise.
    pub fn gang(&self, line: &str, input: &str) -> Printed {
        self.run(kubectl_gang(), line, input)
    }

    /// `kubectl create`.
    pub fn create(&self, objects: &impl Objects) -> Printed {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects.manifests()});
        self.kubectl("create --validate=false -f-", &list.to_string())
    }

    fn run(&self, program: Launch, line: &str, input: &str) -> Printed {
        program.args(line.split(' ')).file("kubeconfig", &self.kubeconfig).run(input.as_bytes())
    }
}
