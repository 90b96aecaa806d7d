//! The chart's optional objects and its pods' confinement, as a real API server judges them.

use lockstep_tests::*;

use crate::{accounts, values::object};

const REFUSAL: &str = "only those in the admissionPolicy of Lockstep may set, change or remove";
const COMMIT: &str = "scheduling.lockstep/commit";

#[test]
#[ignore = "run hack/test-install"]
fn the_deployments_are_restricted_and_every_option_is_valid() {
    let lab = Lab::with(Crds::None);
    let gates = json!({"OOMScoreAdj": true, "GPUEnvInject": true, "HamiCoreVGPUMonitor": true});
    let mut values = json!({
        "image": {"pullSecrets": ["login"]},
        "scheduler": {"lease": {"namespace": "default"}, "podLabels": {"team": "1"}},
        "koordlet": {"featureGates": gates, "failurePolicy": "Fail"},
        "monitoring": {"dashboard": true, "labels": {"release": "prometheus"}},
        "networkPolicy": {"enabled": true, "from": [{"podSelector": {}}]},
    });
    lab.helm("install", &values).finish().unwrap();

    values["monitoring"]["rules"] = true.into();
    let objects = render_chart(&values).unwrap();
    let file = |name: &str| read_manifests(&chart().join("monitoring").join(name)).remove(0);
    assert_eq!(object(&objects, "PrometheusRule", "alerts")["spec"], file("alerts.yaml"));
    let dashboard = object(&objects, "ConfigMap", "dashboard")["data"]["lockstep.json"].as_str().unwrap();
    assert_eq!(serde_json::from_str::<Value>(dashboard).unwrap(), file("dashboard.json"));

    let labels = json!({"pod-security.kubernetes.io/enforce": "restricted"});
    lab.client().send(
        "POST",
        "/api/v1/namespaces",
        &json!({"metadata": {"name": "strict", "labels": labels}}),
    );
    for (kind, component, status) in
        [("Deployment", "scheduler", 201), ("Deployment", "controller", 201), ("DaemonSet", "koordlet", 403)]
    {
        let mut pod = object(&objects, kind, component)["spec"]["template"].clone();
        pod["metadata"]["name"] = component.into();
        let response = lab.client().try_send("POST", "/api/v1/namespaces/strict/pods", &pod).unwrap();
        assert_eq!(response.status, status, "{response:?}");
    }
}

