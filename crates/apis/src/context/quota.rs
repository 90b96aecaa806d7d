//! A ResourceQuota, as far as it limits what pods request.

use serde::Deserialize;

use crate::{
    meta::{Key, Parts, StringMap, Unreadable},
    quantity::Quantity,
    resources::amount_of,
};

/// What some of a namespace's pods may request together.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ResourceQuota {
    /// A resource can have several, such as one on requests and one on limits.
    pub limits: Vec<Limit>,
    /// It covers the pods that match them all.
    pub scopes: Vec<Scope>,
}

/// One entry of a quota, in the units of [`Resources`](crate::resources::Resources).
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Limit {
    /// The resource as a pod requests it.
    pub resource: Box<str>,
    /// The most that there may be.
    pub hard: i64,
    /// What there is.
    pub used: i64,
}

/// A requirement of a `scopeSelector`, or an entry of `scopes`.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scope {
    scope_name: String,
    operator: String,
    values: Vec<String>,
}

impl Scope {
    /// Whether it matches a pod that requests something, given its priority class and whether it has a deadline.
    pub fn matches(&self, class: Option<&str>, has_deadline: bool) -> bool {
        let is_listed = self.values.iter().any(|value| Some(value.as_str()) == class);
        match (self.scope_name.as_str(), self.operator.as_str()) {
            ("Terminating", _) => has_deadline,
            ("NotTerminating", _) => !has_deadline,
            ("NotBestEffort", _) => true,
            ("PriorityClass", "In") => is_listed,
            ("PriorityClass", "NotIn") => !is_listed,
            ("PriorityClass", "DoesNotExist") => class.is_none(),
            ("PriorityClass", _) => class.is_some(),
            _ => false,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Spec {
    hard: StringMap,
    scopes: Vec<String>,
    scope_selector: ScopeSelector,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ScopeSelector {
    match_expressions: Vec<Scope>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    used: StringMap,
}

impl ResourceQuota {
    pub(super) fn read(json: &str) -> Result<(Key, Self), Unreadable> {
        let Parts::<Spec, Status> { metadata, spec, status } = serde_json::from_str(json)?;
        let mut limits = Vec::new();
        for (name, hard) in &spec.hard {
            // No request exceeds its limit, so a quota on limits bounds requests too.
            let prefixed =
                ["requests.", "limits.", "count/"].iter().find_map(|prefix| name.strip_prefix(prefix));
            let resource = prefixed.unwrap_or(name);
            let amount = |text: &str| {
                let quantity: Quantity = text.parse().map_err(|error| {
                    <serde_json::Error as serde::de::Error>::custom(format!("the quota on {name} {error}"))
                })?;
                Ok::<_, serde_json::Error>(amount_of(resource, quantity))
            };
            let used = status.used.get(name).map_or(Ok(0), |text| amount(text))?;
            limits.push(Limit { resource: resource.into(), hard: amount(hard)?, used });
        }
        let mut scopes = spec.scope_selector.match_expressions;
        scopes.extend(spec.scopes.into_iter().map(|scope_name| Scope { scope_name, ..Scope::default() }));
        Ok((metadata.key(), Self { limits, scopes }))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn it_reads_limits_by_the_names_that_pods_request_and_covers_only_its_scope() {
        let class = json!({"scopeName": "PriorityClass", "operator": "In", "values": ["high"]});
        let object = json!({
            "spec": {
                "hard": {"limits.cpu": "2", "requests.nvidia.com/gpu": "0"},
                "scopes": ["NotTerminating"],
                "scopeSelector": {"matchExpressions": [class]},
            },
            "status": {"used": {"limits.cpu": "500m"}},
        });
        let (_, quota) = ResourceQuota::read(&object.to_string()).unwrap();
        let limits: Vec<_> =
            quota.limits.iter().map(|limit| (&*limit.resource, limit.hard, limit.used)).collect();
        assert_eq!(limits, [("cpu", 2000, 500), ("nvidia.com/gpu", 0, 0)]);
        let covers =
            |(class, has_deadline)| quota.scopes.iter().all(|scope| scope.matches(class, has_deadline));
        assert_eq!(
            [(Some("high"), false), (Some("high"), true), (None, false)].map(covers),
            [true, false, false]
        );
    }
}
