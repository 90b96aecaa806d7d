//! Random storage. No controller runs, so bound claims are written as the controller would leave them.

use std::collections::BTreeSet;

use lockstep_tests::*;

use super::dice::{Dice, pruned};
use super::nodes::{OLD_ZONE, REGION, ZONES, node_requirement};
use super::pods::NAMESPACES;

/// The driver that has taken over `awsElasticBlockStore` volumes.
pub(super) const EBS: &str = "ebs.csi.aws.com";
const WAITING_CLASSES: [&str; 6] = ["local", "local", "zonal", "tracked", "tracked", "in-tree"];
const BOUND_CLAIMS: u32 = 12;
const WAITING_CLAIMS: u32 = 12;
const FREE_VOLUMES: u32 = 14;

pub(super) struct Storage {
    /// Objects with a `status` need it written after they are created.
    pub objects: Vec<Value>,
}

impl Storage {
    pub(super) fn random(dice: &Dice, nodes: &[String]) -> Self {
        let mut objects = classes(dice, nodes);
        objects.extend(nodes.iter().filter(|_| dice.chance(85)).map(|node| attach_limits(dice, node)));
        for index in 0..BOUND_CLAIMS {
            objects.extend(bound_pair(dice, index, nodes));
        }
        let waiting: Vec<_> = (0..WAITING_CLAIMS).map(|index| waiting_claim(dice, index, nodes)).collect();
        objects.extend(
            (0..FREE_VOLUMES).map(|index| free_volume(dice, index, nodes, waiting.get(index as usize))),
        );
        objects.extend(waiting);
        let attachments =
            Vec::from_iter((0..dice.roll(2..=8)).map(|index| attachment(dice, index, nodes, &objects)));
        objects.extend(attachments);
        Self { objects: objects.into_iter().map(pruned).collect() }
    }

    /// A pod's `volumes`.
    pub(super) fn mounts(&self, dice: &Dice, namespace: &str) -> Value {
        let in_reach = |object: &&Value| {
            object["kind"] == "PersistentVolumeClaim" && object["metadata"]["namespace"] == namespace
        };
        let claims: Vec<_> =
            self.objects.iter().filter(in_reach).map(|claim| &claim["metadata"]["name"]).collect();
        let mount = |name| {
            let source = match dice.roll(1..=100) {
                1 => json!({"persistentVolumeClaim": {"claimName": "missing"}}),
                2..=70 if !claims.is_empty() => {
                    json!({"persistentVolumeClaim": {"claimName": dice.pick(&claims)}})
                }
                71..=78 => {
                    let spec = claim_spec(dice, dice.pick(&WAITING_CLASSES));
                    json!({"ephemeral": {"volumeClaimTemplate": {"spec": spec}}})
                }
                79..=82 => json!({"emptyDir": {}}),
                _ => inline_disk(dice),
            };
            source.with(json!({"name": name}))
        };
        let mut mounts: Vec<_> =
            dice.some(1..=dice.pick(&[1, 2, 3]), &["u", "v", "w"]).into_iter().map(mount).collect();
        // kube-scheduler wants two volumes for an unbound claim that a pod names twice.
        let mut unbound = BTreeSet::new();
        mounts.retain(|mount| {
            let name = mount["persistentVolumeClaim"]["claimName"].as_str();
            name.is_none_or(|name| !name.starts_with("waiting") || unbound.insert(name.to_owned()))
        });
        mounts.into()
    }

    /// The claims that a pod names, each with its volume if it is bound.
    pub(super) fn claims_of(&self, pod: &Value) -> Vec<(&Value, Option<&Value>)> {
        let find = |kind: &str, name: &Value| {
            self.objects.iter().find(|object| object["kind"] == kind && object["metadata"]["name"] == *name)
        };
        (pod["spec"]["volumes"].as_array().into_iter().flatten())
            .filter_map(|volume| find("PersistentVolumeClaim", &volume["persistentVolumeClaim"]["claimName"]))
            .map(|claim| (claim, find("PersistentVolume", &claim["spec"]["volumeName"])))
            .collect()
    }
}

/// The claims that the ephemeral volume controller would create for a pod as the API server has it.
pub(super) fn ephemeral_claims(pod: &Value) -> Vec<Value> {
    let Value::Object(metadata) = &pod["metadata"] else { panic!("not a pod: {pod}") };
    let claim = |volume: &Value| {
        Some(json!({
            "apiVersion": "v1",
            "kind": "PersistentVolumeClaim",
            "metadata": {
                "name": format!("{}-{}", metadata["name"].as_str()?, volume["name"].as_str()?),
                "namespace": metadata["namespace"],
                "ownerReferences": [
                    {"apiVersion": "v1", "kind": "Pod", "name": metadata["name"], "uid": metadata.get("uid"), "controller": true},
                ],
            },
            "spec": volume.pointer("/ephemeral/volumeClaimTemplate/spec")?,
        }))
    };
    pod["spec"]["volumes"].as_array().into_iter().flatten().filter_map(claim).collect()
}

