//! The schemas of the strategies that go into a NodeSLO as they are, so that a mistake is named at its source.

use Kind::{Amount, Boolean, Choice, Integer, List, Map, Object, Text};

use crate::config::{ConfigError, field::Field};

pub(super) enum Kind {
    Boolean,
    Text,
    Choice(&'static [&'static str]),
    /// From one bound to the other.
    Integer(i64, i64),
    /// An integer or a string.
    Amount,
    /// Of booleans.
    Map,
    /// Of objects, which are not looked into.
    List,
    Object(&'static [(&'static str, Kind)]),
}

const ANY_INTEGER: Kind = Integer(i64::MIN, i64::MAX);
const NOT_NEGATIVE: Kind = Integer(0, i64::MAX);
const PERCENT: Kind = Integer(0, 100);

pub(super) const CPU_BURST: Kind = Object(&[
    ("policy", Text),
    ("cpuBurstPercent", Integer(0, 10_000)),
    ("cfsQuotaBurstPercent", ANY_INTEGER),
    ("cfsQuotaBurstPeriodSeconds", ANY_INTEGER),
    ("sharePoolThresholdPercent", ANY_INTEGER),
]);

pub(super) const SYSTEM: Kind = Object(&[
    ("memcgReapBackGround", ANY_INTEGER),
    ("minFreeKbytesFactor", ANY_INTEGER),
    ("pageCacheLimitEnabled", ANY_INTEGER),
    ("schedFeatures", Map),
    ("schedGroupIdentityEnabled", ANY_INTEGER),
    ("schedIdleSaverWmark", ANY_INTEGER),
    ("totalNetworkBandwidth", Amount),
    ("watermarkScaleFactor", ANY_INTEGER),
]);

pub(super) const QOS: Kind = Object(&[
    ("policies", Object(&[("cpuPolicy", Choice(&["groupIdentity", "coreSched"])), ("netQOSPolicy", Text)])),
    ("lsrClass", CLASS),
    ("lsClass", CLASS),
    ("beClass", CLASS),
    ("systemClass", CLASS),
    ("cgroupRoot", CLASS),
]);

const CLASS: Kind = Object(&[
    ("cpuQOS", CPU),
    ("memoryQOS", MEMORY),
    ("networkQOS", NETWORK),
    ("resctrlQOS", RESCTRL),
    ("blkioQOS", Object(&[("enable", Boolean), ("blocks", List)])),
]);

const CPU: Kind = Object(&[
    ("enable", Boolean),
    ("groupIdentity", Integer(-1, 2)),
    ("coreExpeller", Boolean),
    ("schedIdle", ANY_INTEGER),
]);

const MEMORY: Kind = Object(&[
    ("enable", Boolean),
    ("minLimitPercent", NOT_NEGATIVE),
    ("lowLimitPercent", NOT_NEGATIVE),
    ("throttlingPercent", NOT_NEGATIVE),
    ("oomKillGroup", ANY_INTEGER),
    ("pageCacheEnable", Boolean),
    ("pageCacheLimitPercent", PERCENT),
    ("pageCacheLimitSize", ANY_INTEGER),
    ("pageCacheReclaimSync", Boolean),
    ("priority", ANY_INTEGER),
    ("priorityEnable", ANY_INTEGER),
    ("wmarkMinAdj", Integer(-25, 50)),
    ("wmarkRatio", PERCENT),
    ("wmarkScalePermill", Integer(1, 1000)),
]);

const NETWORK: Kind = Object(&[
    ("enable", Boolean),
    ("ingressRequest", Amount),
    ("ingressLimit", Amount),
    ("egressRequest", Amount),
    ("egressLimit", Amount),
]);

const RESCTRL: Kind = Object(&[
    ("enable", Boolean),
    ("catRangeStartPercent", PERCENT),
    ("catRangeEndPercent", PERCENT),
    ("mbaPercent", PERCENT),
]);

impl Kind {
    /// Warns of unknown fields, but for those that are `beside` this kind's own.
    pub(super) fn check(
        &self,
        field: &Field,
        beside: &[&str],
        warnings: &mut Vec<String>,
    ) -> Result<(), ConfigError> {
        match self {
            Boolean => field.boolean().map(drop),
            Text => field.string().map(drop),
            Choice(allowed) => field.choice(allowed).map(drop),
            Integer(least, most) => field.integer(*least..=*most).map(drop),
            Amount if !field.is_set() || field.value().is_i64() || field.value().is_string() => Ok(()),
            Amount => Err(field.expected("a whole number or a quantity")),
            Map => {
                field.expect_object()?;
                field.keys().try_for_each(|key| field.get(key).boolean().map(drop))
            }
            List => field.items()?.iter().try_for_each(Field::expect_object),
            Object(fields) => {
                field.expect_object()?;
                let known: Vec<_> =
                    fields.iter().map(|(name, _)| *name).chain(beside.iter().copied()).collect();
                warnings.extend(field.unknown_fields(&known));
                fields.iter().try_for_each(|(name, kind)| kind.check(&field.get(name), &[], warnings))
            }
        }
    }
}
