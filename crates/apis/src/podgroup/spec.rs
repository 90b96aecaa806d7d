//! Each dialect's `spec`. It is read field by field, since a CRD's schema may let anything through.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use serde_json::{Map, Value};

use super::Dialect;
use crate::{
    gang::{
        GangPriority, GangSpec, GatherLayer, GatherRule, MatchPolicy, SettingError, Warning, preemptable,
        settings,
    },
    meta::Metadata,
    quantity::Quantity,
    resources::Resources,
    text::{clip, quoted},
};

const MAX_MIN_RESOURCES: usize = 64;
const MAX_ROLES: usize = 1000;

type Read<T> = Result<T, SettingError>;

pub(super) fn read(
    dialect: Dialect,
    metadata: &Metadata,
    json: &str,
    warnings: &mut Vec<Warning>,
) -> Read<GangSpec> {
    let spec = serde_json::from_str::<Map<_, _>>(json)
        .map(Value::Object)
        .map_err(|error| SettingError(format!("spec is unreadable: {}", clip(&error.to_string(), 100))))?;
    let is_protected = preemptable::read(metadata) == Some(false);
    // All but Koordinator check the minimum at every attempt.
    let implied_policy = (dialect != Dialect::Koordinator).then_some(MatchPolicy::WaitingAndRunning);
    if dialect == Dialect::Native {
        return Ok(GangSpec { is_protected, implied_policy, ..native(metadata, &spec, warnings)? });
    }
    let mut gang =
        settings::from_annotations(metadata, count("spec.minMember", &spec["minMember"])?, warnings)?;
    gang.is_protected = is_protected;
    gang.implied_policy = implied_policy;
    gang.min_resources = min_resources(&spec["minResources"])?;
    if dialect == Dialect::Volcano {
        volcano(&mut gang, &spec, warnings)?;
    } else {
        // Operators write 0 to mean the default.
        let seconds =
            count("spec.scheduleTimeoutSeconds", &spec["scheduleTimeoutSeconds"]).unwrap_or_else(|error| {
                warnings.push(Warning::invalid(format!("{error}; the default applies")));
                0
            });
        gang.waiting_time = (seconds > 0).then(|| Duration::from_secs(seconds.into()));
    }
    Ok(gang)
}

fn volcano(gang: &mut GangSpec, spec: &Value, warnings: &mut Vec<Warning>) -> Read<()> {
    let roles = role_minimums(&spec["minTaskMember"])?;
    let sum: u64 = roles.values().copied().map(u64::from).sum();
    if sum <= gang.min_members.into() {
        gang.role_minimums = roles;
    } else {
        warnings.push(Warning::unenforced(format!(
            "spec.minTaskMember adds up to {sum}, more than spec.minMember, so it is disregarded as in Volcano"
        )));
    }
    gang.priority = text(&spec["priorityClassName"]).map(|name| GangPriority::Class(name.into()));

    if is_set(&spec["networkTopology"]) {
        gang.gather.push(volcano_topology(&spec["networkTopology"])?);
    }
    gang.queue = text(&spec["queue"]).map(|name| clip(name, 256).into());
    if is_set(&spec["subGroupPolicy"]) {
        if !spec["subGroupPolicy"].as_array().is_some_and(|policies| policies.iter().all(only_prefers)) {
            return Err(unsupported("spec.subGroupPolicy"));
        }
        let message = "spec.subGroupPolicy only states preferences, which Lockstep does not follow";
        warnings.push(Warning::unenforced(message.to_owned()));
    }
    Ok(())
}

/// Whether a sub-group policy forbids no placement.
fn only_prefers(policy: &Value) -> bool {
    let is_at_most =
        |field, most| !is_set(&policy[field]) || policy[field].as_u64().is_some_and(|own| own <= most);
    let topology = &policy["networkTopology"];
    is_at_most("subGroupSize", 1)
        && is_at_most("minSubGroups", 0)
        && (!is_set(topology) || topology["mode"] == "soft")
}

fn volcano_topology(topology: &Value) -> Read<GatherRule> {
    if !topology.is_object() {
        return Err(illegal("spec.networkTopology", topology, "must be an object"));
    }
    let (tier, name) = (&topology["highestTierAllowed"], &topology["highestTierName"]);
    let layer = match (text(name), is_set(tier)) {
        (Some(name), false) => GatherLayer::Named(name.into()),
        (None, true) if !is_set(name) => {
            GatherLayer::Tier(count("spec.networkTopology.highestTierAllowed", tier)?)
        }
        (None, false) if !is_set(name) => GatherLayer::Tier(1),
        _ => {
            return Err(illegal(
                "spec.networkTopology.highestTierName",
                name,
                "must be a name, and the only tier given",
            ));
        }
    };
    match topology["mode"].as_str() {
        Some("soft") => Ok(GatherRule::new(GatherLayer::Any, false)),
        mode if mode == Some("hard") || !is_set(&topology["mode"]) => Ok(GatherRule::new(layer, true)),
        _ => Err(illegal("spec.networkTopology.mode", &topology["mode"], "must be hard or soft")),
    }
}

