//! Client certificates that last only seconds, from an authority that `openssl` plays.

use std::fs;
use std::path::PathBuf;

use k8s_openapi::jiff::{SignedDuration, Timestamp};

use super::*;

const AUTHORITY: &str = "[ca]
default_ca = own
[own]
database = index
serial = serial
new_certs_dir = .
certificate = ca.crt
private_key = ca.key
default_md = sha256
unique_subject = no
x509_extensions = client
policy = policy
[client]
extendedKeyUsage = clientAuth
[policy]
organizationName = supplied
commonName = supplied
";

struct Authority(tempfile::TempDir);

impl Authority {
    fn new() -> Self {
        let authority = Self(scratch_dir());
        for (file, text) in [("ca.conf", AUTHORITY), ("index", ""), ("serial", "01")] {
            fs::write(authority.path(file), text).unwrap();
        }
        authority.openssl("req -x509 -newkey rsa:2048 -nodes -keyout ca.key -out ca.crt -subj /CN=lab");
        authority.openssl(
            "req -newkey rsa:2048 -nodes -keyout user.key -out user.csr -subj /O=system:masters/CN=user",
        );
        authority
    }

    fn path(&self, file: &str) -> PathBuf {
        self.0.path().join(file)
    }

    fn openssl(&self, line: &str) {
        let output =
            std::process::Command::new("openssl").args(line.split(' ')).current_dir(&self.0).output();
        let output = output.expect("this test needs openssl");
        assert!(output.status.success(), "{output:?}");
    }

    /// Replaces `user.crt`, and `credential.json`, which holds the same as an exec plugin prints it.
    fn issue(&self, seconds: i64) {
        let end = Timestamp::now() + SignedDuration::from_secs(seconds);
        let dates = format!("-startdate 200101000000Z -enddate {}", end.strftime("%y%m%d%H%M%SZ"));
        self.openssl(&format!("ca -batch -notext -config ca.conf -in user.csr -out new.crt {dates}"));
        let read = |file| fs::read_to_string(self.path(file)).unwrap();
        let status = json!({
            "clientCertificateData": read("new.crt"),
            "clientKeyData": read("user.key"),
            "expirationTimestamp": end.strftime("%FT%TZ").to_string(),
        });
        fs::write(self.path("new.json"), json!({"status": status}).to_string()).unwrap();
        fs::rename(self.path("new.json"), self.path("credential.json")).unwrap();
        fs::rename(self.path("new.crt"), self.path("user.crt")).unwrap();
    }
}

#[test]
fn a_plugins_certificate_is_renewed_before_it_ends_and_a_files_once_it_is_refused() {
    let authority = Authority::new();
    let trust = format!("--client-ca-file={}", authority.path("ca.crt").display());
    let plane = ControlPlane::start_with(&Crds::Ours, &[trust]);
    plane.create(&nodes("n", 1));
    let start = |name, user| {
        let launch = Launch::workspace(name).file("kubeconfig", kubeconfig(&plane, user));
        let daemon = launch.flag("leader-elect", false).serving().start();
        // It serves once it has read its credentials.
        daemon.wait_status("/healthz", 200);
        daemon
    };
    let files = |certificate| json!({"client-certificate": authority.path(certificate), "client-key": authority.path("user.key")});
    let plugin = json!({"exec": {
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": "cat",
        "args": [authority.path("credential.json")],
    }});

    authority.issue(12);
    fs::copy(authority.path("user.crt"), authority.path("first.crt")).unwrap();
    let scheduler = start("koord-scheduler", plugin);
    let _controller = start("podgroup-controller", files("user.crt"));
    authority.issue(3600);

    let first = kube::config::Kubeconfig::from_yaml(&kubeconfig(&plane, files("first.crt"))).unwrap();
    let first = block_on(async { kube::Client::try_from(kube::Config::try_from(first).unwrap()) }).unwrap();
    let mut was_renewed_in_time = false;
    wait_for("the API server to refuse the first certificate", || {
        let is_renewed = scheduler.log().contains("renewed the kubeconfig's credentials");
        let answer = block_on(first.list_core_api_versions());
        was_renewed_in_time |= is_renewed && answer.is_ok();
        require(matches!(&answer, Err(kube::Error::Api(status)) if status.code == 401), answer.is_ok())
    });

    let train = gang("train", 2).dialect(Dialect::SchedulerPlugins);
    plane.submit(&train);
    plane.wait_bound(&train);
    plane.kubelet().run(&train);
    plane.wait_group_status(&train.pod_group(), json!({"phase": "Running"}));
    assert!(was_renewed_in_time && !scheduler.log().contains("HTTP 401"), "{}", scheduler.log());
}
