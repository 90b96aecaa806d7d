//! The gang settings that annotations carry, on a pod or on a PodGroup.
//!
//! Where a guess could start a job wrongly (minimum, groups, topology), an illegal value is an error. Elsewhere
//! the default applies, with a warning.

use serde::Deserialize;

use super::{GangId, GangSpec, GatherLayer, GatherRule, Mode, SettingError, Warning, keys};
use crate::{duration, meta::Metadata, text::quoted};

const MAX_GANGS_LISTED: usize = 1000;
const MAX_GATHER_RULES: usize = 32;
const MAX_NAME_BYTES: usize = 253;

/// The spec that a pod declares by itself, or `None` if it gives no minimum and leaves that to its siblings.
pub(crate) fn from_pod(
    metadata: &Metadata,
    warnings: &mut Vec<Warning>,
) -> Result<Option<GangSpec>, SettingError> {
    let minimum = minimum_on_pod(metadata)?;
    let spec = on_pod(metadata, minimum.unwrap_or(0), warnings)?;
    Ok(minimum.map(|_| spec))
}

pub(crate) fn minimum_on_pod(metadata: &Metadata) -> Result<Option<u32>, SettingError> {
    match (metadata.label(keys::LIGHT_MIN_AVAILABLE_LABEL), metadata.annotation(keys::MIN_AVAILABLE)) {
        (Some(text), _) => minimum("label", keys::LIGHT_MIN_AVAILABLE_LABEL, text).map(Some),
        (None, Some(text)) => minimum("annotation", keys::MIN_AVAILABLE, text).map(Some),
        (None, None) => Ok(None),
    }
}

/// A pod's settings beside its minimum.
pub(crate) fn on_pod(
    metadata: &Metadata,
    min_members: u32,
    warnings: &mut Vec<Warning>,
) -> Result<GangSpec, SettingError> {
    let mut spec = from_annotations(metadata, min_members, warnings)?;
    spec.waiting_time = lenient(metadata, keys::WAITING_TIME, warnings, |text| match duration::parse(text) {
        Ok(time) if time.is_zero() => Err("must be longer than zero".to_owned()),
        other => other.map_err(|error| error.to_string()),
    });
    Ok(spec)
}

/// The settings that pods and PodGroups share.
pub(crate) fn from_annotations(
    metadata: &Metadata,
    min_members: u32,
    warnings: &mut Vec<Warning>,
) -> Result<GangSpec, SettingError> {
    let total = lenient(metadata, keys::TOTAL_NUMBER, warnings, |text| {
        count(text)
            .filter(|total| *total >= min_members)
            .ok_or(format!("must be a number from {min_members} up"))
    });
    let mode = lenient(metadata, keys::MODE, warnings, |text| match text {
        "Strict" => Ok(Mode::Strict),
        "NonStrict" => Ok(Mode::NonStrict),
        _ => Err("must be Strict or NonStrict".to_owned()),
    });
    let policy_key =
        metadata.annotation(keys::MATCH_POLICY).map_or(keys::MATCH_POLICY_ALIAS, |_| keys::MATCH_POLICY);
    Ok(GangSpec {
        min_members,
        total_members: total.unwrap_or(min_members),
        mode: mode.unwrap_or_default(),
        match_policy: lenient(metadata, policy_key, warnings, |text| {
            text.parse().map_err(|error| format!("{error}"))
        }),
        groups: metadata.annotation(keys::GROUPS).map(groups).transpose()?.unwrap_or_default(),
        gather: metadata.annotation(keys::NETWORK_TOPOLOGY).map(topology).transpose()?.unwrap_or_default(),
        ..GangSpec::default()
    })
}

/// Whether a text can be one half of `namespace/name`, and can be shown in a message.
pub(crate) fn is_name(text: &str) -> bool {
    (1..=MAX_NAME_BYTES).contains(&text.len()) && !text.contains(|c: char| c == '/' || c.is_control())
}

pub(crate) fn check_name(place: &str, key: &str, name: &str) -> Result<(), SettingError> {
    if is_name(name) {
        return Ok(());
    }
    Err(SettingError(format!(
        "{place} {key} is {}, but must have at most 253 bytes and no slash or control character",
        quoted(name)
    )))
}

/// Parses an annotation. An illegal one counts as absent, with a warning.
fn lenient<T>(
    metadata: &Metadata,
    key: &str,
    warnings: &mut Vec<Warning>,
    parse: impl FnOnce(&str) -> Result<T, String>,
) -> Option<T> {
    let text = metadata.annotation(key)?;
    let parsed = parse(text);
    if let Err(cause) = &parsed {
        let message = format!("annotation {key} is {}, but {cause}; the default applies", quoted(text));
        warnings.push(Warning::invalid(message));
    }
    parsed.ok()
}

fn count(text: &str) -> Option<u32> {
    text.parse::<i32>().ok()?.try_into().ok()
}

pub(crate) fn minimum(place: &str, key: &str, text: &str) -> Result<u32, SettingError> {
    count(text).ok_or_else(|| {
        SettingError(format!(
            "{place} {key} is {}, but must be a whole number from 0 to {}",
            quoted(text),
            i32::MAX
        ))
    })
}

fn groups(text: &str) -> Result<Vec<GangId>, SettingError> {
    let error = |cause: String| SettingError(format!("annotation {} {cause}", keys::GROUPS));
    let entries = serde_json::from_str::<Option<Vec<String>>>(text)
        .map_err(|_| {
            error(format!(r#"is {}, but must be a JSON list such as ["ns/a","ns/b"]"#, quoted(text)))
        })?
        .unwrap_or_default();
    if entries.len() > MAX_GANGS_LISTED {
        return Err(error(format!("lists {} gangs, but may list at most {MAX_GANGS_LISTED}", entries.len())));
    }
    let id = |entry: &String| match entry.split_once('/') {
        Some((namespace, name)) if is_name(namespace) && is_name(name) => {
            Ok(GangId { namespace: namespace.into(), name: name.into() })
        }
        _ => Err(error(format!("lists {}, but each entry must be namespace/name", quoted(entry)))),
    };
    let mut ids = entries.iter().map(id).collect::<Result<Vec<_>, _>>()?;
    ids.sort();
    ids.dedup();
    Ok(ids)
}

fn topology(text: &str) -> Result<Vec<GatherRule>, SettingError> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Spec {
        gather_strategy: Option<Vec<Rule>>,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase", deny_unknown_fields)]
    struct Rule {
        layer: String,
        strategy: Option<Strategy>,
        pod_count_multiple: Option<u32>,
    }
    #[derive(Deserialize, PartialEq)]
    enum Strategy {
        MustGather,
        PreferGather,
    }

    let key = keys::NETWORK_TOPOLOGY;
    let spec: Spec = serde_json::from_str(text).map_err(|error| {
        SettingError(format!("annotation {key} is malformed: {}", quoted(&error.to_string())))
    })?;
    let rules = spec.gather_strategy.unwrap_or_default();
    if rules.len() > MAX_GATHER_RULES {
        return Err(SettingError(format!(
            "annotation {key} has {} entries, but may have at most {MAX_GATHER_RULES}",
            rules.len()
        )));
    }
    let rules = rules.into_iter().map(|rule| GatherRule {
        layer: GatherLayer::Named(rule.layer.into()),
        is_required: rule.strategy == Some(Strategy::MustGather),
        multiple: rule.pod_count_multiple.unwrap_or(1).max(1),
    });
    // Even a spec without rules asks for tight packing.
    Ok(rules.chain([GatherRule::new(GatherLayer::Any, false)]).collect())
}
