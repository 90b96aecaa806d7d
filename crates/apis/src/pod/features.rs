//! Which declared features a pod needs of its node, as Kubernetes 1.37 infers them.

use super::wire::Spec;
use crate::features::Feature;

pub(super) fn needed(spec: &Spec) -> Vec<Feature> {
    let containers = || spec.init_containers.iter().chain(&spec.containers);
    let is_needed = |feature: &Feature| match feature {
        Feature::RestartAllContainers => containers()
            .flat_map(|container| &container.restart_policy_rules)
            .any(|rule| rule.action == "RestartAllContainers"),
        Feature::UserNamespacesHostNetwork => spec.host_network && spec.host_users == Some(false),
        Feature::BindMountOptions => containers()
            .flat_map(|container| &container.volume_mounts)
            .any(|mount| !mount.bind_mount_options.is_empty()),
    };
    Feature::ALL.into_iter().filter(is_needed).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::pod::Pod;

    #[test]
    fn only_the_fields_that_kubelet_must_know_need_a_feature() {
        let rule = |action| json!([{"restartPolicyRules": [{"action": action}]}]);
        let mount =
            |options: &[&str]| json!([{"volumeMounts": [{"name": "a", "bindMountOptions": options}]}]);
        for (spec, expected) in [
            (json!({"containers": rule("Restart"), "initContainers": mount(&[])}), None),
            (json!({"hostNetwork": true}), None),
            (json!({"hostNetwork": true, "hostUsers": true}), None),
            (json!({"hostUsers": false}), None),
            (json!({"hostNetwork": true, "hostUsers": false}), Some("UserNamespacesHostNetworkSupport")),
            (
                json!({"initContainers": rule("RestartAllContainers")}),
                Some("RestartAllContainersOnContainerExits"),
            ),
            (json!({"containers": mount(&["noexec"])}), Some("VolumeBindMountOptions")),
        ] {
            let pod = Pod::from_json(&json!({"spec": spec}).to_string()).unwrap();
            let names: Vec<_> = pod.needs.features.iter().map(|feature| feature.name()).collect();
            assert_eq!(names, expected.as_slice(), "{spec}");
        }
    }
}
