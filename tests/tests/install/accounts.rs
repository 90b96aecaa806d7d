//! Acting as a service account.

use lockstep_tests::*;

/// An administrator's kubeconfig with the account's token in place of theirs.
pub(crate) fn kubeconfig(cluster: &Cluster, namespace: &str, account: &str) -> String {
    let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
    let reply = cluster.client().send("POST", &path, &json!({"spec": {}})).json();
    let mut config: Value = serde_json::from_slice(&std::fs::read(cluster.kubeconfig()).unwrap()).unwrap();
    config["users"][0]["user"]["token"] = reply["status"]["token"].clone();
    config.to_string()
}

/// Gives a program the chart's account for `component`.
pub(crate) fn acting_as(cluster: &Cluster, component: &str, program: Launch) -> Launch {
    program.file("kubeconfig", kubeconfig(cluster, CHART_NAMESPACE, &format!("lockstep-{component}")))
}
