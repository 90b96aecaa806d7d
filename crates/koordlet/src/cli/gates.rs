//! `--feature-gates`, with upstream's names and defaults.

use std::collections::BTreeMap;

use lockstep_daemon::flags::go_bool;

use super::unimplemented;

#[derive(Clone, Copy, PartialEq)]
enum Maturity {
    /// Off unless asked for.
    Alpha,
    /// On unless refused.
    Beta,
}

const IMPLEMENTED: [(&str, Maturity); 12] = [
    ("BatchResource", Maturity::Beta),
    ("CPUSetAllocator", Maturity::Beta),
    ("GroupIdentity", Maturity::Beta),
    ("BECPUSuppress", Maturity::Beta),
    ("BEMemoryEvict", Maturity::Alpha),
    ("CPUNormalization", Maturity::Alpha),
    ("GPUEnvInject", Maturity::Alpha),
    ("RDMADeviceInject", Maturity::Alpha),
    ("OOMScoreAdj", Maturity::Alpha),
    ("BECPUManager", Maturity::Alpha),
    ("HamiCoreVGPUMonitor", Maturity::Alpha),
    ("PerCPUMetric", Maturity::Alpha),
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum GateError {
    #[error("--feature-gates: {0:?} is not of the form NAME=true or NAME=false")]
    Malformed(String),
    #[error("--feature-gates: there is no gate {0:?}; those with an effect are {names}", names = IMPLEMENTED.map(|gate| gate.0).join(", "))]
    Unknown(String),
}

/// The gates that were named, with their last values.
#[derive(Debug, Default)]
pub(crate) struct Gates(BTreeMap<String, bool>);

impl Gates {
    pub(crate) fn parse(settings: &[impl AsRef<str>]) -> Result<Self, GateError> {
        let mut gates = BTreeMap::new();
        for setting in
            settings.iter().map(|setting| setting.as_ref().trim()).filter(|setting| !setting.is_empty())
        {
            let parts = setting
                .split_once('=')
                .and_then(|(name, value)| Some((name.trim(), go_bool(value.trim()).ok()?)));
            let (name, value) = parts.ok_or_else(|| GateError::Malformed(setting.into()))?;
            if maturity(name).is_none()
                && !unimplemented::GATES.contains(&name)
                && !matches!(name, "AllAlpha" | "AllBeta")
            {
                return Err(GateError::Unknown(name.into()));
            }
            gates.insert(name.to_owned(), value);
        }
        Ok(Self(gates))
    }

    pub(crate) fn is_on(&self, name: &str) -> bool {
        let Some(maturity) = maturity(name) else { return false };
        let group = if maturity == Maturity::Beta { "AllBeta" } else { "AllAlpha" };
        self.0.get(name).or(self.0.get(group)).copied().unwrap_or(maturity == Maturity::Beta)
    }

    pub(super) fn warnings(&self) -> impl Iterator<Item = String> {
        let wanted = self.0.iter().filter(|(name, on)| **on && unimplemented::GATES.contains(&name.as_str()));
        wanted.map(|(name, _)| format!("feature gate {name} has no effect: Lockstep does not implement it"))
    }
}

fn maturity(name: &str) -> Option<Maturity> {
    IMPLEMENTED.iter().find(|gate| gate.0 == name).map(|gate| gate.1)
}
