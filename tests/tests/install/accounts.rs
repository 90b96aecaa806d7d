//! Acting as a service account.

use lockstep_tests::*;

use crate::values::object;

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

/// The scheduler with the chart's account and its flags for HTTPS, but on this port of loopback.
pub(crate) fn scheduler(cluster: &Cluster, objects: &[Value], https: &Port) -> Launch {
    let pod = &object(objects, "Deployment", "scheduler")["spec"]["template"]["spec"];
    let args = pod["containers"][0]["args"].as_array().unwrap().iter().filter_map(Value::as_str);
    let args = args.filter(|arg| arg.starts_with("--api-service") || arg.starts_with("--tls-"));
    let launch = acting_as(cluster, "scheduler", Launch::workspace("koord-scheduler")).args(args);
    launch.flag("bind-address", "127.0.0.1").flag("secure-port", https.number)
}
