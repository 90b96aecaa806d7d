//! The file in the host's `/etc` by which `koord-runtime-proxy` finds koordlet, and learns its failure policy.

use lockstep_tests::*;

#[test]
#[ignore = "run hack/test-install"]
fn an_upgrade_from_fail_to_ignore_can_still_rewrite_it() {
    let lab = Lab::with(Crds::None);
    let path = format!("/apis/apps/v1/namespaces/{CHART_NAMESPACE}/daemonsets/lockstep-koordlet");
    for (command, policy, is_mounted) in
        [("install", "Fail", true), ("upgrade", "Ignore", true), ("upgrade", "Ignore", false)]
    {
        lab.helm(command, &json!({"koordlet": {"failurePolicy": policy}})).finish().unwrap();
        let volumes = lab.client().get::<Value>(&path)["spec"]["template"]["spec"]["volumes"].to_string();
        assert_eq!(
            volumes.contains("/etc/runtime/hookserver.d"),
            is_mounted,
            "{command} with {policy}: {volumes}"
        );
    }
}
