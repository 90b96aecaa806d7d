//! Finds the RBAC permissions that a daemon lacks, and keeps it unready until they are granted.
//!
//! The API server is asked about a resource at the start, after it has refused a request for it, and for as long as
//! a permission on it is missing. So a daemon that has them all asks nothing more. No work waits for the answers.

use std::{sync::Arc, time::Duration};

use backon::BackoffBuilder;
use futures::future::join_all;
use http::StatusCode;
use kube::{
    Client,
    api::{ApiResource, PostParams},
    client::Body,
    core::Request,
};
use prometheus::{IntGauge, Registry};
use serde_json::{Value, json};
use tokio::{
    sync::{Notify, watch},
    time::{sleep, timeout},
};

use crate::{backoff, election::ElectionConfig, error_chain, http::Readiness, metrics::register};

const REVIEWS: &str = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews";
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(500);
/// Granting a permission takes effect within this time.
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// What a daemon must be allowed to do with one resource.
#[derive(Debug, Clone)]
pub struct Rule {
    group: String,
    resource: String,
    /// Verbs, each with its subresource or none.
    actions: Vec<(&'static str, &'static str)>,
    /// A namespace and a name, if it is not needed on every object.
    object: Option<(String, String)>,
    optional: bool,
}

impl Rule {
    /// A rule without verbs on a resource, which is spelled as for kubectl: `pods`, `replicasets.apps`.
    pub fn on(resource: &str) -> Self {
        let (resource, group) = resource.split_once('.').unwrap_or((resource, ""));
        Self {
            group: group.into(),
            resource: resource.into(),
            actions: Vec::new(),
            object: None,
            optional: false,
        }
    }

    /// `list` and `watch`.
    pub fn reading(resource: &str) -> Self {
        Self::on(resource).and("list").and("watch")
    }

    /// `list` and `watch` on a resource that is known only at run time.
    pub fn reading_api(resource: &ApiResource) -> Self {
        Self::reading(&format!("{}.{}", resource.plural, resource.group))
    }

    /// Sending [events](crate::events).
    pub fn events() -> Self {
        Self::on("events.events.k8s.io").and("create")
    }

    /// Taking part in an election, unless it is switched off.
    pub fn lease(election: &ElectionConfig) -> Option<Self> {
        if !election.enabled {
            return None;
        }
        let rule = Self::on("leases.coordination.k8s.io").and("get").and("create").and("update");
        Some(rule.only(&election.namespace, &election.name))
    }

    /// Adds a verb.
    pub fn and(self, verb: &'static str) -> Self {
        self.and_on(verb, "")
    }

    /// Adds a verb on a subresource.
    pub fn and_on(mut self, verb: &'static str, subresource: &'static str) -> Self {
        self.actions.push((verb, subresource));
        self
    }

    /// Needs it only on one object, whose namespace is empty if it has none.
    pub fn only(self, namespace: &str, name: &str) -> Self {
        Self { object: Some((namespace.into(), name.into())), ..self }
    }

    /// Requires the verbs only once the first has been granted, as suits an optional [watch](crate::watch).
    pub fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    /// Whether a request to this path may be for the resource. A wrong yes only costs a few reviews.
    fn covers(&self, path: &str) -> bool {
        let group = path.strip_prefix("/apis/").and_then(|rest| rest.split('/').next()).unwrap_or_default();
        group == self.group && path.split('/').any(|segment| segment == self.resource)
    }

    fn describe(&self, (verb, subresource): (&str, &str)) -> String {
        let after =
            |mark: &str, text: &str| if text.is_empty() { String::new() } else { format!("{mark}{text}") };
        let object = self.object.as_ref().map(|(namespace, name)| match namespace.as_str() {
            "" => format!(" for {name}"),
            _ => format!(" for {namespace}/{name}"),
        });
        let (subresource, group) = (after("/", subresource), after(" of ", &self.group));
        format!("{verb} on {}{subresource}{group}{}", self.resource, object.unwrap_or_default())
    }

    fn review(&self, (verb, subresource): (&str, &str)) -> Value {
        let mut attributes =
            json!({"verb": verb, "group": self.group, "resource": self.resource, "subresource": subresource});
        if let Some((namespace, name)) = &self.object {
            attributes["namespace"] = namespace.as_str().into();
            // An object has no name yet when its creation is authorized.
            attributes["name"] = if verb == "create" { "" } else { name }.into();
        }
        json!({
            "apiVersion": "authorization.k8s.io/v1",
            "kind": "SelfSubjectAccessReview",
            "spec": {"resourceAttributes": attributes},
        })
    }
}

/// A daemon's rules, yet to be checked.
pub struct Permissions {
    client: Client,
    checks: Arc<[Check]>,
    missing: IntGauge,
}

struct Check {
    rule: Rule,
    refused: Notify,
}

