//! The hook service under a client that is not ours, and knows it only by reflection.

use lockstep_tests::node::Transport::Nri;
use lockstep_tests::node::{Node, asset};
use lockstep_tests::{Value, json};

use crate::pods::*;

const SERVICE: &str = "runtime.v1alpha1.RuntimeHookService";

node_tests! {
    grpcurl_calls_each_method => call_each_method();
}

fn call_each_method() {
    let node = Node::start("2.1", Nri);
    let _agent = node.agent(&[GATES]);
    let grpcurl = |options: &[&str], command: &[&str]| {
        let args = [&["-plaintext"], options, &["unix:///run/koordlet/koordlet.sock"], command].concat();
        node.run(&asset("node-tools/bin/grpcurl"), &args)
            .unwrap_or_else(|output| panic!("{args:?}: {output}"))
    };
    let call = |stage: &str, request: &Value| -> Value {
        serde_json::from_str(&grpcurl(&["-d", &request.to_string()], &[&format!("{SERVICE}/{stage}Hook")]))
            .unwrap()
    };
    assert_eq!(grpcurl(&[], &["list", SERVICE]).lines().count(), 7);

    let metadata = with_gpus(batch("asked")).manifest(0)["metadata"].take();
    let (labels, annotations) = (&metadata["labels"], &metadata["annotations"]);
    let pod = json!({"name": "asked", "namespace": "ml", "uid": "1234"});
    let parent = "/kubepods/besteffort/pod1234";
    let sandbox =
        json!({"pod_meta": pod, "labels": labels, "annotations": annotations, "cgroup_parent": parent});
    for stage in ["PreRunPodSandbox", "PostStopPodSandbox"] {
        let response = call(stage, &sandbox);
        assert_eq!((&response["labels"], &response["cgroupParent"]), (labels, &json!(parent)), "{stage}");
    }

    let container = json!({
        "pod_meta": pod,
        "pod_labels": labels,
        "pod_annotations": annotations,
        "pod_cgroup_parent": parent,
        "container_meta": {"name": "main"},
        "container_resources": {"cpu_shares": 2, "oom_score_adj": 1000},
        "container_envs": {"OWN": "a=b"},
    });
    for (stage, shares, gpus) in [
        ("PreCreateContainer", "512", Some(GPUS)),
        ("PreUpdateContainerResources", "512", None),
        ("PreStartContainer", "2", None),
        ("PostStartContainer", "2", None),
        ("PostStopContainer", "2", None),
    ] {
        let response = call(stage, &container);
        let (resources, envs) = (&response["containerResources"], &response["containerEnvs"]);
        assert_eq!(
            [&resources["cpuShares"], &resources["oomScoreAdj"], &envs["OWN"]],
            [shares, "1000", "a=b"],
            "{stage}"
        );
        assert_eq!(envs["NVIDIA_VISIBLE_DEVICES"].as_str(), gpus, "{stage}");
    }
}
