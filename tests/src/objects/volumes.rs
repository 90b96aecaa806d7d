//! Storage: classes, volumes, claims, and what CSI drivers publish.

use serde_json::{Value, json};

use super::{NAMESPACE, With};

/// The CSI driver of classes and volumes, unless told otherwise.
pub const DRIVER: &str = "disk.example.com";

fn storage_object(kind: &str, name: &str) -> Value {
    json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}})
}

/// A class whose volumes [`DRIVER`] provisions once a node is chosen.
pub fn storage_class(name: &str) -> Value {
    storage_object("StorageClass", name)
        .with(json!({"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"}))
}

/// A class whose claims get one of the existing volumes once a node is chosen.
pub fn local_class(name: &str) -> Value {
    storage_class(name).with(json!({"provisioner": "kubernetes.io/no-provisioner"}))
}

/// A PersistentVolume of 1 GiB that every node can reach.
pub fn volume(name: &str, class: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            "storageClassName": class,
            "capacity": {"storage": "1Gi"},
            "accessModes": ["ReadWriteOnce"],
            "csi": {"driver": DRIVER, "volumeHandle": name},
        },
    })
}

/// The fields that confine a [`volume`] to the nodes with this label.
pub fn only_on(key: &str, value: &str) -> Value {
    let term = json!({"matchExpressions": [{"key": key, "operator": "In", "values": [value]}]});
    json!({"spec": {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}})
}

/// A PersistentVolumeClaim for 1 GiB.
pub fn claim(name: &str, class: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "namespace": NAMESPACE},
        "spec": {
            "storageClassName": class,
            "accessModes": ["ReadWriteOnce"],
            "resources": {"requests": {"storage": "1Gi"}},
        },
    })
}

/// Says that a driver publishes its [`storage_capacity`].
pub fn csi_driver(name: &str) -> Value {
    storage_object("CSIDriver", name).with(json!({"spec": {"storageCapacity": true}}))
}

/// Says that a node can attach only so many volumes of [`DRIVER`].
pub fn csi_node(node: &str, limit: u32) -> Value {
    let driver = json!({"name": DRIVER, "nodeID": node, "allocatable": {"count": limit}});
    storage_object("CSINode", node).with(json!({"spec": {"drivers": [driver]}}))
}

/// What a class can still provision for the nodes with this label.
pub fn storage_capacity(class: &str, (key, value): (&str, &str), capacity: &str) -> Value {
    storage_object("CSIStorageCapacity", &format!("{class}-{value}")).with(json!({
        "metadata": {"namespace": NAMESPACE},
        "storageClassName": class,
        "nodeTopology": {"matchLabels": {key: value}},
        "capacity": capacity,
    }))
}