/// The permissions that are missing for each rule, once it has been checked.
type Findings = Vec<Option<Vec<String>>>;

impl Permissions {
    /// Also returns the client that the daemon should use, whose refusals lead to another check.
    pub fn new(client: Client, rules: Vec<Rule>, registry: &Registry) -> prometheus::Result<(Self, Client)> {
        let help = "Verbs on resources that this process needs and is not granted.";
        let missing = register(registry, IntGauge::new("lockstep_missing_rights", help))?;
        let checks: Arc<[_]> = rules.into_iter().map(|rule| Check { rule, refused: Notify::new() }).collect();
        let observed = observe(client.clone(), checks.clone());
        Ok((Self { client, checks, missing }, observed))
    }

    /// Fails the readiness probe at once. The future, which never ends, lets it pass whenever no permission is missing.
    pub fn check(self, readiness: Readiness) -> impl Future<Output = ()> {
        let findings = watch::Sender::new(vec![None; self.checks.len()]);
        readiness.set_failure(probe_failure(&findings.borrow()));
        async move {
            let follow = async |(index, check): (usize, &Check)| {
                check
                    .follow(&self.client, |missing| {
                        findings.send_modify(|findings| {
                            findings[index] = Some(missing.to_vec());
                            self.missing.set(findings.iter().flatten().flatten().count() as i64);
                            readiness.set_failure(probe_failure(findings));
                        });
                    })
                    .await;
            };
            join_all(self.checks.iter().enumerate().map(follow)).await;
            std::future::pending().await
        }
    }
}

fn probe_failure(findings: &Findings) -> Option<String> {
    let missing: Vec<_> = findings.iter().flatten().flatten().map(String::as_str).collect();
    if !missing.is_empty() {
        Some(format!("missing rights: {}", missing.join(", ")))
    } else if findings.contains(&None) {
        Some("the API server has not confirmed our RBAC permissions yet".to_owned())
    } else {
        None
    }
}

fn observe(client: Client, checks: Arc<[Check]>) -> Client {
    let namespace = client.default_namespace().to_owned();
    let send = move |request: http::Request<Body>| {
        let (client, checks, uri) = (client.clone(), checks.clone(), request.uri().clone());
        async move {
            let response = client.send(request).await?;
            if response.status() == StatusCode::FORBIDDEN {
                for check in checks.iter().filter(|check| check.rule.covers(uri.path())) {
                    check.refused.notify_one();
                }
            }
            Ok::<_, kube::Error>(response)
        }
    };
    Client::new(tower::service_fn(send), namespace)
}

impl Check {
    async fn follow(&self, client: &Client, report: impl Fn(&[String])) {
        let mut delays = backoff::exponential(FIRST_PAUSE, LONGEST_PAUSE).build();
        let (mut missing, mut is_needed) = (Vec::new(), !self.rule.optional);
        loop {
            let is_settled = match self.missing(client, &mut is_needed).await {
                Ok(now) => {
                    for permission in now.iter().filter(|permission| !missing.contains(*permission)) {
                        tracing::warn!("missing right: {permission}; not ready until it is granted");
                    }
                    for permission in missing.iter().filter(|permission| !now.contains(permission)) {
                        tracing::info!("granted right: {permission}");
                    }
                    missing = now;
                    report(&missing);
                    is_needed && missing.is_empty()
                }
                // The watches already log that the API server is unreachable.
                Err(error) => {
                    tracing::debug!("cannot check our RBAC permissions on {}: {error}", self.rule.resource);
                    false
                }
            };
            // Admission also answers 403, maybe to every write, so the reviews are paced.
            sleep(delays.next().unwrap_or_default()).await;
            if is_settled {
                self.refused.notified().await;
            }
        }
    }

    async fn missing(&self, client: &Client, is_needed: &mut bool) -> Result<Vec<String>, String> {
        let mut missing = Vec::new();
        for &action in &self.rule.actions {
            if !is_denied(client, &self.rule.review(action)).await? {
                *is_needed = true;
            } else if *is_needed {
                missing.push(self.rule.describe(action));
            } else {
                break;
            }
        }
        Ok(missing)
    }
}

/// A server that does not serve reviews denies nothing. A transient failure is an error.
async fn is_denied(client: &Client, review: &Value) -> Result<bool, String> {
    let request = Request::new(REVIEWS).create(&PostParams::default(), review.to_string().into_bytes());
    let reply =
        timeout(REQUEST_TIMEOUT, client.request::<Value>(request.map_err(|error| error_chain(&error))?));
    match reply.await.map_err(|error| error.to_string())? {
        Ok(review) => Ok(review["status"]["allowed"] == false),
        Err(kube::Error::Api(status)) if matches!(status.code, 403..=405) => Ok(false),
        Err(error) => Err(error_chain(&error)),
    }
}

#[cfg(test)]
mod tests;
