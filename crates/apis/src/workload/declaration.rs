//! How a workload makes its pods a gang: with our label, or with Volcano's annotation.

use std::sync::Arc;

use crate::{
    gang::{GangSpec, MatchPolicy, SettingError, Warning, keys, settings},
    meta::Metadata,
    text::{clip, quoted},
};

/// With the value `true`, on a workload or its pod template, it makes the workload's pods a gang.
pub const GANG_LABEL: &str = "scheduling.lockstep/gang";
const VOLCANO_MINIMUM: &str = "scheduling.volcano.sh/group-min-member";
const ANNOTATION_PREFIX: &str = "gang.scheduling.koordinator.sh/";

/// What a workload and its templates say about a gang.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Declared {
    /// The workload's own value of [`GANG_LABEL`].
    pub label: Option<String>,
    /// Whether it has Volcano's annotation, which makes a gang without the label.
    pub has_volcano_minimum: bool,
    /// The gang's name, if that is not the workload's.
    pub name: Option<Arc<str>>,
    /// The gang's settings, or why they cannot be followed.
    pub spec: Result<GangSpec, SettingError>,
    /// Warnings about the settings on the workload itself. Its pods get those about the template's.
    pub warnings: Vec<Warning>,
}

impl Declared {
    /// The annotations of the first labelled template override the workload's own.
    pub(super) fn read(workload: &Metadata, templates: &[Metadata]) -> Option<Box<Self>> {
        let template = templates.iter().find(|own| own.labels.contains_key(GANG_LABEL)).or(templates.first());
        let mut merged = Metadata::default();
        for metadata in [workload].into_iter().chain(template) {
            let is_setting = |key: &str| {
                key.starts_with(ANNOTATION_PREFIX)
                    || [VOLCANO_MINIMUM, keys::MATCH_POLICY_ALIAS].contains(&key)
            };
            let own = metadata.annotations.iter().filter(|(key, _)| is_setting(key));
            merged.annotations.extend(own.map(|(key, value)| (key.clone(), value.clone())));
            let minimum = metadata.labels.get_key_value(keys::LIGHT_MIN_AVAILABLE_LABEL);
            merged.labels.extend(minimum.map(|(key, value)| (key.clone(), value.clone())));
        }
        let label = workload.labels.get(GANG_LABEL).cloned();
        if label.is_none() && merged.annotations.is_empty() && merged.labels.is_empty() {
            return None;
        }
        let mut warnings = Vec::new();
        let spec = spec(&merged, &mut warnings);
        Some(Box::new(Self {
            label,
            has_volcano_minimum: merged.annotation(VOLCANO_MINIMUM).is_some(),
            name: merged.annotation(keys::NAME).filter(|name| settings::is_name(name)).map(Arc::from),
            spec,
            warnings,
        }))
    }

    /// The settings of a gang that has nothing but the label.
    pub fn default_spec() -> GangSpec {
        let implied_policy = Some(MatchPolicy::WaitingAndRunning);
        GangSpec { is_sized_by_workload: true, implied_policy, ..GangSpec::default() }
    }
}

fn spec(metadata: &Metadata, warnings: &mut Vec<Warning>) -> Result<GangSpec, SettingError> {
    if let Some(name) = metadata.annotation(keys::NAME) {
        settings::check_name("annotation", keys::NAME, name)?;
    }
    let volcano = metadata.annotation(VOLCANO_MINIMUM);
    let volcano = volcano.map(|text| settings::minimum("annotation", VOLCANO_MINIMUM, text)).transpose()?;
    let minimum = settings::minimum_on_pod(metadata)?.or(volcano);
    Ok(GangSpec {
        is_sized_by_workload: minimum.is_none(),
        implied_policy: Some(MatchPolicy::WaitingAndRunning),
        ..settings::on_pod(metadata, minimum.unwrap_or(0), warnings)?
    })
}

/// Fails unless this is the one value that [`GANG_LABEL`] may have.
pub fn check_gang_label(value: &str) -> Result<(), SettingError> {
    if value == "true" {
        return Ok(());
    }
    Err(SettingError(format!(
        "label {GANG_LABEL} is {}, but must be \"true\"; for pods that start one by one, remove it",
        quoted(value)
    )))
}

/// The error for [`GANG_LABEL`] on this kind or its pods, or with `None` on a pod without a controller.
pub fn unsupported_kind(kind: Option<&str>) -> SettingError {
    let found = kind.map_or("a pod without a controller".to_owned(), |kind| format!("a {}", clip(kind, 64)));
    let advice = match kind {
        Some("CronJob") => "put it in the jobTemplate".to_owned(),
        _ => format!("remove it, and annotate the pods with {} and {}", keys::NAME, keys::MIN_AVAILABLE),
    };
    SettingError(format!(
        "label {GANG_LABEL} works for a Job, StatefulSet, Deployment, JobSet or LeaderWorkerSet, and not for \
         {found}; {advice}"
    ))
}