fn native(metadata: &Metadata, spec: &Value, warnings: &mut Vec<Warning>) -> Read<GangSpec> {
    for (field, value) in [
        ("spec.resourceClaims", &spec["resourceClaims"]),
        ("spec.parentCompositePodGroupName", &spec["parentCompositePodGroupName"]),
    ] {
        if is_set(value) {
            return Err(unsupported(field));
        }
    }
    let policy = &spec["schedulingPolicy"];
    let minimum = if policy["gang"].is_object() {
        count("spec.schedulingPolicy.gang.minCount", &policy["gang"]["minCount"])?
    } else if policy["basic"].is_object() {
        0
    } else {
        return Err(illegal("spec.schedulingPolicy", policy, "must be gang or basic"));
    };
    let mut gang = settings::from_annotations(metadata, minimum, warnings)?;
    gang.priority =
        spec["priority"].as_i64().and_then(|value| value.try_into().ok()).map(GangPriority::Value);
    gang.never_preempts = spec["preemptionPolicy"] == "Never";
    gang.is_preempted_whole =
        spec["disruptionMode"] == "PodGroup" || spec["disruptionMode"]["all"].is_object();
    let topology = &spec["schedulingConstraints"]["topology"];
    if is_set(topology) {
        let (Some(key), Value::Null) = (text(&topology[0]["key"]), &topology[1]) else {
            return Err(illegal("spec.schedulingConstraints.topology", topology, "must hold one key"));
        };
        gang.gather.push(GatherRule::new(GatherLayer::Label(key.into()), true));
    }
    Ok(gang)
}

fn min_resources(value: &Value) -> Read<Resources> {
    let mut amounts = Vec::new();
    for (key, amount) in entries("spec.minResources", value, MAX_MIN_RESOURCES)? {
        let text = amount.as_str().map_or_else(|| amount.to_string(), str::to_owned);
        let quantity: Quantity = text
            .parse()
            .map_err(|error| illegal(&format!("spec.minResources[{}]", quoted(key)), amount, error))?;
        // Volcano writes the keys of a ResourceQuota here. Of those, only requests take room.
        let is_storage =
            matches!(key, "requests.storage" | "persistentvolumeclaims") || key.contains(".storageclass.");
        if !key.starts_with("limits.") && !key.starts_with("count/") && !is_storage {
            amounts.push((key.strip_prefix("requests.").unwrap_or(key), quantity));
        }
    }
    Ok(Resources::from_quantities(amounts))
}

fn role_minimums(value: &Value) -> Read<BTreeMap<Arc<str>, u32>> {
    entries("spec.minTaskMember", value, MAX_ROLES)?
        .map(|(role, minimum)| {
            Ok((role.into(), count(&format!("spec.minTaskMember[{}]", quoted(role)), minimum)?))
        })
        .collect()
}

fn entries<'a>(
    field: &str,
    value: &'a Value,
    limit: usize,
) -> Read<impl Iterator<Item = (&'a str, &'a Value)> + use<'a>> {
    let map = value.as_object();
    if !value.is_null() && map.is_none_or(|map| map.len() > limit) {
        return Err(illegal(field, value, format!("must be a map of at most {limit} entries")));
    }
    if let Some(key) =
        map.into_iter().flat_map(Map::keys).find(|key| key.len() > 330 || key.contains(char::is_control))
    {
        return Err(SettingError(format!("{field} has the key {}, which is not a name", quoted(key))));
    }
    Ok(map.into_iter().flatten().map(|(key, value)| (key.as_str(), value)))
}

/// An absent count is 0, because Go omits zeros.
fn count(field: &str, value: &Value) -> Read<u32> {
    let number = if value.is_null() { Some(0) } else { value.as_i64().and_then(|n| i32::try_from(n).ok()) };
    number
        .and_then(|number| number.try_into().ok())
        .ok_or_else(|| illegal(field, value, format!("must be a whole number from 0 to {}", i32::MAX)))
}

fn text(value: &Value) -> Option<&str> {
    value.as_str().filter(|text| !text.is_empty())
}

fn is_set(value: &Value) -> bool {
    match value {
        Value::Null => false,
        Value::Array(items) => !items.is_empty(),
        Value::String(text) => !text.is_empty(),
        _ => true,
    }
}

fn illegal(field: &str, value: &Value, cause: impl std::fmt::Display) -> SettingError {
    SettingError(format!("{field} is {}, but {cause}", clip(&value.to_string(), 64)))
}

fn unsupported(field: &str) -> SettingError {
    SettingError(format!("it sets {field}, which Lockstep cannot evaluate yet"))
}
