//! Volumes, with Kubernetes' own controllers. The tests play the provisioner.

mod bound;
mod existing;
mod provisioned;

use lockstep_tests::*;

/// The members of a gang, each with a claim of its own that has the member's name.
fn with_own_claims(members: &Pods, class: &str) -> (Vec<Pods>, Vec<Value>) {
    let member = |(index, pod): (usize, &Value)| {
        let name = pod["metadata"]["name"].as_str().unwrap();
        (members.numbered(index..index + 1).claim(name), claim(name, class))
    };
    members.manifests().iter().enumerate().map(member).unzip()
}

fn with_access(object: Value, mode: &str) -> Value {
    object.with(json!({"spec": {"accessModes": [mode]}}))
}

fn zone(name: &str, nodes: usize) -> Nodes {
    lockstep_tests::nodes(name, nodes).label(ZONE, name)
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}