#[test]
#[ignore = "run hack/test-install"]
fn only_allowed_users_set_the_annotations_that_grant() {
    let lab = Lab::with(Crds::None);
    lab.helm("install", &json!({})).finish().unwrap();
    let kubeconfig = ordinary_user(&lab);
    let kubectl = |args: &[&str]| {
        Launch::kubernetes("kubectl").file("kubeconfig", &kubeconfig).args(["--namespace=ml"]).args(args)
    };
    let create = |pod: &Pods| {
        kubectl(&["create", "--dry-run=server"]).file("filename", pod.manifest(0).to_string()).finish()
    };
    let assert_refused = |outcome: Result<String, String>, key: &str| {
        let error = outcome.expect_err(key);
        assert!(error.contains(&format!("{REFUSAL} {key}")), "{error}");
    };

    let cpus = "scheduling.koordinator.sh/resource-status";
    let pinned = pod("pinned").annotation(cpus, r#"{"cpuset":"0"}"#);
    wait_for("the policy to be in force", || {
        let outcome = create(&pinned);
        require(outcome.as_ref().is_err_and(|error| error.contains(REFUSAL)), outcome)
    });
    for key in [
        COMMIT,
        "tolerate-missing-nri-plugins.noderesource.dev/container.ephemeral-and-added-later",
        "scheduling.koordinator.sh/device-allocated",
        "koordinator.sh/oom-score-adj",
        "koordinator.sh/oom-score-adj-spec",
        "koordinator.sh/cpuQOS",
        "tolerate-missing-nri-plugins.noderesource.dev/container.main",
    ] {
        assert_refused(create(&pod("greedy").annotation(key, "")), key);
    }
    let bypass = "runtimeproxy.koordinator.sh/skip-hookserver";
    assert_refused(create(&pod("unhooked").label(bypass, "true")), bypass);
    let class = "koordinator.sh/qosClass";
    assert_refused(create(&pod("system").label(class, "SYSTEM")), class);
    let critical = pod("critical").spec(json!({"priorityClassName": "system-node-critical"}));
    let (add_on, handover) =
        (critical.clone().scheduler("default-scheduler"), "scheduling.koordinator.sh/scheduler-name");
    create(&add_on).unwrap();
    lab.create(&add_on);
    for outcome in [
        create(&critical.named("direct")),
        create(&add_on.clone().named("labelled").label(handover, SCHEDULER_NAME)),
        kubectl(&["label", "pod", "critical-0", &format!("{handover}={SCHEDULER_NAME}")]).finish(),
    ] {
        assert!(outcome.as_ref().is_err_and(|error| error.contains("a system class")), "{outcome:?}");
    }
    create(&pod("plain")).unwrap();
    create(&gang("member", 1).label(class, "BE")).unwrap();

    // An administrator may, and the owner can still change the rest of such a pod.
    lab.create(&[&pinned, &pod("plain")]);
    kubectl(&["annotate", "pod", "pinned-0", "note=kept"]).finish().unwrap();
    assert_refused(
        kubectl(&["annotate", "pod", "pinned-0", "--overwrite", &format!("{cpus}={{}}")]).finish(),
        cpus,
    );
    assert_refused(kubectl(&["annotate", "pod", "pinned-0", &format!("{cpus}-")]).finish(), cpus);
    let mut metadata = json!({"name": "plain-0", "annotations": {cpus: "{}"}});
    let patch = json!({"metadata": metadata}).to_string();
    assert_refused(
        kubectl(&["patch", "pod", "plain-0", "--subresource=status", "--patch", &patch]).finish(),
        cpus,
    );
    let bind = |metadata: &Value| {
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": "n"}});
        kubectl(&["create", "--raw=/api/v1/namespaces/ml/pods/plain-0/binding"])
            .file("filename", binding.to_string())
            .finish()
    };
    assert_refused(bind(&metadata), cpus);
    metadata["annotations"] = json!({COMMIT: "{}"});
    assert_refused(bind(&metadata), COMMIT);
    metadata["annotations"] = Value::Null;
    kubectl(&["label", "pod", "plain-0", &format!("{QUOTA}/name=own")]).finish().unwrap();
    bind(&metadata).unwrap();
    for change in
        [["label", &format!("{QUOTA}/name-")], ["annotate", "scheduling.volcano.sh/queue-name=root"]]
    {
        let outcome = kubectl(&[change[0], "pod", "plain-0", change[1]]).finish();
        assert!(outcome.as_ref().is_err_and(|error| error.contains("change the queue")), "{outcome:?}");
    }

    schedulers_and_controllers_keep_working(&lab);
}

fn schedulers_and_controllers_keep_working(lab: &Lab) {
    let send = |account: &str, path: &str, object: Value| {
        let kubectl = Launch::kubernetes("kubectl").flag("kubeconfig", lab.kubeconfig().display());
        let kubectl = kubectl.flag("as", format!("system:serviceaccount:{account}"));
        kubectl.args(["create", "--raw", path]).file("filename", object.to_string()).finish()
    };
    let waiting = pods("waiting", 3);
    lab.create(&waiting);
    // Our scheduler, and any other whose role lets it bind every pod.
    for (index, account) in
        ["lockstep-system:lockstep-scheduler", "kube-system:daemon-set-controller"].iter().enumerate()
    {
        let metadata = json!({"name": format!("waiting-{index}"), "annotations": {COMMIT: "{}"}});
        let binding =
            json!({"apiVersion": "v1", "kind": "Binding", "metadata": metadata, "target": {"name": "n"}});
        send(account, &format!("/api/v1/namespaces/ml/pods/waiting-{index}/binding"), binding).unwrap();
    }

    // Koordinator's scheduler patches a pod before it binds it.
    lab.create(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "RoleBinding",
        "metadata": {"name": "koordinator", "namespace": NAMESPACE},
        "roleRef": {"kind": "Role", "name": "user"},
        "subjects": [{"kind": "ServiceAccount", "name": "koord-scheduler", "namespace": "koordinator-system"}],
    }));
    wait_for("Koordinator's scheduler to pin a pod", || {
        (Launch::kubernetes("kubectl").flag("kubeconfig", lab.kubeconfig().display()))
            .args(["--as=system:serviceaccount:koordinator-system:koord-scheduler", "--namespace=ml"])
            .args(["annotate", "pod", "waiting-2", "scheduling.koordinator.sh/resource-status={}"])
            .finish()
    });

    lab.ensure_namespace("koordinator-system");
    let unhooked = pod("koordlet").label("runtimeproxy.koordinator.sh/skip-hookserver", "true");
    let create = |controller: &str, namespace: &str, pod: &Pods| {
        let path = format!("/api/v1/namespaces/{namespace}/pods?dryRun=All");
        send(
            &format!("kube-system:{controller}-controller"),
            &path,
            pod.clone().namespace(namespace).manifest(0),
        )
    };
    create("daemon-set", "koordinator-system", &unhooked).unwrap();
    for controller in ["daemon-set", "job", "replicaset", "statefulset"] {
        create(controller, "ml", &gang("member", 1)).unwrap();
        let error = create(controller, "ml", &pod("forged").annotation(COMMIT, "{}")).unwrap_err();
        assert!(error.contains(REFUSAL), "{controller}: {error}");
    }
}

/// The kubeconfig of someone who may do anything to the pods of one namespace.
fn ordinary_user(lab: &Lab) -> String {
    let metadata = json!({"name": "user", "namespace": NAMESPACE});
    let rules =
        json!([{"apiGroups": [""], "resources": ["pods", "pods/status", "pods/binding"], "verbs": ["*"]}]);
    let rbac = "rbac.authorization.k8s.io/v1";
    lab.create(&[
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata}),
        json!({"apiVersion": rbac, "kind": "Role", "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": rbac,
            "kind": "RoleBinding",
            "metadata": metadata,
            "roleRef": {"kind": "Role", "name": "user"},
            "subjects": [{"kind": "ServiceAccount", "name": "user"}],
        }),
    ]);
    accounts::kubeconfig(lab, NAMESPACE, "user")
}
