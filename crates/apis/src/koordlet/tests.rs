use std::collections::BTreeMap;

use serde_json::json;

use super::*;

fn read(annotations: &[(&str, &str)]) -> PodSettings {
    let annotations = annotations.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect();
    PodSettings::read(&BTreeMap::new(), &annotations)
}

#[test]
fn gos_nulls_and_empty_values_mean_nothing() {
    for value in ["", "null", "{}", r#"{"cpuset":"","numaNodeResources":null,"later":1}"#] {
        let settings = read(&[("scheduling.koordinator.sh/resource-status", value)]);
        assert!(settings.cpus.is_ok() && settings.pinned_cpus().is_none(), "{value}");
    }
}

#[test]
fn an_error_names_the_annotation_and_stays_short() {
    let long = format!(r#"{{"numaNodeResources":"{}"}}"#, "x".repeat(100_000));
    for (value, cause) in [
        ("[]", "not a JSON object"),
        ("{", "EOF"),
        (r#"{"cpuset":"a"}"#, "cpuset: \"a\""),
        (&long, "invalid type"),
    ] {
        let error =
            read(&[("scheduling.koordinator.sh/resource-status", value)]).cpus.unwrap_err().to_string();
        assert!(error.contains("resource-status") && error.contains(cause) && error.len() < 400, "{error}");
    }
}

#[test]
fn size_is_limited_and_nesting_costs_no_stack() {
    let key = "node.koordinator.sh/extended-resource-spec";
    let padded = |bytes: usize| format!("{{{}}}", " ".repeat(bytes - 2));
    assert!(read(&[(key, &padded(256 << 10))]).batch.is_ok());
    let error = read(&[(key, &padded((256 << 10) + 1))]).batch.unwrap_err().to_string();
    assert!(error.contains(key) && error.contains("262145 bytes, but the limit is 262144"), "{error}");

    let nest = "[".repeat(100_000) + &"]".repeat(100_000);
    assert!(read(&[(key, &format!(r#"{{"unknown":{nest}}}"#))]).batch.is_ok());
    let amount = format!(r#"{{"containers":{{"a":{{"limits":{{"cpu":{nest}}}}}}}}}"#);
    assert!(read(&[(key, &amount)]).batch.unwrap_err().to_string().contains("recursion limit"));
}

#[test]
fn a_bad_device_concerns_only_its_own_kind() {
    let devices = |value: serde_json::Value| {
        read(&[("scheduling.koordinator.sh/device-allocated", &value.to_string())]).devices
    };
    let mixed = devices(json!({"gpu": [{"minor": 1}], "rdma": [{"id": "0000:00:00.0/../.."}]}));
    assert!(mixed.gpus.is_ok() && mixed.rdma.is_err());
    for gpus in [json!([{"minor": -1}]), json!([{"minor": "all"}]), json!(vec![json!({}); 257])] {
        assert!(devices(json!({"gpu": gpus})).gpus.is_err(), "{gpus}");
    }
}

#[test]
fn a_containers_oom_score_beats_the_pods() {
    let (pod, by_container) = ("koordinator.sh/oom-score-adj", "koordinator.sh/oom-score-adj-spec");
    let settings = read(&[(pod, "-500"), (by_container, r#"{"a":100}"#)]);
    assert_eq!(["a", "b"].map(|name| settings.oom_score_adj(name)), [Ok(Some(100)), Ok(Some(-500))]);
    for bad in [(pod, "1001"), (pod, "low"), (by_container, r#"{"a":-1001}"#), (by_container, "1")] {
        assert!(read(&[bad]).oom_score_adj("a").is_err(), "{bad:?}");
    }
}

#[test]
fn a_pod_keeps_the_ids_of_containers_that_have_one() {
    let status = json!({
        "initContainerStatuses": [{"name": "a", "containerID": "cri-o://1"}],
        "containerStatuses": [{"name": "b"}, {"name": "c", "containerID": "containerd://"}],
    });
    let pod = NodePod::from_json(&json!({"status": status}).to_string()).unwrap();
    assert_eq!(pod.container_ids, [("a".into(), "1".into())]);
}

#[test]
fn invalid_parts_of_a_node_slo_are_named_and_left_out() {
    let spec = json!({
        "resourceQOSStrategy": {"lsClass": {"cpuQOS": {"enable": true, "groupIdentity": 9}}, "lsrClass": {"cpuQOS": {"enable": true}}},
        "hostApplications": [
            {"name": "a", "qos": "LS"},
            {"name": "b", "cgroupPath": {"base": "KubepodsBesteffort", "parentDir": "/x/", "relativePath": "y"}},
            {"name": "c", "cgroupPath": {"relativePath": "x/../.."}},
            {"name": "d", "cgroupPath": {}},
        ],
    });
    let slo = NodeSlo::from_json(&json!({"spec": spec}).to_string()).unwrap();
    assert_eq!((slo.lsr_identity, slo.ls_identity, slo.faults.len()), (Some(2), None, 3));
    assert_eq!(
        slo.host_applications
            .iter()
            .map(|application| (application.base, &*application.path))
            .collect::<Vec<_>>(),
        [(CgroupBase::Root, "host-latency-sensitive/a"), (CgroupBase::Pods(KubeQos::BestEffort), "x/y")]
    );
}
