//! Corners that the random clusters reach seldom, or avoid because the schedulers differ there on purpose.

use lockstep_tests::*;

use super::probe::{Schedulers, freeze};
use super::profiles::Profile;
use super::storage::EBS;
use super::world::NOMINATOR;

const MIGRATED: &str = "storage.alpha.kubernetes.io/migrated-plugins";

/// Each case has one node, which has the case's name.
struct Case {
    name: &'static str,
    objects: Vec<Value>,
    pod: Pods,
    /// Whether Lockstep and kube-scheduler accept the node.
    accepted: (bool, bool),
}

fn node(case: &str) -> String {
    format!("{case}-0")
}

/// A volume with these fields, and the claim of the same name that it is bound to.
fn bound(name: &str, fields: Value, mode: &str) -> [Value; 2] {
    let claim = claim(name, "").with(json!({
        "metadata": {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        "spec": {"volumeName": name, "accessModes": [mode]},
    }));
    [volume(name, "").with(fields), claim]
}

fn in_tree(id: &str) -> Value {
    json!({"spec": {"csi": null, "awsElasticBlockStore": {"volumeID": id}}})
}

fn with_disk(name: &str, id: &str) -> Pods {
    pod(name).spec(json!({"volumes": [{"name": "disk", "awsElasticBlockStore": {"volumeID": id}}]}))
}

fn ebs_limit(case: &str, limit: u32, migrated: &str) -> Value {
    let mut limits =
        csi_node(&node(case), limit).with(json!({"metadata": {"annotations": {MIGRATED: migrated}}}));
    limits["spec"]["drivers"][0]["name"] = json!(EBS);
    limits
}

fn nominee(pod: Pods, case: &str) -> Value {
    let pod = pod.scheduler(NOMINATOR).priority(Priority::High).manifest(0);
    pod.with(json!({"status": {"nominatedNodeName": node(case)}}))
}

/// One pod that counts would rule its node out, since there are fewer domains than it asks for.
fn spreading_by_empty_selector() -> Pods {
    pod("p").spec(json!({"topologySpreadConstraints": [{
        "maxSkew": 1,
        "minDomains": 2,
        "topologyKey": HOSTNAME,
        "whenUnsatisfiable": "DoNotSchedule",
        "labelSelector": {},
    }]}))
}

fn alike() -> Vec<Case> {
    let attachment = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": "lingering"},
        "spec": {"attacher": EBS, "nodeName": node("lingering"), "source": {"persistentVolumeName": "lingering"}},
    });
    vec![
        Case {
            name: "nominees-disk",
            objects: vec![nominee(with_disk("a", "vol-1"), "nominees-disk")],
            pod: with_disk("p", "vol-1"),
            accepted: (false, false),
        },
        Case {
            name: "nominees-slot",
            objects: vec![
                ebs_limit("nominees-slot", 1, "kubernetes.io/aws-ebs"),
                nominee(with_disk("b", "vol-2"), "nominees-slot"),
            ],
            pod: with_disk("p", "vol-3"),
            accepted: (false, false),
        },
        Case {
            name: "not-migrated",
            objects: vec![ebs_limit("not-migrated", 0, "")],
            pod: with_disk("p", "vol-7"),
            accepted: (false, false),
        },
        Case {
            name: "lingering",
            objects: vec![
                ebs_limit("lingering", 1, "kubernetes.io/aws-ebs"),
                volume("lingering", "").with(in_tree("vol-4")),
                attachment,
            ],
            pod: with_disk("p", "vol-5"),
            accepted: (true, true),
        },
        Case {
            name: "empty-selector",
            objects: pod("e").on(&node("empty-selector")).manifests(),
            pod: spreading_by_empty_selector(),
            accepted: (true, true),
        },
    ]
}

fn unlike() -> Vec<Case> {
    let outside = json!({
        "topologyKey": HOSTNAME,
        "labelSelector": {"matchLabels": {"app": "web"}},
        "namespaceSelector": {"matchExpressions": [
            {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": [NAMESPACE]},
        ]},
    });
    let avoiding = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [outside]}});
    let twice = ["a", "b"].map(|name| json!({"name": name, "persistentVolumeClaim": {"claimName": "twice"}}));
    let in_zone = in_tree("vol-6").with(json!({"metadata": {"labels": {ZONE: "a"}}}));
    vec![
        Case {
            name: "excluded-namespace",
            objects: pod("web").label("app", "web").on(&node("excluded-namespace")).manifests(),
            pod: pod("p").spec(json!({"affinity": avoiding})),
            accepted: (true, false),
        },
        Case {
            name: "nominees-term",
            objects: vec![nominee(pod("d").avoiding("noisy", HOSTNAME), "nominees-term")],
            pod: pod("p").label("app", "noisy"),
            accepted: (false, true),
        },
        Case {
            name: "nominees-claim",
            objects: [
                &bound("single", json!({}), "ReadWriteOncePod")[..],
                &[nominee(pod("c").claim("single"), "nominees-claim")],
            ]
            .concat(),
            pod: pod("p").claim("single"),
            accepted: (false, true),
        },
        Case {
            name: "nominee-and-empty-selector",
            objects: vec![nominee(pod("f"), "nominee-and-empty-selector")],
            pod: spreading_by_empty_selector(),
            accepted: (true, false),
        },
        Case {
            name: "named-twice",
            objects: vec![
                local_class("local"),
                volume("sole", "local").with(json!({"status": {"phase": "Available"}})),
                claim("twice", "local"),
            ],
            pod: pod("p").spec(json!({"volumes": twice})),
            accepted: (true, false),
        },
        Case {
            name: "user-without-node",
            objects: [
                &bound("held", json!({}), "ReadWriteOncePod")[..],
                &pod("user").claim("held").on("gone").manifests(),
            ]
            .concat(),
            pod: pod("p").claim("held"),
            accepted: (false, true),
        },
        Case {
            name: "no-driver-label",
            objects: [
                &bound("zonal", in_zone, "ReadWriteOnce")[..],
                &[ebs_limit("no-driver-label", 8, "kubernetes.io/aws-ebs")],
            ]
            .concat(),
            pod: pod("p").claim("zonal"),
            accepted: (true, false),
        },
    ]
}

#[test]
fn corners_have_their_documented_verdicts() {
    let lab = Lab::new();
    freeze(&lab);
    let cases: Vec<_> = alike().into_iter().chain(unlike()).collect();
    for case in &cases {
        lab.create(&nodes(case.name, 1).label(ZONE, "a"));
        lab.create(&case.objects);
        for object in case.objects.iter().filter(|object| object["status"].is_object()) {
            lab.patch_status(object, object["status"].clone());
        }
    }
    let profiles = [Profile::default()];
    let schedulers = Schedulers::start(&lab, &profiles, &profiles);
    let surprise = |Case { name, pod, accepted, .. }: Case| {
        let answers = schedulers.ask(&pod.requiring(HOSTNAME, &[&node(name)]).manifest(0), 0, &[]);
        ((answers.chosen.is_some(), !answers.feasible.is_empty()) != accepted)
            .then(|| format!("{name}: {}; {}", answers.our_message, answers.their_message))
    };
    assert_eq!(Vec::from_iter(cases.into_iter().filter_map(surprise)), [""; 0]);
}
