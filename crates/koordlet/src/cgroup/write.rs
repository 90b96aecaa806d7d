//! Brings a cgroup's files to given values, in an order that the kernel accepts.

use std::{
    fs::OpenOptions,
    io::{self, ErrorKind, Write},
    time::Instant,
};

use lockstep_apis::koordlet::CpuSet;

use super::{
    CgroupPath, Cgroups,
    files::{File, Version, in_pages, parse_limit},
};
use crate::resources::{Limit, Quota, Resources};

/// What kind of cgroup the reconciler is at.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Level {
    Class,
    Pod,
    Sandbox,
    Container,
}

impl Level {
    fn label(self) -> &'static str {
        match self {
            Self::Class => "kubeqos",
            Self::Pod => "pod",
            Self::Sandbox => "sandbox",
            Self::Container => "container",
        }
    }
}

impl Cgroups {
    /// Sets every value. `level` says that the reconciler is asking.
    pub(crate) fn apply(&self, cgroup: &CgroupPath, values: &Resources, level: Option<Level>) {
        let at = Visit { cgroups: self, cgroup, level };
        if let Some(shares) = values.cpu_shares {
            at.update(File::Shares, |current| self.version.shares_over(current, shares));
        }
        if let Some(quota) = values.cpu_quota {
            at.quota(quota, true);
        }
        if let Some(memory) = values.memory {
            at.memory(memory, true);
        }
        if let Some(cpuset) = values.cpuset.as_ref().filter(|cpuset| !cpuset.is_empty()) {
            at.update(File::CpuSet, |current| {
                (current.parse::<CpuSet>().as_ref() != Ok(cpuset)).then(|| cpuset.to_string())
            });
        }
        if let Some(identity) = values.group_identity {
            at.update(File::GroupIdentity, |current| {
                (current.trim().parse() != Ok(identity)).then(|| identity.to_string())
            });
        }
    }

    /// Sets only the limits that go up, and returns what is left to set. v1 refuses a quota above the parent's, so a
    /// parent is raised before its children change, and lowered after.
    pub(crate) fn raise(&self, cgroup: &CgroupPath, values: Resources, level: Option<Level>) -> Resources {
        let at = Visit { cgroups: self, cgroup, level };
        Resources {
            cpu_quota: values.cpu_quota.filter(|quota| at.quota(*quota, false)),
            memory: values.memory.filter(|memory| at.memory(*memory, false)),
            ..values
        }
    }
}

struct Visit<'a> {
    cgroups: &'a Cgroups,
    cgroup: &'a CgroupPath,
    level: Option<Level>,
}

impl Visit<'_> {
    /// Returns whether it held back from lowering.
    fn quota(&self, quota: Quota, may_lower: bool) -> bool {
        let mut held_back = false;
        self.update(File::Quota, |current| {
            let current = parse_limit(current)?;
            let wanted = quota.over(current)?;
            held_back = wanted < current && !may_lower;
            if held_back {
                return None;
            }
            // The kernel refuses a quota below the burst.
            if let Limit::Finite(microseconds) = wanted {
                self.update(File::Burst, |burst| {
                    (parse_limit(burst)? > wanted).then(|| microseconds.to_string())
                });
            }
            Some(self.cgroups.version.format_limit(wanted))
        });
        held_back
    }

    /// Returns whether it held back from lowering.
    fn memory(&self, limit: Limit, may_lower: bool) -> bool {
        let (version, wanted, mut held_back) = (self.cgroups.version, in_pages(limit), false);
        self.update(File::Memory, |current| {
            let current = in_pages(parse_limit(current)?);
            held_back = wanted < current && !may_lower;
            if wanted == current || held_back {
                return None;
            }
            // The kernel refuses a memory limit above that on memory and swap together.
            if version == Version::V1 && wanted > current {
                self.update(File::MemoryAndSwap, |both| {
                    (in_pages(parse_limit(both)?) < wanted).then(|| version.format_limit(limit))
                });
            }
            Some(version.format_limit(limit))
        });
        held_back
    }

    /// Writes what `change` makes of the file's text, if anything.
    fn update(&self, file: File, change: impl FnOnce(&str) -> Option<String>) {
        let Cgroups { metrics, failures, version, .. } = self.cgroups;
        let started = Instant::now();
        let outcome = match self.cgroups.read(self.cgroup, file).map(|current| change(&current)) {
            Ok(None) => Ok(()),
            Ok(Some(text)) => self.write(file, &text).map_err(|error| (format!("write {text} to"), error)),
            Err(error) => Err(("read".into(), error)),
        };
        let failure = outcome.err().filter(|(_, error)| !is_gone(error));
        if let Some(level) = self.level {
            metrics.reconciled(level.label(), file.label(), failure.is_none(), started.elapsed());
        }
        if let Some((action, error)) = failure
            && failures.is_new((self.cgroup, file.label(), &action))
        {
            tracing::warn!(
                "cannot {action} {} of cgroup {}: {error}",
                file.location(*version).1,
                self.cgroup
            );
        }
    }

    fn write(&self, file: File, text: &str) -> io::Result<()> {
        let (path, started) = (self.cgroups.file(self.cgroup, file), Instant::now());
        tracing::debug!("writing {text} to {}", path.display());
        let outcome = OpenOptions::new()
            .write(true)
            .truncate(true)
            .open(path)
            .and_then(|mut file| file.write_all(text.as_bytes()));
        // In an unprivileged pod, v2 with `nsdelegate` keeps us from our own container's files. That is no fault.
        if outcome.as_ref().is_err_and(|error| error.kind() == ErrorKind::PermissionDenied)
            && self.cgroups.processes(self.cgroup).contains(&std::process::id())
        {
            return Ok(());
        }
        let fine = outcome.as_ref().err().is_none_or(is_gone);
        self.cgroups.metrics.wrote(file.label(), fine, started.elapsed());
        outcome
    }
}

/// A file that is open while its cgroup is removed gives `ENODEV`.
fn is_gone(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
        || error.raw_os_error() == Some(rustix::io::Errno::NODEV.raw_os_error())
}
