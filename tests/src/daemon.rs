//! Child processes: how to start one, and the handle that watches and ends it.

use std::cell::RefCell;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::port::Port;
use crate::{Response, Usage, kubernetes_program, reaper, require, scratch_dir, wait_for, workspace_binary};

const LOG: &str = "log";
const LOG_LINES_SHOWN: usize = 30;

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

    /// The same for a program that takes both in one flag.
    pub fn serving_at(mut self, flag: &str) -> Self {
        let number = self.port.insert(Port::reserve()).number;
        self.flag(flag, format!("{}:{number}", Ipv4Addr::LOCALHOST))
    }

    /// The same for a program that listens on loopback by itself, and takes only `--port`.
    pub(crate) fn serving_locally(mut self) -> Self {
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
    pub(crate) fn quiet(self) -> Self {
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

/// A child process. Dropping it kills the process, and during a panic shows the end of its log.
pub struct Daemon {
    program: PathBuf,
    command: RefCell<Command>,
    child: RefCell<Child>,
    home: TempDir,
    port: Option<Port>,
    quiet: bool,
}

impl Daemon {
    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.borrow().id()
    }

    /// Its home and working directory.
    pub fn home(&self) -> &Path {
        self.home.path()
    }

    /// All that it has printed.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.home().join(LOG)).unwrap_or_default()).into_owned()
    }

    /// The file that [`Daemon::log`] reads, for following a long log.
    pub fn log_file(&self) -> PathBuf {
        self.home().join(LOG)
    }

    /// Its CPU time and peak memory so far.
    pub fn usage(&self) -> Usage {
        self.assert_running();
        Usage::of(self.pid()).expect("read a process's usage")
    }

    /// Sends it a signal.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        self.assert_running();
        kill_process(Pid::from_child(&self.child.borrow()), signal).expect("signal a child");
    }

    /// Kills it if it still runs, and starts it again with the same flags, port and log.
    pub fn restart(&self) {
        let mut child = self.child.borrow_mut();
        let _ = child.kill();
        child.wait().expect("wait for a child");
        *child = self.command.borrow_mut().spawn().expect("start a child again");
    }

    /// Makes its allocations fail beyond this many bytes, which ends it.
    #[cfg(target_os = "linux")]
    pub fn cap_memory(&self, bytes: u64) {
        use rustix::process::{Resource, Rlimit, prlimit};
        let cap = Rlimit { current: Some(bytes), maximum: Some(bytes) };
        prlimit(Some(Pid::from_child(&self.child.borrow())), Resource::Data, cap).expect("limit a child");
    }

    /// How it ended, if it has.
    pub fn exit_status(&self) -> Option<ExitStatus> {
        self.child.borrow_mut().try_wait().expect("poll a child")
    }

    /// Fails if it has ended.
    #[track_caller]
    pub fn assert_running(&self) {
        if let Some(status) = self.exit_status() {
            panic!("{} ended unexpectedly: {status}", self.program.display());
        }
    }

    /// Waits for it to end.
    #[track_caller]
    pub fn wait_exit(&self) -> ExitStatus {
        wait_for(&format!("{} to exit", self.program.display()), || {
            self.exit_status().ok_or("it runs".into())
        })
    }

    /// Waits until `path` answers with `status`.
    #[track_caller]
    pub fn wait_status(&self, path: &str, status: u16) -> Response {
        wait_for(&format!("GET {path} to give {status}"), || {
            self.assert_running();
            let response = self.try_get(path).map_err(|error| error.to_string())?;
            require(response.status == status, &response).map(|()| response)
        })
    }

    /// The address of its HTTP server.
    pub fn url(&self) -> String {
        format!("http://{}:{}", Ipv4Addr::LOCALHOST, self.port())
    }

    /// An HTTP GET on its port.
    #[track_caller]
    pub fn get(&self, path: &str) -> Response {
        self.try_get(path).unwrap_or_else(|error| panic!("GET {path}: {error}"))
    }

    /// The sum of a metric's series that have all these labels, or `None` if there is no such series.
    pub fn metric(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        sum_series(&self.get("/metrics").body, name, labels)
    }

    /// Waits until [`Daemon::metric`] gives `value`.
    #[track_caller]
    pub fn wait_metric(&self, name: &str, labels: &[(&str, &str)], value: f64) {
        wait_for(&format!("{name} {labels:?} to be {value}"), || {
            let seen = self.metric(name, labels);
            require(seen == Some(value), seen)
        });
    }

    fn port(&self) -> u16 {
        self.port.as_ref().expect("a daemon launched with `serving`").number
    }

    fn try_get(&self, path: &str) -> io::Result<Response> {
        let mut stream = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port()))?;
        stream.set_read_timeout(Some(Duration::from_secs(30)))?;
        // HTTP/1.0 has no chunks: the body is whatever follows the headers.
        stream.write_all(format!("GET {path} HTTP/1.0\r\nHost: localhost\r\n\r\n").as_bytes())?;
        let mut text = String::new();
        stream.read_to_string(&mut text)?;
        let response = text.split_once("\r\n\r\n").and_then(|(head, body)| {
            Some(Response { status: head.split(' ').nth(1)?.parse().ok()?, body: body.to_owned() })
        });
        response.ok_or_else(|| io::Error::other(format!("not an HTTP response: {text:?}")))
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let child = self.child.get_mut();
        let of_interest = !self.quiet || !matches!(child.try_wait(), Ok(None));
        let _ = child.kill();
        let _ = child.wait();
        if of_interest && std::thread::panicking() {
            let log = self.log();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("--- end of the log of {} ---\n{tail}", self.program.display());
        }
    }
}

fn sum_series(exposition: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
    let value_if_selected = |line: &str| {
        let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
        let pairs = if series.is_empty() { "" } else { series.strip_prefix('{')?.strip_suffix('}')? };
        let has =
            |(key, value): &(&str, &str)| pairs.split(',').any(|pair| pair == format!("{key}=\"{value}\""));
        labels.iter().all(has).then(|| value.parse::<f64>().ok())?
    };
    exposition.lines().filter_map(value_if_selected).reduce(|sum, value| sum + value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn metrics_are_selected_by_whole_name_and_label() {
        let text = "# TYPE a gauge\na{k=\"x\",l=\"1\"} 1\na{k=\"y\",l=\"1\"} 2\na_total 4\n";
        assert_eq!(sum_series(text, "a", &[]), Some(3.0));
        assert_eq!(sum_series(text, "a", &[("k", "y"), ("l", "1")]), Some(2.0));
        assert_eq!(sum_series(text, "a", &[("k", "z")]), None);
        assert_eq!(sum_series(text, "a_total", &[]), Some(4.0));
    }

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
