//! Dresses pods and nodes up to the size that they have in a production cluster.

use lockstep_tests::{Value, With, ZONE, json};

const IMAGES_PER_NODE: usize = 50;
const IMAGES_IN_USE: usize = 200;
const JOB_IMAGES: usize = 20;
/// One report in this many follows a pull, and changes the node's images.
const REPORTS_PER_PULL: usize = 10;

fn image(index: usize) -> String {
    format!("registry.example.com/machine-learning/image-{index}:v1.{index}.0")
}

/// Adds what an indexed Job and admission add, and a training container's settings. The name must end in an index.
pub(crate) fn pod(mut pod: Value) -> Value {
    let name = pod["metadata"]["name"].as_str().expect("a named pod").to_owned();
    let (job, index) = name.rsplit_once('-').expect("a numbered pod");
    let mut random =
        fastrand::Rng::with_seed(job.bytes().fold(0, |seed: u64, it| seed.rotate_left(7) ^ u64::from(it)));
    let uid = format!("{:08x}-0000-4000-8000-{:012x}", random.u32(..), random.u64(..1 << 48));
    let image = image(random.usize(..JOB_IMAGES));
    // Each pod's token volume has a name of its own.
    let token = format!("kube-api-access-{:05x}", (random.u32(..) ^ index.parse::<u32>().unwrap_or(0)) >> 12);

    let setting =
        |index| json!({"name": format!("TRAINING_SETTING_{index}"), "value": format!("/data/{job}/{index}")});
    let field = |path| json!({"fieldRef": {"apiVersion": "v1", "fieldPath": path}});
    let rank = json!({"name": "RANK", "valueFrom": field("metadata.labels['batch.kubernetes.io/job-completion-index']")});
    let container = &mut pod["spec"]["containers"][0];
    *container = container.take().with(json!({
        "image": image,
        "command": ["torchrun", "--nnodes=auto", format!("--rdzv-endpoint={job}-0.{job}:29500"), "train.py"],
        "env": Vec::from_iter((0..36).map(setting).chain([rank])),
        "ports": [{"name": "rendezvous", "containerPort": 29500}],
        "volumeMounts": [
            {"name": "shm", "mountPath": "/dev/shm"},
            {"name": token, "mountPath": "/var/run/secrets/kubernetes.io/serviceaccount", "readOnly": true},
        ],
    }));
    let sources = json!([
        {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
        {"configMap": {"name": "kube-root-ca.crt", "items": [{"key": "ca.crt", "path": "ca.crt"}]}},
        {"downwardAPI": {"items": [field("metadata.namespace").with(json!({"path": "namespace"}))]}},
    ]);
    let tolerate =
        |key| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300});
    pod.with(json!({
        "metadata": {
            "generateName": format!("{name}-"),
            "labels": {
                "batch.kubernetes.io/controller-uid": uid,
                "batch.kubernetes.io/job-completion-index": index,
                "batch.kubernetes.io/job-name": job,
                "controller-uid": uid,
                "job-name": job,
                "app.kubernetes.io/name": "trainer",
                "team": format!("team-{}", random.usize(..20)),
            },
            "annotations": {"batch.kubernetes.io/job-completion-index": index},
            // The owner is never created, and pods would wait for one of a kind that the scheduler reads.
            "ownerReferences": [
                {"apiVersion": "example.com/v1", "kind": "Run", "name": job, "uid": uid, "controller": true, "blockOwnerDeletion": true},
            ],
        },
        "spec": {
            "hostname": name,
            "subdomain": job,
            "serviceAccountName": "default",
            "tolerations": [tolerate("node.kubernetes.io/not-ready"), tolerate("node.kubernetes.io/unreachable")],
            "volumes": [
                {"name": "shm", "emptyDir": {"medium": "Memory"}},
                {"name": token, "projected": {"defaultMode": 420, "sources": sources}},
            ],
        },
    }))
}

/// Adds what a kubelet and a cloud provider add.
pub(crate) fn node(node: Value, index: usize) -> Value {
    let address = format!("10.{}.{}.{}", 1 + index / 65_536, index / 256 % 256, index % 256);
    node.with(json!({
        "metadata": {
            "labels": {
                "kubernetes.io/arch": "amd64",
                "kubernetes.io/os": "linux",
                "node.kubernetes.io/instance-type": "accelerated",
                "topology.kubernetes.io/region": "region-1",
                ZONE: format!("zone-{}", index % 3),
            },
            "annotations": {
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
        },
        "spec": {"providerID": format!("example:///region-1/instance-{index:016x}")},
        "status": {
            "addresses": [{"type": "InternalIP", "address": address}],
            "conditions": conditions(0),
            "images": images(index),
            "nodeInfo": {
                "architecture": "amd64",
                "bootID": format!("{index:032x}"),
                "containerRuntimeVersion": "containerd://2.1.4",
                "kernelVersion": "6.8.0",
                "kubeletVersion": "v1.34.3",
                "machineID": format!("{index:032x}"),
                "operatingSystem": "linux",
                "osImage": "Debian GNU/Linux 13",
                "systemUUID": format!("{index:032x}"),
            },
        },
    }))
}

/// A merge patch for a node's status.
pub(crate) fn node_report(turn: usize) -> Value {
    let mut report = json!({"status": {"conditions": conditions(1 + turn)}});
    if turn.is_multiple_of(REPORTS_PER_PULL) {
        report["status"]["images"] = images(turn + 1);
    }
    report
}

/// Node `n + 1` differs from node `n` by one image.
fn images(first: usize) -> Value {
    let entry = |offset| {
        let index = (first + offset) % IMAGES_IN_USE;
        let digest = format!("registry.example.com/machine-learning/image-{index}@sha256:{index:064x}");
        json!({"names": [digest, image(index)], "sizeBytes": (1 + index % 40) * 100_000_000})
    };
    (0..IMAGES_PER_NODE).map(entry).collect()
}

fn conditions(beat: usize) -> Value {
    let condition = |(kind, status): (&str, &str)| {
        json!({
            "type": kind,
            "status": status,
            "reason": format!("Kubelet{kind}Is{status}"),
            "message": format!("the kubelet finds that {kind} is {status}"),
            "lastTransitionTime": crate::rig::at(0),
            "lastHeartbeatTime": crate::rig::at(beat as i64),
        })
    };
    let all =
        [("MemoryPressure", "False"), ("DiskPressure", "False"), ("PIDPressure", "False"), ("Ready", "True")];
    all.into_iter().map(condition).collect()
}

#[cfg(test)]
mod tests {
    use lockstep_tests::{Objects, nodes};

    use super::*;

    #[test]
    fn objects_are_as_large_as_the_benchmarks_claim() {
        let size = pod(crate::race::workloads::job("job", 8).manifest(0)).to_string().len();
        assert!(size >= 4_000, "{size}");
        let node = node(nodes("node", 1).manifests().remove(0), 0);
        assert_eq!(node["status"]["images"].as_array().unwrap().len(), 50);
    }
}
