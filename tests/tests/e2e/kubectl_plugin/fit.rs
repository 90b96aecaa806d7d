//! `fit`, against what the cluster then does.

use std::collections::BTreeSet;

use super::*;

fn each(pods: &Value, field: &str) -> Vec<String> {
    pods.as_array().unwrap().iter().map(|pod| pod[field].as_str().unwrap().to_owned()).collect()
}

fn stored_versions(lab: &Lab) -> Vec<Value> {
    let paths = ["/api/v1/pods", "/apis/batch/v1/jobs", "/apis/scheduling.x-k8s.io/v1alpha1/podgroups"];
    let objects = paths.into_iter().flat_map(|path| lab.client().list::<Value>(path));
    objects.map(|object| object["metadata"]["resourceVersion"].clone()).collect()
}

#[test]
fn jobs_start_where_fit_said_and_wait_when_it_said_so() {
    let lab = Lab::new();
    lab.create(&nodes("n", 4).gpus(8));
    let (_controllers, scheduler) = (lab.controllers(), lab.scheduler());
    let example = |name| repository().join(format!("examples/{name}.yaml"));
    let fit =
        |name| lab.kubectl_gang(&scheduler).args(["fit", "-ojson", "-f"]).args([example(name)]).run(b"");
    let apply = |name, count| {
        lab.apply(&example(name));
        wait_for("the Job's pods", || {
            let mut pods =
                lab.client().list::<Value>(&format!("/api/v1/pods?labelSelector=job-name%3D{name}"));
            pods.sort_by_key(|pod| pod["metadata"]["name"].to_string());
            require(pods.len() == count, pods.len()).map(|()| pods)
        })
    };

    let first = fit("pretrain");
    assert_eq!((first.code, &*first.err), (Some(0), ""));
    assert_eq!(stored_versions(&lab), [Value::Null; 0]);
    let (mut real, mut foretold) =
        (lab.wait_bound(&apply("pretrain", 6)), each(&first.json()["jobs"][0]["placed"], "node"));
    // Equal pods may swap places, since the real ones are created in no fixed order.
    real.sort();
    foretold.sort();
    assert_eq!(real, foretold);

    let second = fit("finetune");
    assert_eq!(second.code, Some(1));
    lab.wait_pending(&apply("finetune", 4), second.json()["jobs"][0]["reason"].as_str().unwrap());
}

#[test]
fn the_victims_are_those_that_fit_named_and_asking_evicts_nobody() {
    let lab = Lab::new();
    lab.create(&nodes("n", 3).gpus(8));
    lab.create(&[pod("a").gpus(8).on("n-0"), pod("b").gpus(8).on("n-1").priority(Priority::High)]);
    let scheduler = lab.scheduler_with(&coscheduling_config(json!({"enablePreemption": true})));
    let train = gang("train", 2).gpus(8).priority(Priority::Urgent).dialect(Dialect::SchedulerPlugins);
    let manifests = list(&[train.pod_group(), train.manifests()]);

    let before = stored_versions(&lab);
    let text = gang_says(&lab, &scheduler, "fit -f -", &manifests);
    assert_has(text.success(), &["gang ml/train would start after evictions", "evict 1 pod: n-0 ml/a-0"]);
    let forecast = gang_says(&lab, &scheduler, "fit -f - -o json", &manifests).json()["jobs"][0].take();
    lab.catch_up();
    let after = stored_versions(&lab);
    assert!(before.iter().all(|version| after.contains(version)) && scheduler.holds().is_empty());

    lab.submit(&train);
    lab.wait_nominated(&train);
    wait_for("the victims to be deleted", || {
        let named: BTreeSet<_> = each(&forecast["victims"], "name").into_iter().collect();
        require(lab.terminating() == named, lab.terminating())
    });
    lab.kubelet().sync();
    assert_eq!(lab.wait_bound(&train), each(&forecast["placed"], "node"));
}

