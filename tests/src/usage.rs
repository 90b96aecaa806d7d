//! What a process has consumed.

use std::process::Command;
use std::time::Duration;

/// The resources that a process has used since it started.
#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// User and system time of all its threads.
    pub cpu: Duration,
    /// Peak resident memory in bytes. Only Linux reports it.
    pub peak_memory: Option<u64>,
}

impl Usage {
    /// Of the process with this id, if it runs.
    pub fn of(pid: u32) -> Option<Self> {
        Self::from_procfs(pid).or_else(|| Self::from_ps(pid))
    }

    fn from_procfs(pid: u32) -> Option<Self> {
        let read = |file| std::fs::read_to_string(format!("/proc/{pid}/{file}")).ok();
        let (stat, status) = (read("stat")?, read("status")?);
        // utime and stime, counted from the end of the name, which may hold spaces.
        let times = stat.rsplit_once(')')?.1.split_whitespace().skip(11).take(2);
        let ticks: u64 = times.map(|ticks| ticks.parse::<u64>().ok()).sum::<Option<_>>()?;
        let kibibytes =
            status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
        Some(Self {
            cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            peak_memory: kibibytes.and_then(|text| text.parse::<u64>().ok()).map(|kibibytes| kibibytes << 10),
        })
    }

    fn from_ps(pid: u32) -> Option<Self> {
        let output = Command::new("ps").args(["-o", "time=", "-p", &pid.to_string()]).output().ok()?;
        let time = String::from_utf8(output.stdout).ok()?;
        let seconds =
            time.trim().split(':').try_fold(0.0, |sum, part| Some(sum * 60.0 + part.parse::<f64>().ok()?))?;
        Some(Self { cpu: Duration::from_secs_f64(seconds), peak_memory: None })
    }
}
