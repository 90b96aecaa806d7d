//! Who may read the scheduler's own ports. The aggregated API is among the chart's tests.

use std::net::SocketAddr;

use lockstep_tests::*;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

const OPEN: [&str; 4] = ["/healthz", "/livez", "/readyz", "/metrics"];
const CLOSED: [&str; 12] = [
    "/apis/v1/__services__",
    "/apis/v1/nodes/n-0",
    "/apis/v1/plugins/Coscheduling/gang/ml/train",
    "/apis/v1/plugins/Coscheduling/gangs",
    "/apis/v1/plugins/Coscheduling/holds",
    "/apis/lockstep/v1/jobs",
    "/apis/lockstep/v1/jobs?namespace=ml",
    "/apis/lockstep/v1/jobs/ml/train",
    "/apis/lockstep/v1/jobs/ml/train/why",
    "/apis/lockstep/v1/nodes",
    "/configz",
    "/ui/",
];

/// A gang that waits and holds a node, so that every route has something to show.
fn crowd(lab: &Lab, launch: Launch) -> Scheduler {
    lab.create(&nodes("n", 2).gpus(1));
    lab.create(&pod("busy").gpus(1).on("n-1"));
    lab.create(&gang("train", 2).gpus(1).setting("mode", "NonStrict"));
    let scheduler = Scheduler::start(launch);
    scheduler.wait_hold("train", "NonStrict", 2);
    scheduler
}

/// A GET from the address that Istio's sidecar gives to other hosts' requests. Returns the status and the whole reply.
fn get_as_stranger(scheduler: &Daemon, path: &str, headers: &str) -> (u16, String) {
    let target: SocketAddr = scheduler.url().trim_start_matches("http://").parse().unwrap();
    let reply = block_on(async {
        let (socket, mut reply) = (tokio::net::TcpSocket::new_v4()?, String::new());
        socket.bind(([127, 0, 0, 6], 0).into())?;
        let mut stream = socket.connect(target).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n{headers}\r\n").as_bytes()).await?;
        stream.read_to_string(&mut reply).await.map(|_| reply)
    });
    let reply = reply.unwrap();
    (reply.split(' ').nth(1).unwrap().parse().unwrap(), reply)
}

#[test]
#[cfg_attr(not(target_os = "linux"), ignore = "only Linux has all of 127.0.0.0/8 on loopback")]
fn the_plain_port_shows_strangers_only_probes_and_metrics_without_names() {
    let lab = Lab::new();
    let scheduler = crowd(&lab, lab.sole_scheduler());
    for path in OPEN {
        let (status, reply) = get_as_stranger(&scheduler, path, "");
        assert!(status == 200 && !reply.contains("ml/train"), "{path}: {reply}");
    }
    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(lab.kubeconfig()).unwrap()).unwrap();
    let token = kubeconfig["users"][0]["user"]["token"].as_str().unwrap();
    let claims =
        format!("Authorization: Bearer {token}\r\nX-Forwarded-For: 127.0.0.1\r\nX-Remote-User: admin\r\n");
    for path in CLOSED {
        assert_eq!(scheduler.get(path).status, 200, "{path}");
        for headers in ["", &claims] {
            let (status, reply) = get_as_stranger(&scheduler, path, headers);
            assert!(status == 403 && reply.contains("port-forward"), "{path}: {reply}");
        }
    }
    drop(scheduler);

    let opened = lab.sole_scheduler().flag("authorization-always-allow-paths", "/configz,/apis/v1/*");
    let scheduler = Scheduler::start(opened);
    for path in OPEN.into_iter().chain(CLOSED) {
        let is_closed = path.starts_with("/apis/lockstep/") || path == "/ui/";
        assert_eq!(get_as_stranger(&scheduler, path, "").0, if is_closed { 403 } else { 200 }, "{path}");
    }
    assert!(!scheduler.log().contains("has no effect"), "{}", scheduler.log());
}

#[test]
fn the_https_port_needs_a_token_whose_user_may_list_pods_everywhere() {
    let lab = Lab::new();
    let (authority, port) = (Authority::new(), Port::reserve());
    let (certificate, key) = authority.issue("scheduler");
    let launch = (lab.sole_scheduler().flag("bind-address", "127.0.0.1").flag("secure-port", port.number))
        .file("tls-cert-file", certificate)
        .file("tls-private-key-file", key);
    let _scheduler = crowd(&lab, launch);
    let role = "system:aggregate-to-view";
    let auditor = Tenant::new(lab.ordinary_user("audit", "auditor"));
    lab.create(&json!({
        "apiVersion": "rbac.authorization.k8s.io/v1",
        "kind": "ClusterRoleBinding",
        "metadata": {"name": "auditor"},
        "roleRef": {"kind": "ClusterRole", "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": "auditor", "namespace": "audit"}],
    }));
    wait_for("the auditor's role to count", || {
        let printed = auditor.kubectl("auth can-i list pods -A", "");
        require(printed.code == Some(0), printed)
    });
    let tenant = lab.tenant("ml", "tenant", role);

    for (token, closed) in
        [(None, 401), (Some("forged"), 401), (Some(&tenant.token), 403), (Some(&auditor.token), 200)]
    {
        let client = Client::secure(port.number, "scheduler", &authority.certificate(), |config| {
            config.auth_info.token = token.map(Into::into);
        });
        let status = |path| client.try_send("GET", path, &Value::Null).unwrap().status;
        assert_eq!((OPEN.map(status), CLOSED.map(status)), ([200; 4], [closed; 12]), "{token:?}");
    }
}

#[test]
fn a_certificate_that_cannot_be_used_is_named() {
    let lab = Lab::new();
    let (certificate, _) = Authority::new().issue("scheduler");
    let (_, other_key) = Authority::new().issue("scheduler");
    let launch =
        lab.sole_scheduler().flag("bind-address", "127.0.0.1").flag("secure-port", Port::reserve().number);
    let error = launch
        .file("tls-cert-file", certificate)
        .file("tls-private-key-file", other_key)
        .finish()
        .unwrap_err();
    assert!(error.contains("cannot use --tls-cert-file") && error.contains("KeyMismatch"), "{error}");
}

#[test]
fn every_daemon_answers_on_both_families_by_default() {
    if std::net::TcpListener::bind("[::1]:0").is_err() {
        return skip("this host has no IPv6 loopback");
    }
    let lab = Lab::new();
    for program in ["koord-scheduler", "podgroup-controller", "slo-controller"] {
        let port = Port::reserve();
        let launch = Launch::workspace(program).flag("kubeconfig", lab.kubeconfig().display());
        let daemon = launch.flag("leader-elect", false).flag("port", port.number).start();
        for host in ["127.0.0.1", "[::1]"] {
            let client = Client::plain(&format!("http://{host}:{}", port.number));
            wait_for(&format!("{program} to answer on {host}"), || {
                daemon.assert_running();
                let response = client.try_send("GET", "/healthz", &Value::Null)?;
                require(response.is_success(), response)
            });
        }
    }
}
