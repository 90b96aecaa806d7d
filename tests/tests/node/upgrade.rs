//! `helm upgrade` from the last release's own chart and images, which `hack/test-upgrade` builds.

use std::path::{Path, PathBuf};

use lockstep_tests::node::{WholeCluster, eventually};
use lockstep_tests::*;

use crate::tenant::{DEFAULT_DAEMONS, add_gpus, members, open_namespace, wait_containers};

node_tests! {
    leaves_a_running_gang_alone_and_completes_a_half_bound_one => match std::env::var_os("LOCKSTEP_RELEASED") {
        Some(released) => upgrade_from(&PathBuf::from(released)),
        None => skip("the upgrade needs a build of the last release; run hack/test-upgrade"),
    };
}

/// `released` has that release's sources, and its programs in `target/debug`.
fn upgrade_from(released: &Path) {
    let whole = WholeCluster::start();
    let (node, cluster) = (&whole.node, whole.node.cluster());
    whole.load_images(|output| {
        let script = Launch::new(released.join("hack/images")).args(["--tag", "released", REGISTRY]);
        script.args([Path::new("--binaries"), &released.join("target/debug"), Path::new("--output"), output])
    });
    let helm = |command: &str, chart: &Path| {
        (tool("helm").args([command, "lockstep"]).args([chart]).args(["--create-namespace"]))
            .flag("namespace", CHART_NAMESPACE)
            .flag("kubeconfig", cluster.kubeconfig().display())
    };
    let viewers = "scheduler.viewers[0].kind=Group,scheduler.viewers[0].name=system:serviceaccounts:audit";
    let install = helm("install", &released.join("charts/lockstep"))
        .flag("set", format!("image.registry={REGISTRY},image.tag=released,{viewers}"));
    let old = whole.roll_out(install, &DEFAULT_DAEMONS);
    add_gpus(node, 6);
    open_namespace(cluster, NAMESPACE);

    let running = members(NAMESPACE, "running", 2);
    cluster.create(&running);
    let containers = wait_containers(node, &running);
    let half = members(NAMESPACE, "half", 4);
    let refusals = ["half-2", "half-3"].map(|pod| cluster.refuse_binds(pod, "not yet"));
    cluster.create(&half);
    let (bound, rest) = (half.numbered(0..2), half.numbered(2..4));
    let first_containers = wait_containers(node, &bound);
    let marks = || {
        cluster
            .read(&[&running, &bound])
            .iter()
            .map(|pod| pod["metadata"]["annotations"].clone())
            .collect::<Vec<_>>()
    };
    let old_marks = marks();
    assert!(old_marks.iter().all(|annotations| annotations["scheduling.lockstep/commit"].is_string()));

    let upgrade = helm("upgrade", &chart()).args(["--reset-then-reuse-values", "--set", "image.tag="]);
    let new = whole.roll_out(upgrade, &DEFAULT_DAEMONS);
    assert!(new.iter().all(|pod| {
        old.iter().all(|old| old["spec"]["containers"][0]["image"] != pod["spec"]["containers"][0]["image"])
    }));
    let viewer = Tenant::new(cluster.ordinary_user("audit", "viewer"));
    eventually("the new leader to know the start as interrupted", || {
        let printed = viewer.gang("describe ml/half -ojson", "");
        require(printed.out.contains(r#""phase": "Interrupted""#), printed)
    });
    assert_eq!(cluster.bound(&rest), 0);

    drop(refusals);
    wait_containers(node, &rest);
    assert_eq!(
        (wait_containers(node, &running), wait_containers(node, &bound)),
        (containers, first_containers)
    );
    assert_eq!(marks(), old_marks);
    eventually("both gangs to count as started", || {
        let printed = viewer.gang("list -n ml", "");
        require(printed.out.matches("Started").count() == 2, printed)
    });
}
