//! `hack/lib`: finding and installing Kubernetes' programs and the public data. Downloads come from a server on loopback.
#![cfg(target_os = "linux")]

use std::fs;
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use lockstep_tests::*;
use tempfile::TempDir;

/// All that the scripts may rely on, besides a downloader.
const TOOLS: [&str; 13] = [
    "awk",
    "bash",
    "chmod",
    "gzip",
    "ln",
    "mkdir",
    "mktemp",
    "rm",
    "sed",
    "sha256sum",
    "sort",
    "tar",
    "uname",
];

/// Lays out both projects' releases under `www/`, with programs that print their own names.
const PUBLISH: &str = r#"
    arch=$(release_arch)
    program() { printf '#!/bin/sh\necho "I am %s"\n' "${1##*/}" >"$1"; chmod +x "$1"; }
    kubernetes=www/kubernetes/$KUBERNETES_RELEASE/bin/linux/$arch etcd=etcd-$ETCD_RELEASE-linux-$arch
    mkdir -p "$kubernetes" "www/etcd/$ETCD_RELEASE" "$etcd"
    program "$kubernetes/kube-apiserver"
    sha256sum <"$kubernetes/kube-apiserver" | awk '{ printf "%s", $1 }' >"$kubernetes/kube-apiserver.sha256"
    program "$etcd/etcd"
    tar -czf "www/etcd/$ETCD_RELEASE/$etcd.tar.gz" "$etcd"
    cd "www/etcd/$ETCD_RELEASE"
    { echo "0000  another.tar.gz"; sha256sum "$etcd.tar.gz"; } >SHA256SUMS
"#;

const INSTALL_AND_RUN: &str = "need_kubernetes etcd kube-apiserver; etcd; kube-apiserver";

/// Stands in for micromamba or conda: prints its arguments and fills the prefix.
const FAKE_CONDA: &str = r#"
    fake() {
        echo "called with $*"
        while [[ $1 != --prefix ]]; do shift; done
        mkdir -p "$2/bin"
        ln -s "$PWD/bin/uname" "$2/bin/etcd"
    }
"#;

/// A machine with none of the programs and no conda, and a server that has the releases.
struct Machine {
    root: TempDir,
    url: String,
}

impl Machine {
    fn new() -> Self {
        Self::with_downloader("curl").or_else(|| Self::with_downloader("wget")).expect("curl or wget")
    }

    fn with_downloader(downloader: &str) -> Option<Self> {
        let root = scratch_dir();
        fs::create_dir(root.path().join("bin")).unwrap();
        for tool in TOOLS.iter().chain([&downloader]) {
            symlink(on_path(tool)?, root.path().join("bin").join(tool)).unwrap();
        }
        let machine = Self { url: serve(root.path().join("www")), root };
        machine.run(PUBLISH).unwrap();
        Some(machine)
    }

    /// Runs a script after the library. Gives all that it printed, as an error if it failed.
    fn run(&self, script: &str) -> Result<String, String> {
        let output = Command::new(self.root.path().join("bin/bash"))
            .args(["-c", &format!("exec 2>&1; set -euo pipefail; source \"$0\"; {script}")])
            .arg(repository().join("hack/lib/suites.sh"))
            .current_dir(&self.root)
            .env_clear()
            .env("HOME", self.root.path())
            .env("PATH", self.root.path().join("bin"))
            .env("LOCKSTEP_KUBERNETES_URL", format!("{}/kubernetes", self.url))
            .env("LOCKSTEP_ETCD_URL", format!("{}/etcd", self.url))
            .env("LOCKSTEP_GITHUB_URL", format!("{}/github", self.url))
            .output()
            .unwrap();
        let text = String::from_utf8_lossy(&output.stdout).into_owned();
        if output.status.success() { Ok(text) } else { Err(text) }
    }
}

fn on_path(tool: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?)
        .map(|folder| folder.join(tool))
        .find(|path| path.is_file())
}

/// Serves a folder until the process ends, and returns its URL.
fn serve(folder: PathBuf) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            let head: Vec<_> = BufReader::new(&stream)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let path = head.first().and_then(|line| line.split(' ').nth(1)).unwrap_or_default();
            let file = fs::read(folder.join(Path::new(path.trim_start_matches('/'))));
            let (status, body) = file.map_or(("404 Not Found", Vec::new()), |body| ("200 OK", body));
            let head = format!("HTTP/1.0 {status}\r\nContent-Length: {}\r\n\r\n", body.len());
            let _ = stream.write_all(&[head.into_bytes(), body].concat());
        }
    });
    url
}