fn inline_disk(dice: &Dice) -> Value {
    let (id, read_only) = (dice.pick(&["one", "one", "two"]), dice.chance(40));
    match dice.roll(1..=5) {
        1 | 2 => json!({"awsElasticBlockStore": {"volumeID": format!("vol-{id}"), "readOnly": read_only}}),
        3 => json!({"gcePersistentDisk": {"pdName": id, "readOnly": read_only}}),
        4 => {
            let iqn = format!("iqn.2001-04.com.example:{id}");
            json!({"iscsi": {"targetPortal": "127.0.0.1", "iqn": iqn, "lun": dice.roll(0..=1), "readOnly": read_only}})
        }
        _ => {
            let monitors = dice.some(1..=2, &["127.0.0.1", "127.0.0.2"]);
            json!({"rbd": {"monitors": monitors, "image": id, "pool": dice.maybe(20, || "other"), "readOnly": read_only}})
        }
    }
}

fn classes(dice: &Dice, nodes: &[String]) -> Vec<Value> {
    let topology = || {
        let zones = json!({"key": ZONE, "values": dice.some(1..=2, &ZONES)});
        json!({"matchLabelExpressions": [zones, dice.maybe(25, || json!({"key": REGION, "values": ["east"]}))]})
    };
    let mut objects = vec![
        local_class("local"),
        storage_class("zonal").with(json!({"provisioner": EBS, "allowedTopologies": [topology()]})),
        storage_class("tracked").with(json!({"allowedTopologies": dice.maybe(25, || vec![topology()])})),
        storage_class("in-tree").with(json!({"provisioner": "kubernetes.io/aws-ebs"})),
        storage_class("immediate").with(json!({"volumeBindingMode": "Immediate"})),
        csi_driver(DRIVER),
        csi_driver(EBS).with(json!({"spec": {"storageCapacity": false}})),
    ];
    let places =
        ZONES.iter().map(|zone| (ZONE, *zone)).chain(nodes.iter().map(|node| (HOSTNAME, node.as_str())));
    for place in places.filter(|_| dice.chance(55)) {
        let mut capacity =
            storage_capacity(dice.pick(&["tracked", "tracked", "tracked", "zonal"]), place, "");
        capacity["capacity"] = dice.maybe_one(92, &["0", "2Gi", "5Gi", "100Gi"]);
        capacity["maximumVolumeSize"] = dice.maybe_one(30, &["1Gi", "4Gi", "20Gi"]);
        if dice.chance(8) {
            capacity["nodeTopology"] = dice.maybe(50, || json!({}));
        }
        objects.push(capacity);
    }
    objects
}

fn attach_limits(dice: &Dice, node: &str) -> Value {
    let driver = |name| {
        let limit = dice.maybe(85, || json!({"count": dice.pick(&[0, 1, 1, 2, 2, 3, 8])}));
        json!({"name": name, "nodeID": node, "allocatable": limit})
    };
    let migrated = dice.maybe(70, || "kubernetes.io/aws-ebs,kubernetes.io/gce-pd");
    csi_node(node, 0).with(json!({
        "metadata": {"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": migrated}},
        "spec": {"drivers": Value::from_iter(dice.some(1..=3, &[DRIVER, EBS, "pd.csi.storage.gke.io"]).into_iter().map(driver))},
    }))
}

fn attachment(dice: &Dice, index: u32, nodes: &[String], objects: &[Value]) -> Value {
    let name = format!("bound-{}", dice.roll(0..=BOUND_CLAIMS));
    let volume = objects.iter().find(|object| object["metadata"]["name"] == name);
    json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "VolumeAttachment",
        "metadata": {"name": format!("attachment-{index}")},
        "spec": {
            "attacher": volume.and_then(|volume| volume["spec"]["csi"]["driver"].as_str()).unwrap_or(EBS),
            "nodeName": dice.pick(nodes),
            "source": {"persistentVolumeName": name},
        },
    })
}

fn claim_namespace(dice: &Dice) -> &'static str {
    if dice.chance(60) { NAMESPACES[0] } else { dice.pick(&NAMESPACES) }
}

fn reach(dice: &Dice, nodes: &[String]) -> Value {
    let term = || {
        let requirement = match dice.roll(1..=3) {
            1 => json!({"key": HOSTNAME, "operator": "In", "values": dice.some(1..=3, nodes)}),
            2 => json!({"key": ZONE, "operator": "In", "values": dice.some(1..=2, &ZONES)}),
            _ => node_requirement(dice),
        };
        json!({"matchExpressions": [requirement]})
    };
    json!({"required": {"nodeSelectorTerms": dice.list(1..=2, term)}})
}

