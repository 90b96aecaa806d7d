//! The namespaces and cgroups in which a node runs, and the processes inside them.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader};
use std::net::{SocketAddr, TcpStream};
use std::ops::Deref;
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use rustix::process::{Pid, kill_process};
use rustix::thread::{LinkNameSpaceType, move_into_link_name_space};

use super::{asset, eventually};
use crate::{Daemon, Launch, Signal, Usage, repository, require};

/// Joins the node's cgroups, where kubelet and runc expect to find themselves.
const JOIN_CGROUPS: &str =
    r#"for procs in /sys/fs/cgroup/*/cgroup.procs; do echo $$ >"$procs"; done; exec "$@""#;

pub(super) struct Machine {
    name: String,
    /// Ends the machine when its input closes, which also happens if we are killed.
    keeper: Child,
    init: u32,
}

impl Machine {
    pub(super) fn start() -> Self {
        let name = format!("lockstep-{:08x}", fastrand::u32(..));
        let mut keeper = Command::new("bash")
            .arg(repository().join("tests/src/node/keeper.sh"))
            .arg(&name)
            .arg(asset("busybox/bin/busybox"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            // Out of reach of Ctrl-C, so that it can clean up afterwards.
            .process_group(0)
            .spawn()
            .expect("start the node's keeper");
        let line = BufReader::new(keeper.stdout.take().expect("piped above")).lines().next();
        let init = line.and_then(|line| line.ok()?.parse().ok());
        Self { name, keeper, init: init.expect("the keeper to set up the node; its errors are above") }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root{inside}", self.init).into()
    }

    pub(super) fn write(&self, inside: &str, contents: String) {
        let path = self.path(inside);
        fs::create_dir_all(path.parent().expect("a file's path"))
            .and_then(|()| fs::write(&path, contents))
            .unwrap_or_else(|error| panic!("write {inside}: {error}"));
    }

    pub(super) fn cgroups(&self) -> Vec<PathBuf> {
        let memberships =
            fs::read_to_string(format!("/proc/{}/cgroup", self.init)).expect("read init's cgroups");
        let folder = |line: &str| {
            let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
            Some(format!("/sys/fs/cgroup/{}{path}", controllers.trim_start_matches("name=")).into())
        };
        memberships.lines().filter(|line| line.ends_with(&self.name)).filter_map(folder).collect()
    }

    pub(super) fn launch(&self, program: &Path) -> Launch {
        Launch::new("nsenter")
            .flag("target", self.init)
            .args(["--net", "--mount", "--uts", "--ipc", "--cgroup", "--pid", "sh", "-c", JOIN_CGROUPS, "sh"])
            .args([program])
    }

    /// Runs `action` with this thread in the node's network. Sockets that it opens stay there.
    pub(super) fn in_network<T>(&self, action: impl FnOnce() -> T) -> T {
        struct Return(File);
        impl Drop for Return {
            fn drop(&mut self) {
                enter(&self.0);
            }
        }
        let _return = Return(network_of("thread-self"));
        enter(&network_of(&self.init.to_string()));
        action()
    }

    /// Connects to addresses in the node's network, where it leaves the thread that calls it.
    pub(super) fn dialler(&self) -> impl Fn(SocketAddr) -> io::Result<TcpStream> + use<> {
        let network = network_of(&self.init.to_string());
        move |address| {
            enter(&network);
            TcpStream::connect_timeout(&address, Duration::from_secs(5))
        }
    }
}

fn network_of(process: &str) -> File {
    File::open(format!("/proc/{process}/ns/net")).expect("open a namespace")
}

fn enter(network: &File) {
    move_into_link_name_space(network.as_fd(), Some(LinkNameSpaceType::Network))
        .expect("enter a network namespace");
}

impl Drop for Machine {
    fn drop(&mut self) {
        // Waiting closes its input first.
        let status = self.keeper.wait().expect("wait for the node's keeper");
        assert!(status.success() || std::thread::panicking(), "{} left cgroups behind", self.name);
    }
}

/// A program on the node. Its [`Daemon`] is the `nsenter` that waits for it, and holds its log.
pub struct Process {
    daemon: Daemon,
    pid: u32,
}

impl Process {
    pub(super) fn start(launch: Launch) -> Self {
        let daemon = launch.start();
        let pid = eventually("nsenter to start its program", || {
            daemon.assert_running();
            let children = fs::read_to_string(format!("/proc/{0}/task/{0}/children", daemon.pid()));
            children.map_err(|error| error.to_string())?.trim().parse().map_err(|_| "no child".to_owned())
        });
        Self { daemon, pid }
    }

    /// The program's process id on the host.
    pub fn pid(&self) -> u32 {
        self.pid
    }

    /// The program's CPU time and peak memory so far.
    pub fn usage(&self) -> Usage {
        Usage::of(self.pid).expect("read a process's usage")
    }

    /// Stops the program, as a deadlock would.
    pub fn freeze(&self) {
        self.send(Signal::STOP);
        // nsenter stops itself once all of the program's threads have.
        eventually("the process to stop", || {
            let stat = fs::read_to_string(format!("/proc/{}/stat", self.daemon.pid())).unwrap_or_default();
            require(stat.contains(") T "), stat)
        });
    }

    /// Undoes [`Process::freeze`]. nsenter passes the signal on.
    pub fn thaw(&self) {
        self.daemon.signal(Signal::CONT);
    }

    /// Kills the program, and waits until it is gone.
    pub fn kill(&self) {
        if self.daemon.exit_status().is_none() {
            self.send(Signal::KILL);
            // A stopped nsenter would never reap it.
            let _ = Pid::from_raw(self.daemon.pid().cast_signed()).map(|pid| kill_process(pid, Signal::CONT));
            self.daemon.wait_exit();
        }
    }

    fn send(&self, signal: Signal) {
        let _ = Pid::from_raw(self.pid.cast_signed()).map(|pid| kill_process(pid, signal));
    }
}

impl Deref for Process {
    type Target = Daemon;

    fn deref(&self) -> &Daemon {
        &self.daemon
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}
