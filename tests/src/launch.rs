//! How to start a child process.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use tempfile::TempDir;

use crate::daemon::LOG;
use crate::port::Port;
use crate::{Daemon, kubernetes_program, reaper, scratch_dir, wait_for, workspace_binary};

/// A process yet to be started.
#[must_use]
pub struct Launch {
    command: Command,
    home: TempDir,
    port: Option<Port>,
    quiet: bool,
}

impl Launch {
    /// Any program. It gets an empty home and hardly any environment, so that it can find no kubeconfig,
    /// surrounding cluster or proxy of the user's.
    pub fn new(program: impl AsRef<OsStr>) -> Self {
        let home = scratch_dir();
        let mut command = Command::new(program);
        command.env_clear().env("HOME", home.path()).current_dir(&home);
        for variable in ["PATH", "RUST_BACKTRACE", "RUST_LOG"] {
            command.envs(std::env::var_os(variable).map(|value| (variable, value)));
        }
        Self { command, home, port: None, quiet: false }
    }

    /// One of the workspace's binaries, freshly built.
    pub fn workspace(name: &str) -> Self {
        Self::new(workspace_binary(name))
    }

    /// etcd or one of Kubernetes' programs.
    pub fn kubernetes(name: &str) -> Self {
        let launch = Self::new(kubernetes_program(name));
        // Tests trade memory for the CPU that Go's collector takes. Benchmarks, which are release builds, do not.
        if cfg!(debug_assertions) { launch.env("GOGC", "400").env("GOMEMLIMIT", "1GiB") } else { launch }
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    /// Adds `--name=value`.
    pub fn flag(self, name: &str, value: impl std::fmt::Display) -> Self {
        self.args([format!("--{name}={value}")])
    }

    /// Writes `text` to `NAME.yaml` and passes that file as `--name`.
    pub fn file(self, name: &str, text: impl AsRef<[u8]>) -> Self {
        let path = self.home.path().join(format!("{name}.yaml"));
        fs::write(&path, text).expect("write a file for a daemon");
        self.flag(name, path.display())
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Passes `--address` and a free `--port`, which [`Daemon::get`] then talks to.
    pub fn serving(mut self) -> Self {
        let number = self.port.insert(Port::reserve()).number;
        self.flag("address", Ipv4Addr::LOCALHOST).flag("port", number)
    }

    /// Like [`serving`](Self::serving), for a program that takes address and port in one flag.
    pub fn serving_at(mut self, flag: &str) -> Self {
        let number = self.port.insert(Port::reserve()).number;
        self.flag(flag, format!("{}:{number}", Ipv4Addr::LOCALHOST))
    }

    /// Like [`serving`](Self::serving), for a program that listens on loopback by itself, and takes only `--port`.
    pub fn serving_locally(mut self) -> Self {
        let number = self.port.insert(Port::reserve()).number;
        self.flag("port", number)
    }

    /// Has [`Daemon::get`] talk to the port that the program uses in a network of its own.
    #[cfg(target_os = "linux")]
    pub(crate) fn serving_on(mut self, number: u16) -> Self {
        self.port.insert(Port::reserve()).number = number;
        self
    }

    /// Shows its log after a failure only if it has died. A healthy server's log would bury the others.
    pub fn quiet(self) -> Self {
        Self { quiet: true, ..self }
    }

    /// Runs the process to its end on this input, and keeps its two outputs apart.
    pub fn run(mut self, input: &[u8]) -> crate::Printed {
        let [stdin, stdout, stderr] = ["stdin", "stdout", "stderr"].map(|name| self.home.path().join(name));
        fs::write(&stdin, input).expect("write a program's input");
        let create = |path| File::create(path).expect("create a program's output");
        self.command.stdin(File::open(stdin).expect("open a program's input"));
        self.command.stdout(create(&stdout)).stderr(create(&stderr));
        reaper::adopt(&mut self.command);
        let mut child = self.command.spawn().expect("start a program");
        let status =
            wait_for("a program to end", || child.try_wait().expect("poll a child").ok_or("it runs".into()));
        let [out, err] =
            [stdout, stderr].map(|path| fs::read_to_string(path).expect("read a program's output"));
        crate::Printed { code: status.code(), out, err }
    }

    /// Starts the process, with both of its outputs going to its log.
    pub fn start(self) -> Daemon {
        let Self { mut command, home, port, quiet } = self;
        let program = PathBuf::from(command.get_program());
        let log = File::create(home.path().join(LOG)).expect("create a log");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("share a log")).stderr(log);
        reaper::adopt(&mut command);
        let child = command.spawn().unwrap_or_else(|error| panic!("start {}: {error}", program.display()));
        Daemon { program, command: RefCell::new(command), child: RefCell::new(child), home, port, quiet }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn children_see_none_of_our_environment() {
        let child = Launch::new("env").start();
        assert!(child.wait_exit().success());
        let log = child.log();
        assert!(log.contains(&format!("HOME={}\n", child.home().display())), "{log}");
        assert!(
            log.lines().all(|line| ["HOME=", "PATH=", "RUST_"].iter().any(|kept| line.starts_with(kept))),
            "{log}"
        );
    }
}
