//! Credentials that expire are renewed without a restart.

mod certificates;
mod oidc;

use lockstep_tests::*;

/// The lab's kubeconfig with another user.
fn kubeconfig(cluster: &Cluster, user: Value) -> String {
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"] = user;
    config.to_string()
}