fn bound_pair(dice: &Dice, index: u32, nodes: &[String]) -> [Value; 2] {
    let (name, namespace) = (format!("bound-{index}"), claim_namespace(dice));
    let modes = [dice.pick(&["ReadWriteOnce", "ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"])];
    let source = match dice.roll(1..=10) {
        1 => json!({"csi": null, "nfs": {"server": "127.0.0.1", "path": "/"}}),
        2 => json!({"csi": null, "awsElasticBlockStore": {"volumeID": dice.pick(&["vol-one", "vol-three"])}}),
        3 | 4 => json!({"csi": {"driver": EBS}}),
        // Two volumes can stand for one disk.
        5 => json!({"csi": {"volumeHandle": "bound-0"}}),
        _ => json!({}),
    };
    // kube-scheduler would look for an in-tree disk's zone under a label of the driver's.
    let confined = if source["awsElasticBlockStore"].is_null() { 30 } else { 0 };
    let labels = json!({
        dice.pick(&[ZONE, ZONE, OLD_ZONE]): dice.maybe(confined, || dice.some(1..=2, &ZONES).join("__")),
        REGION: dice.maybe_one(10, &["east", "west"]),
    });
    let volume = volume(&name, "zonal").with(json!({"spec": source})).with(json!({
        "metadata": {"labels": labels},
        "spec": {
            "accessModes": modes,
            "claimRef": {"namespace": namespace, "name": name},
            "nodeAffinity": dice.maybe(confined, || reach(dice, nodes)),
        },
        "status": {"phase": "Bound"},
    }));
    let claim = claim(&name, "zonal").with(json!({
        "metadata": {
            "namespace": namespace,
            "annotations": {"pv.kubernetes.io/bind-completed": dice.maybe(96, || "yes")},
            "finalizers": dice.maybe(3, || vec!["example.com/keep"]),
        },
        "spec": {"accessModes": modes, "volumeName": if dice.chance(3) { "gone" } else { &name }},
        "status": {"phase": if dice.chance(3) { "Lost" } else { "Bound" }},
    }));
    [volume, claim]
}

fn claim_spec(dice: &Dice, class: &str) -> Value {
    json!({
        "storageClassName": class,
        "accessModes": [if dice.chance(80) { "ReadWriteOnce" } else { dice.pick(&["ReadWriteMany", "ReadWriteOncePod"]) }],
        "resources": {"requests": {"storage": dice.pick(&["1Gi", "2Gi", "3G", "5Gi", "10Gi"])}},
        "volumeMode": dice.maybe_one(15, &["Block", "Filesystem"]),
        "volumeAttributesClassName": dice.maybe(5, || "gold"),
        "selector": dice.maybe(12, || json!({"matchLabels": {"speed": "fast"}})),
    })
}

fn waiting_claim(dice: &Dice, index: u32, nodes: &[String]) -> Value {
    let class =
        if dice.chance(8) { dice.pick(&["immediate", "missing", ""]) } else { dice.pick(&WAITING_CLASSES) };
    let annotations = json!({
        "volume.kubernetes.io/selected-node": dice.maybe_one(10, nodes),
        "volume.beta.kubernetes.io/storage-class": dice.maybe_one(5, &WAITING_CLASSES),
    });
    claim(&format!("waiting-{index}"), class).with(json!({
        "metadata": {"namespace": claim_namespace(dice), "annotations": annotations},
        "spec": claim_spec(dice, class),
    }))
}

/// No two have one size, since kube-scheduler breaks such a tie by chance.
fn free_volume(dice: &Dice, index: u32, nodes: &[String], promised_to: Option<&Value>) -> Value {
    let mut modes = vec!["ReadWriteOnce"];
    modes.extend(dice.chance(40).then_some("ReadWriteMany"));
    let promise = |claim: &Value| {
        let metadata = &claim["metadata"];
        json!({"namespace": metadata["namespace"], "name": metadata["name"], "uid": dice.maybe(20, || "earlier")})
    };
    volume(&format!("free-{index}"), dice.pick(&["local", "local", "local", "zonal", "tracked"])).with(json!({
        "metadata": {
            "labels": {"speed": dice.maybe_one(70, &["fast", "slow"])},
            "finalizers": dice.maybe(5, || vec!["example.com/keep"]),
        },
        "spec": {
            "capacity": {"storage": format!("{}Gi", index + 1)},
            "accessModes": modes,
            "volumeMode": dice.maybe(12, || "Block"),
            "volumeAttributesClassName": dice.maybe(8, || "gold"),
            "nodeAffinity": dice.maybe(90, || reach(dice, nodes)),
            "claimRef": dice.maybe(12, || promised_to.map(promise)),
        },
        "status": {"phase": if dice.chance(90) { "Available" } else { dice.pick(&["Pending", "Released"]) }},
    }))
}
