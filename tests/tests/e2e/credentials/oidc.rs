//! An issuer on loopback refreshes an expired id-token. It is a mock: what it hands out is a service account's token,
//! which is a JWT that the real API server accepts.

use std::fs;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use rustls::{ServerConfig, ServerConnection, StreamOwned};

use super::*;

/// Its claims are `{"exp":1}`.
const EXPIRED: &str = "e30.eyJleHAiOjF9.c2lnbmF0dXJl";

/// Each of its refresh tokens works once.
struct Issuer {
    url: String,
    /// The API server's own, which is valid for loopback.
    certificate: PathBuf,
    id_token: String,
    refreshes: AtomicUsize,
}

impl Issuer {
    /// Its user is an administrator.
    fn start(lab: &Lab) -> Arc<Self> {
        let account: Value = serde_json::from_str(&lab.ordinary_user("ml", "oidc")).unwrap();
        lab.create(&json!({
            "apiVersion": "rbac.authorization.k8s.io/v1",
            "kind": "ClusterRoleBinding",
            "metadata": {"name": "oidc"},
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "ServiceAccount", "namespace": "ml", "name": "oidc"}],
        }));
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let issuer = Arc::new(Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            certificate: lab.api_server().home().join("apiserver.crt"),
            id_token: account["users"][0]["user"]["token"].as_str().unwrap().to_owned(),
            refreshes: AtomicUsize::new(0),
        });
        let chain = CertificateDer::pem_file_iter(&issuer.certificate).unwrap().map(Result::unwrap).collect();
        let key = PrivateKeyDer::from_pem_file(issuer.certificate.with_extension("key")).unwrap();
        #[expect(deprecated, reason = "ring is the provider that kube builds")]
        let tls = ServerConfig::builder();
        let tls = Arc::new(tls.with_no_client_auth().with_single_cert(chain, key).unwrap());
        let server = issuer.clone();
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                _ = server.answer(StreamOwned::new(ServerConnection::new(tls.clone()).unwrap(), stream));
            }
        });
        issuer
    }

    fn answer(&self, stream: StreamOwned<ServerConnection, TcpStream>) -> io::Result<()> {
        let (mut stream, mut head) = (BufReader::new(stream), String::new());
        while !head.ends_with("\r\n\r\n") && stream.read_line(&mut head)? > 0 {}
        let head = head.to_lowercase();
        let length = head.lines().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok());
        let mut form = String::new();
        stream.by_ref().take(length.unwrap_or(0)).read_to_string(&mut form)?;

        let used = self.refreshes.load(Ordering::Relaxed);
        let (status, body) = if head.starts_with("get /.well-known/openid-configuration ") {
            (200, json!({"token_endpoint": format!("{}/token", self.url)}))
        } else if form.split('&').any(|pair| pair == format!("refresh_token=refresh-{used}")) {
            self.refreshes.store(used + 1, Ordering::Relaxed);
            let next = format!("refresh-{}", used + 1);
            (200, json!({"id_token": self.id_token, "access_token": "unused", "refresh_token": next}))
        } else {
            (400, json!({"error": "invalid_grant"}))
        };
        let body = body.to_string();
        let headers =
            format!("content-type: application/json\r\nconnection: close\r\ncontent-length: {}", body.len());
        write!(stream.get_mut(), "HTTP/1.1 {status} \r\n{headers}\r\n\r\n{body}")?;
        stream.get_mut().flush()
    }

    /// For a public client, which has no secret, with an expired id-token and the refresh token that works next.
    fn kubeconfig(&self, lab: &Lab) -> String {
        let config = json!({
            "idp-issuer-url": self.url,
            "client-id": "lab",
            "id-token": EXPIRED,
            "refresh-token": format!("refresh-{}", self.refreshes.load(Ordering::Relaxed)),
        });
        kubeconfig(lab, json!({"auth-provider": {"name": "oidc", "config": config}}))
    }
}

#[test]
fn a_daemon_refreshes_an_expired_id_token() {
    let lab = Lab::new();
    let issuer = Issuer::start(&lab);
    lab.create(&nodes("n", 1));
    let launch = Launch::workspace("koord-scheduler").file("kubeconfig", issuer.kubeconfig(&lab));
    let launch = launch.env("SSL_CERT_FILE", &issuer.certificate).flag("leader-elect", false);
    let _scheduler = Scheduler::start(launch.serving());
    lab.create(&pod("plain"));
    lab.wait_bound(&pod("plain"));
    assert_eq!(issuer.refreshes.load(Ordering::Relaxed), 1);
}

#[test]
fn the_plugin_refreshes_an_expired_id_token_and_leaves_the_user_logged_in() {
    let lab = Lab::new();
    let issuer = Issuer::start(&lab);
    let scheduler = lab.scheduler();
    let folder = scratch_dir();
    let path = folder.path().join("kubeconfig");
    // Only the API server's dry run, which needs the token, refuses this pod.
    let manifest = pod("plain").spec(json!({"priorityClassName": "absent"})).manifest(0).to_string();
    let assert_authenticates = |search_path: &std::path::Path| {
        let plugin = Launch::workspace("kubectl-gang").env("PATH", search_path).env("KUBECONFIG", &path);
        let plugin = plugin.env("SSL_CERT_FILE", &issuer.certificate).flag("scheduler-url", scheduler.url());
        let answer = plugin.args(["fit", "-f-"]).run(manifest.as_bytes());
        assert!(answer.err.contains("no PriorityClass with name absent was found"), "{answer:?}");
    };

    fs::write(&path, issuer.kubeconfig(&lab)).unwrap();
    for _ in 0..2 {
        assert_authenticates(kubernetes_program("kubectl").parent().unwrap());
    }
    assert!(fs::read_to_string(&path).unwrap().contains("refresh-1"));
    assert_eq!(issuer.refreshes.load(Ordering::Relaxed), 1);

    // Without kubectl, it refreshes by itself.
    fs::write(&path, issuer.kubeconfig(&lab)).unwrap();
    assert_authenticates(folder.path());
    assert_eq!(issuer.refreshes.load(Ordering::Relaxed), 2);
}