#[test]
fn releases_are_downloaded_once() {
    let machines: Vec<_> = ["curl", "wget"].into_iter().filter_map(Machine::with_downloader).collect();
    assert!(!machines.is_empty(), "neither curl nor wget is installed");
    for machine in machines {
        let output = machine.run(INSTALL_AND_RUN).unwrap();
        assert!(output.ends_with("I am etcd\nI am kube-apiserver\n"), "{output}");

        machine.run("rm -r www").unwrap();
        assert_eq!(machine.run(INSTALL_AND_RUN).unwrap(), "I am etcd\nI am kube-apiserver\n");
    }
}

#[test]
fn a_bad_or_missing_file_installs_nothing_and_is_tried_again() {
    let cases = [
        (
            r#"for file in www/kubernetes/*/*/*/*/kube-apiserver; do echo >>"$file"; done"#,
            "does not match the checksum",
        ),
        (r#"for file in www/etcd/*/*.gz; do echo >>"$file"; done"#, "does not match the checksum"),
        (r#"for file in www/etcd/*/SHA256SUMS; do : >"$file"; done"#, "does not match the checksum"),
        ("rm www/kubernetes/*/*/*/*/kube-apiserver", "could not download"),
        ("rm www/kubernetes/*/*/*/*/*.sha256", "could not download"),
        ("rm www/etcd/*/*.gz", "could not download"),
    ];
    for (damage, complaint) in cases {
        let machine = Machine::new();
        machine.run(damage).unwrap();
        // The second try would succeed if the first had kept anything.
        for _ in 0..2 {
            let output = machine.run(INSTALL_AND_RUN).unwrap_err();
            assert!(output.contains(complaint) && !output.contains("I am"), "after `{damage}`: {output}");
        }
        machine.run(PUBLISH).unwrap();
        machine.run(INSTALL_AND_RUN).unwrap();
    }
}

#[test]
fn programs_at_hand_are_used_and_only_the_rest_installed() {
    let machine = Machine::new();
    machine.run("mkdir assets; ln -s ../bin/uname assets/etcd; ln -s uname bin/kubectl").unwrap();
    assert_eq!(machine.run("KUBEBUILDER_ASSETS=$PWD/assets; need_kubernetes etcd kubectl").unwrap(), "");

    let output =
        machine.run("KUBEBUILDER_ASSETS=$PWD/assets; need_kubernetes etcd kubectl kube-apiserver").unwrap();
    assert!(output.starts_with("Installing kube-apiserver") && output.lines().count() == 1, "{output}");
}

#[test]
fn any_conda_is_preferred_and_held_to_conda_forge() {
    for conda in ["micromamba", "mamba", "conda"] {
        let script =
            format!(r#"{FAKE_CONDA} {conda}() {{ fake "$@"; }}; need_kubernetes etcd; command -v etcd"#);
        let output = Machine::new().run(&script).unwrap();
        assert!(
            output.contains("--override-channels --channel conda-forge etcd kubernetes-server=1.34"),
            "{output}"
        );
        assert!(output.ends_with(".cache/lockstep/kubernetes-1.34/bin/etcd\n"), "{output}");
    }
}

#[test]
fn an_interrupted_install_is_redone() {
    let machine = Machine::new();
    let install = |then| {
        machine.run(&format!(r#"{FAKE_CONDA} conda() {{ fake "$@"; {then}; }}; need_kubernetes etcd"#))
    };
    install("kill -KILL $$").unwrap_err();
    assert!(install("true").unwrap().contains("called with create"));
    assert_eq!(install("true").unwrap(), "");
}

#[test]
fn data_that_cannot_be_fetched_is_an_error_and_is_not_used() {
    let machine = Machine::new();
    let output = machine.run("helm() { :; }; need_data").unwrap_err();
    assert!(output.contains("could not download http://127.0.0.1"), "{output}");
    assert_eq!(machine.run("find_data; echo ${LOCKSTEP_DATA:-unset}").unwrap(), "unset\n");
}

#[test]
fn skips_are_counted_by_reason_and_each_test_once() {
    let log = "SKIPPED a::b: no data\ntest c ... SKIPPED c: no data\nSKIPPED c: no data\nSKIPPED 7 node tests: no root";
    let counts = Machine::new().run(&format!("echo '{log}' | count_skips")).unwrap();
    assert_eq!(counts, "\nSkipped tests: 9\n    7  node tests: no root\n    2  no data\n");
}
