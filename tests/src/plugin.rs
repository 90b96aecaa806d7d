//! Running `kubectl gang`, through the real kubectl.

use std::env;

use serde_json::Value;

use crate::{Cluster, Daemon, Launch, workspace_binary};

/// `kubectl gang` with no cluster, yet to be given its arguments.
pub fn kubectl_gang() -> Launch {
    let folder = workspace_binary("kubectl-gang").parent().expect("a program's folder").to_owned();
    let usual = env::var_os("PATH").unwrap_or_default();
    let path =
        env::join_paths([folder].into_iter().chain(env::split_paths(&usual))).expect("a list of folders");
    Launch::kubernetes("kubectl").env("PATH", path).args(["gang"])
}

impl Cluster {
    /// Runs `kubectl gang` as an administrator, straight to a scheduler, as through a port-forward.
    pub fn kubectl_gang(&self, scheduler: &Daemon) -> Launch {
        kubectl_gang().env("KUBECONFIG", self.kubeconfig()).env("LOCKSTEP_SCHEDULER_URL", scheduler.url())
    }

    /// The text of a kubeconfig for a new service account that has no rights.
    pub fn ordinary_user(&self, namespace: &str, name: &str) -> String {
        let metadata = serde_json::json!({"name": name, "namespace": namespace});
        self.create(&serde_json::json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}));
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token");
        let reply = self.client().send("POST", &path, &serde_json::json!({"spec": {}})).json();
        let text = std::fs::read(self.kubeconfig()).expect("read the lab's kubeconfig");
        let mut config: Value = serde_json::from_slice(&text).expect("a kubeconfig in JSON");
        config["users"][0]["user"]["token"] = reply["status"]["token"].clone();
        config["contexts"][0]["context"]["namespace"] = namespace.into();
        config.to_string()
    }
}

/// How a program ended.
#[derive(Debug, PartialEq)]
pub struct Printed {
    /// Its exit code, unless a signal ended it.
    pub code: Option<i32>,
    /// Its standard output.
    pub out: String,
    /// Its standard error.
    pub err: String,
}

impl Printed {
    /// The output of a program that must have succeeded.
    #[track_caller]
    pub fn success(&self) -> &str {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        &self.out
    }

    /// The output, which must be JSON.
    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Fails unless the plugin gave up with one line that has all these parts.
    #[track_caller]
    pub fn assert_error(&self, parts: &[&str]) {
        let is_one_line = self.err.starts_with("error: ") && self.err.lines().count() == 1;
        assert!(self.code == Some(2) && self.out.is_empty() && is_one_line, "{self:?}");
        assert!(parts.iter().all(|part| self.err.contains(part)), "{parts:?}: {}", self.err);
    }
}