#[test]
fn admission_counts_where_the_user_may_try_it() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).offer("cpu", 4));
    let limits = json!([{"type": "Container", "default": {"cpu": "3"}, "max": {"cpu": "3"}}]);
    let metadata = json!({"name": "usual", "namespace": "limited"});
    lab.create(
        &json!({"apiVersion": "v1", "kind": "LimitRange", "metadata": metadata, "spec": {"limits": limits}}),
    );
    let scheduler = lab.scheduler();
    let train = gang("train", 2).namespace("limited");
    let ask = |line, pods: &Pods| gang_says(&lab, &scheduler, line, list(pods));

    wait_for("the LimitRange to apply", || {
        let fit = ask("fit -f -", &train);
        require(fit.code == Some(1) && fit.out.contains("cpu=3"), fit)
    });
    ask("fit -f - --skip-admission", &train).success();
    ask("fit -f -", &train.clone().request("cpu", 4)).assert_error(&[
        "Pod \"train-0\"",
        "would refuse",
        "cpu",
    ]);
    ask("fit -f -", &train.clone().spec(json!({"nodeSelecter": {}}))).assert_error(&["spec.nodeSelecter"]);

    let homeless = ask("fit -f -", &train.clone().namespace("absent"));
    assert_has(homeless.success(), &["would start now"]);
    assert_has(&homeless.err, &["warning: ", "\"absent\" not found"]);
    let user = lab.kubectl_gang(&scheduler).file("kubeconfig", lab.ordinary_user("limited", "user"));
    let rightless = user.args(["fit", "-f-"]).run(list(&train).to_string().as_bytes());
    assert_eq!((rightless.code, rightless.err.lines().count()), (Some(0), 1), "{rightless:?}");
    assert_has(&rightless.err, &["warning: ", "cannot create resource \"pods\""]);

    let class = json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "new"}, "value": 77});
    let classy = train.spec(json!({"priorityClassName": "new"}));
    ask("fit -f -", &classy).assert_error(&["PriorityClass", "new"]);
    let both = gang_says(&lab, &scheduler, "fit -f - -o json", list(&[classy.manifests(), vec![class]]));
    assert_eq!(both.json()["jobs"][0]["explanation"]["priority"], 77);
}

#[test]
fn new_claims_get_the_default_storage_class() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    lab.ensure_namespace(NAMESPACE);
    let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true"});
    lab.create(&storage_class("usual").with(json!({"metadata": {"annotations": annotations}})));
    let scheduler = lab.scheduler();
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let volumes = json!([
        {"name": "data", "persistentVolumeClaim": {"claimName": "data"}},
        {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": spec}}},
    ]);
    let data = json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": spec});
    let manifests = list(&[pod("p").spec(json!({"volumes": volumes})).manifest(0), data]);

    wait_for("admission to know the class", || {
        let fit = gang_says(&lab, &scheduler, "fit -n ml -f -", &manifests);
        require(fit.code == Some(0) && !fit.out.contains("Notes"), fit)
    });
    let blind = gang_says(&lab, &scheduler, "fit -n ml -f - --skip-admission", &manifests);
    assert_eq!(blind.code, Some(1));
    assert_has(&blind.out, &["names no storage class"]);
}

#[test]
fn however_a_file_was_saved_the_answer_is_the_same() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2).gpus(8));
    let scheduler = lab.scheduler();
    let file = repository().join("examples/finetune.yaml");
    let clean = std::fs::read_to_string(&file).unwrap();
    let expected = lab.kubectl_gang(&scheduler).args(["fit", "-f"]).args([&file]).run(b"");
    assert_has(expected.success(), &["gang default/finetune would start now, with 4 pods on 2 nodes"]);

    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let variants: [Vec<u8>; _] = [
        format!("\u{feff}{clean}").into(),
        clean.replace('\n', "\r\n").into(),
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        format!("---\n---\n{clean}---\n# nothing\n---\n").into(),
        format!("{:#}", list(&read_manifests(&file))).into(),
    ];
    for bytes in variants {
        assert_eq!(lab.kubectl_gang(&scheduler).args(["fit", "-f", "-"]).run(&bytes), expected);
    }
}

#[test]
fn the_scheduler_is_sent_no_secret_and_no_credentials() {
    use std::io::{Read, Write};

    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let recorder = std::thread::spawn(move || {
        let (mut stream, mut request) = (listener.accept().unwrap().0, Vec::new());
        while !request.ends_with(b"\"kind\":\"List\"}") {
            let mut byte = [0];
            stream.read_exact(&mut byte).unwrap();
            request.extend(byte);
        }
        stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 15\r\n\r\n{\"starts\":true}").unwrap();
        String::from_utf8(request).unwrap()
    });
    let kubeconfig = json!({
        "clusters": [{"name": "a", "cluster": {"server": url, "insecure-skip-tls-verify": true}}],
        "users": [{"name": "a", "user": {"token": "hush"}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "current-context": "a",
    });
    let secret =
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, "stringData": {"a": "hush"}});
    let pod = pod("p")
        .container(json!({"command": ["hush"], "args": ["hush"], "env": [{"name": "A", "value": "hush"}]}));
    let plugin = kubectl_gang().args(["fit", "-f-", "--skip-admission"]).flag("scheduler-url", url);
    let manifests = list(&[secret, pod.manifest(0)]).to_string();
    let printed = plugin.file("kubeconfig", kubeconfig.to_string()).run(manifests.as_bytes());
    assert_has(printed.success(), &["Secret \"s\" (v1) is left out"]);
    let request = recorder.join().unwrap();
    assert!(request.contains("p-0") && !request.contains("hush") && !request.contains("Secret"), "{request}");
}
