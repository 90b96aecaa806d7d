//! The table in `docs/failure-policies.md`: one test for each row, and one pod for each cell.

use lockstep_tests::node::Transport::{self, Nri, Proxy};
use lockstep_tests::node::{Node, eventually};
use lockstep_tests::{Pods, Value, require};

use self::Outcome::{Hooked, Refused, Unhooked};
use crate::pods::*;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Outcome {
    /// The container is created with the output of every hook that works.
    Hooked,
    /// The container is created as kubelet asked.
    Unhooked,
    /// The container is not created.
    Refused,
}

// The server policy, the plugin policy, and what follows from a hook error, a killed agent and a frozen one.
node_tests! {
    nri_ignore_ignore => row(Nri, "Ignore", "Ignore", [Hooked, Unhooked, Unhooked]);
    nri_ignore_fail => row(Nri, "Ignore", "Fail", [Refused, Unhooked, Unhooked]);
    nri_fail_ignore => row(Nri, "Fail", "Ignore", [Hooked, Unhooked, Unhooked]);
    nri_fail_fail => row(Nri, "Fail", "Fail", [Refused, Unhooked, Unhooked]);
    proxy_ignore_ignore => row(Proxy, "Ignore", "Ignore", [Hooked, Unhooked, Unhooked]);
    proxy_ignore_fail => row(Proxy, "Ignore", "Fail", [Unhooked, Unhooked, Unhooked]);
    proxy_fail_ignore => row(Proxy, "Fail", "Ignore", [Hooked, Refused, Refused]);
    proxy_fail_fail => row(Proxy, "Fail", "Fail", [Refused, Refused, Refused]);
}

fn row(transport: Transport, server: &str, plugin: &str, [on_error, when_killed, when_frozen]: [Outcome; 3]) {
    let node = Node::start("2.1", transport);
    let server_flag = format!("--runtime-hooks-failure-policy={server}");
    let plugin_flag = format!("--runtime-hooks-plugin-failure-policy={plugin}");
    let start_agent = || node.agent(&[GATES, &server_flag, &plugin_flag]);
    let agent = start_agent();
    if transport == Nri {
        assert_eq!(agent.log().contains("required_plugins"), server == "Fail", "{}", agent.log());
    }

    // One hook first fails on the sandbox, the other only on the container.
    let healthy = batch("healthy");
    let broken = [
        (
            batch("bad-cpuset").annotation(RESOURCE_STATUS, "{"),
            "CPUSetAllocator",
            "CPUSetAllocator",
            RESOURCE_STATUS,
        ),
        (batch("bad-gpu").annotation(DEVICES, "{"), "GPUEnvInject", "gpu env inject", DEVICES),
    ];
    node.create(&healthy);
    for (pod, ..) in &broken {
        node.create(pod);
    }
    expect(&node, &healthy, Hooked, "");
    for (pod, hook, metric_label, cause) in &broken {
        expect(&node, pod, on_error, hook);
        node.wait_warning(pod, &["RuntimeHookFailed", hook, cause]);
        assert!(agent.metric("koordlet_runtime_hook_failures_total", &[("hook", metric_label)]) > 0.0);
        // Their retries would only add load.
        node.cluster().delete(&node.own(pod));
    }

    agent.kill();
    let orphan = batch("killed");
    let exempt = batch("exempt").label("runtimeproxy.koordinator.sh/skip-hookserver", "true");
    node.create(&orphan);
    node.create(&exempt);
    expect(&node, &orphan, when_killed, "cannot reach");
    // As the agent's own pod must.
    expect(&node, &exempt, Unhooked, "");
    let agent = start_agent();
    expect_recovery(&node, &orphan, when_killed);

    agent.freeze();
    let waiting = batch("frozen");
    node.create(&waiting);
    expect(&node, &waiting, when_frozen, "no reply");
    agent.thaw();
    expect_recovery(&node, &waiting, when_frozen);
}

/// Judges by the spec that runc was given, which the reconciler cannot change.
#[track_caller]
fn expect(node: &Node, pod: &Pods, outcome: Outcome, cause: &str) {
    if outcome == Refused {
        eventually(&format!("kubelet to report a refusal with {cause:?}"), || {
            let mut warnings = node.warnings(pod);
            warnings.retain(|warning| {
                warning.starts_with("Failed: ") || warning.starts_with("FailedCreatePodSandBox: ")
            });
            require(warnings.iter().any(|warning| warning.contains(cause)), warnings)
        });
        let status = node.read(pod)["status"].take();
        assert_eq!(status["containerStatuses"][0]["containerID"], Value::Null, "{status}");
    } else {
        let limit = node.wait_running(pod).spec()["linux"]["resources"]["memory"]["limit"].to_string();
        assert_eq!(if limit == BATCH_MEMORY { Hooked } else { Unhooked }, outcome, "the limit is {limit}");
    }
}

/// With the agent back, a refused pod starts with its hooks, and one that slipped through is repaired.
#[track_caller]
fn expect_recovery(node: &Node, pod: &Pods, earlier: Outcome) {
    if earlier == Refused {
        node.nudge(pod);
        expect(node, pod, Hooked, "");
    }
    node.wait_running(pod).wait_cgroups(&[BATCH_VALUES, BATCH_POD_VALUES].concat());
}
