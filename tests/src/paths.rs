//! Where programs and data are.

use std::collections::BTreeMap;
use std::env;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::{Mutex, PoisonError};

use serde_json::Value;

/// The root of the source tree.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the crate is inside the repository")
}

fn directory_in(variable: &str) -> Option<PathBuf> {
    std::path::absolute(env::var_os(variable)?).ok()
}

/// Says that the current test or benchmark is skipped, in the form that `hack/test` counts.
pub fn skip(reason: &str) {
    let thread = std::thread::current();
    // A test's thread has the test's name. A benchmark runs on the main thread.
    let name = thread.name().filter(|name| *name != "main").unwrap_or("this case");
    let line = format!("SKIPPED {name}: {reason}\n");
    // The test harness would swallow `eprintln!`.
    let _ = std::io::stderr().write_all(line.as_bytes());
}

/// The folder of public data. Without one, says that the current test is skipped.
pub fn data_or_skip() -> Option<PathBuf> {
    let data = directory_in("LOCKSTEP_DATA");
    if data.is_none() {
        skip("the public data is missing; run hack/fetch-data");
    }
    data
}

/// Finds etcd or one of Kubernetes' programs in `KUBEBUILDER_ASSETS`, else on `PATH`.
pub fn kubernetes_program(name: &str) -> PathBuf {
    let path = env::var_os("PATH").unwrap_or_default();
    directory_in("KUBEBUILDER_ASSETS")
        .into_iter()
        .chain(env::split_paths(&path))
        .map(|directory| directory.join(name))
        .find(|program| program.is_file())
        .unwrap_or_else(|| {
            panic!("{name} is not in KUBEBUILDER_ASSETS or on PATH: run hack/test, which installs it")
        })
}

/// One of the workspace's binaries, brought up to date once per process, or taken from `LOCKSTEP_BIN_DIR`.
pub fn workspace_binary(name: &str) -> PathBuf {
    directory_in("LOCKSTEP_BIN_DIR")
        .map_or_else(|| workspace_target("--bin", name), |directory| directory.join(name))
}

/// The program that holds one of the workspace's integration tests, brought up to date once per process.
pub fn workspace_test(name: &str) -> PathBuf {
    workspace_target("--test", name)
}

fn workspace_target(kind: &str, name: &str) -> PathBuf {
    static BUILT: Mutex<BTreeMap<String, Option<PathBuf>>> = Mutex::new(BTreeMap::new());
    let mut built = BUILT.lock().unwrap_or_else(PoisonError::into_inner);
    let binary = built.entry(name.to_owned()).or_insert_with(|| build(kind, name)).clone();
    binary.unwrap_or_else(|| panic!("cargo could not build {name}"))
}

/// Cargo has no stable way to depend on another package's binary, so we ask it for one.
fn build(kind: &str, name: &str) -> Option<PathBuf> {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    cargo.current_dir(repository()).stderr(Stdio::inherit());
    cargo.args(["build", "--workspace", "--message-format=json-render-diagnostics", kind, name]);
    // A release build takes minutes, so it shows its progress.
    cargo.arg(if cfg!(debug_assertions) { "--quiet" } else { "--release" });
    // The outer Cargo set these for us. Build scripts that watch them would run again.
    for (variable, _) in env::vars_os() {
        let text = variable.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(&variable);
        }
    }
    let output = cargo.output().ok().filter(|output| output.status.success())?;
    serde_json::Deserializer::from_slice(&output.stdout)
        .into_iter::<Value>()
        .map_while(Result::ok)
        .filter(|message| message["target"]["name"] == name)
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
}
