//! The values that hooks choose for a cgroup, whatever its version and whoever writes them.

use lockstep_apis::koordlet::CpuSet;

/// Microseconds of quota for a thousandth of a core, in kubelet's period of 100 ms.
pub(crate) const QUOTA_PER_MILLICORE: i64 = 100;
/// The kernel refuses quotas outside these.
const QUOTA_RANGE: (i64, i64) = (1000, (1 << 44) - 1);

/// An upper bound. A larger one allows more.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Limit {
    Finite(i64),
    Unlimited,
}

impl Limit {
    /// Reads a runtime's or the kernel's number, in which zero and -1 mean no bound.
    pub(crate) fn from_number(number: i64) -> Self {
        if number > 0 { Self::Finite(number) } else { Self::Unlimited }
    }

    pub(crate) fn to_number(self) -> i64 {
        match self {
            Self::Finite(number) => number,
            Self::Unlimited => -1,
        }
    }
}

/// A CPU quota, in microseconds per period.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Quota {
    Set(Limit),
    /// Replaces a finite quota only: where kubelet set none, it did so on purpose.
    Rescale(i64),
    /// Replaces only the lack of a quota, with kubelet's. Another hook's quota is used in its place.
    Restore(i64),
}

impl Quota {
    pub(crate) const UNLIMITED: Self = Self::Set(Limit::Unlimited);

    pub(crate) fn limit(self) -> Limit {
        match self {
            Self::Set(limit) => limit,
            Self::Rescale(quota) | Self::Restore(quota) => Limit::Finite(quota),
        }
    }

    /// What to write over `current`, if anything.
    pub(crate) fn over(self, current: Limit) -> Option<Limit> {
        let applies = match self {
            Self::Set(_) => true,
            Self::Rescale(_) => current != Limit::Unlimited,
            Self::Restore(_) => current == Limit::Unlimited,
        };
        Some(self.limit()).filter(|limit| applies && *limit != current)
    }
}

/// Absolute values. `None` leaves one alone.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub(crate) struct Resources {
    pub cpu_shares: Option<u64>,
    pub cpu_quota: Option<Quota>,
    pub memory: Option<Limit>,
    /// Never empty.
    pub cpuset: Option<CpuSet>,
    pub group_identity: Option<i8>,
}

impl Resources {
    /// Lays `later` over these.
    pub(crate) fn merge(&mut self, later: Self) {
        self.cpu_shares = later.cpu_shares.or(self.cpu_shares);
        self.cpu_quota = match (self.cpu_quota, later.cpu_quota) {
            (Some(earlier), Some(Quota::Restore(_))) => Some(Quota::Set(earlier.limit())),
            (earlier, later) => later.or(earlier),
        };
        self.memory = later.memory.or(self.memory);
        self.cpuset = later.cpuset.or(self.cpuset.take());
        self.group_identity = later.group_identity.or(self.group_identity);
    }
}

pub(crate) fn shares(millicores: i64) -> u64 {
    (millicores.saturating_mul(1024) / 1000).clamp(2, 262_144).unsigned_abs()
}

pub(crate) fn quota(millicores: i64) -> i64 {
    millicores.saturating_mul(QUOTA_PER_MILLICORE).clamp(QUOTA_RANGE.0, QUOTA_RANGE.1)
}

/// The quota that does as much work on CPUs that are `ratio` times as fast.
pub(crate) fn normalized(quota: i64, ratio: f64) -> i64 {
    if ratio > 1.0 { ((quota as f64 / ratio).ceil() as i64).max(QUOTA_RANGE.0) } else { quota }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversions_stay_within_what_the_kernel_takes() {
        assert_eq!([0, 1, 500, 1000, i64::MAX].map(shares), [2, 2, 512, 1024, 262_144]);
        assert_eq!([1, 500, i64::MAX].map(quota), [1000, 50_000, (1 << 44) - 1]);
        assert_eq!(
            [0.5, 1.0, 1.5, 1e300].map(|ratio| normalized(100_000, ratio)),
            [100_000, 100_000, 66_667, 1000]
        );
    }
}
