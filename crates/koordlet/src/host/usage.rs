//! What the whole machine uses.

use std::time::Duration;

use lockstep_apis::colocation::MemoryPolicy;

use super::{
    Host,
    cpus::{UnreadableFact, unreadable},
    read_small,
};

/// The figures of `/proc/meminfo`, in bytes.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Memory {
    pub total: i64,
    available: i64,
    free: i64,
    cold: i64,
}

impl Memory {
    pub(crate) fn in_use(self, policy: MemoryPolicy) -> i64 {
        let spare = match policy {
            MemoryPolicy::WithoutPageCache => self.available,
            MemoryPolicy::WithHotPageCache => self.free.saturating_add(self.cold),
            MemoryPolicy::WithPageCache => self.free,
        };
        (self.total - spare).max(0)
    }
}

impl Host {
    /// The time that all CPUs have been busy since the machine started.
    pub(crate) fn cpu_time(&self) -> Result<Duration, UnreadableFact> {
        let path = self.proc.join("stat");
        let text = read_small(&path).map_err(|error| unreadable(&path, error))?;
        let line = text.lines().next().and_then(|line| line.strip_prefix("cpu ")).unwrap_or_default();
        let ticks: Vec<u64> = line.split_whitespace().map_while(|number| number.parse().ok()).collect();
        let [user, nice, system, _idle, _iowait, irq, softirq, ..] = ticks[..] else {
            return Err(unreadable(&path, "it does not begin with the times of all CPUs"));
        };
        let busy = [user, nice, system, irq, softirq].into_iter().fold(0, u64::saturating_add);
        Ok(Duration::from_millis(busy.saturating_mul(1000) / rustix::param::clock_ticks_per_second()))
    }

    pub(crate) fn memory(&self) -> Result<Memory, UnreadableFact> {
        let path = self.proc.join("meminfo");
        let text = read_small(&path).map_err(|error| unreadable(&path, error))?;
        let bytes = |name: &str| {
            let bytes =
                figure(&text, name).and_then(|kibibytes| i64::try_from(kibibytes.checked_mul(1024)?).ok());
            bytes.ok_or_else(|| unreadable(&path, format_args!("it lacks {name}")))
        };
        Ok(Memory {
            total: bytes("MemTotal:")?,
            available: bytes("MemAvailable:")?,
            free: bytes("MemFree:")?,
            cold: bytes("Inactive(file):")?,
        })
    }
}

/// The number after a name, in a file with one name on each line.
pub(crate) fn figure(text: &str, name: &str) -> Option<u64> {
    text.lines()
        .find_map(|line| line.strip_prefix(name)?.strip_prefix(' ')?.split_whitespace().next()?.parse().ok())
}
