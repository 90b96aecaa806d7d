//! The handle that watches a child process, and ends it.

use std::cell::RefCell;
use std::fs;
use std::io::{self, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus};
use std::time::Duration;

pub use rustix::process::Signal;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;

use crate::port::Port;
use crate::{Response, Usage, require, wait_for};

pub(crate) const LOG: &str = "log";
const LOG_LINES_SHOWN: usize = 30;

/// A child process. Dropping it kills the process, and during a panic shows the end of its log.
pub struct Daemon {
    pub(crate) program: PathBuf,
    pub(crate) command: RefCell<Command>,
    pub(crate) child: RefCell<Child>,
    pub(crate) home: TempDir,
    pub(crate) port: Option<Port>,
    pub(crate) quiet: bool,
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

pub(crate) fn sum_series(exposition: &str, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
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
}
