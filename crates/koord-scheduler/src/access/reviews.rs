//! Asks the API server whose a token is and what a user may see, at a pace that takes little from the binds.

use std::{
    collections::{BTreeMap, HashMap},
    hash::Hash,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use axum::http::StatusCode;
use kube::{Client, api::PostParams, core::Request};
use lockstep_apis::explain::API_GROUP;
use lockstep_daemon::{rate::RateLimit, request};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use crate::rest::Failure;

/// As in kube-scheduler. A permission that is granted or taken away counts after at most this long.
const CACHE_TIME: Duration = Duration::from_secs(10);
const MAX_TOKEN_BYTES: usize = 16 << 10;
const DEADLINE: Duration = Duration::from_secs(10);

/// A user as the API server knows them.
#[derive(Debug, Default, PartialEq, Eq, Hash, Deserialize)]
#[serde(default)]
pub(crate) struct User {
    pub username: String,
    pub uid: String,
    pub groups: Vec<String>,
    pub extra: BTreeMap<String, Vec<String>>,
}

impl User {
    /// The users who share one queue of queries. Whoever may edit a namespace can make any number of service accounts there.
    pub(crate) fn tenant(&self) -> &str {
        match self.username.rsplit_once(':') {
            Some((namespace, _)) if self.username.starts_with("system:serviceaccount:") => namespace,
            _ => &self.username,
        }
    }

    pub(crate) fn refusal(&self, scope: &Scope) -> Failure {
        let place = match scope {
            Scope::Cluster => "all namespaces".to_owned(),
            Scope::Namespace(namespace) => format!("namespace {namespace:?}"),
        };
        let text = format!(
            "user {:?} may not list pods in {place}, and so may not see the jobs there",
            self.username
        );
        Failure::new(StatusCode::FORBIDDEN, text)
    }
}

/// The jobs that a user asks to see.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Scope {
    Cluster,
    Namespace(Arc<str>),
}

pub(super) struct Reviews {
    /// Anyone can send tokens, so these have a lane of their own.
    tokens: Lane,
    access: Lane,
    users: Cache<String, Arc<User>>,
    decisions: Cache<(Arc<User>, Scope), bool>,
}

impl Reviews {
    pub(super) fn new(client: &Client) -> Self {
        let lane = |api_version, kind, in_flight, pace| Lane {
            client: client.clone(),
            api_version,
            kind,
            in_flight: Arc::new(Semaphore::new(in_flight)),
            pace: Arc::new(pace),
        };
        let millis = Duration::from_millis;
        Self {
            tokens: lane("authentication.k8s.io/v1", "TokenReview", 2, RateLimit::every(millis(50), 50)),
            access: lane(
                "authorization.k8s.io/v1",
                "SubjectAccessReview",
                8,
                RateLimit::every(millis(5), 1000),
            ),
            users: Cache::default(),
            decisions: Cache::default(),
        }
    }

    /// `None` if the API server does not accept the token.
    pub(super) async fn authenticate(&self, token: &str) -> Result<Option<Arc<User>>, Failure> {
        if token.is_empty() || token.len() > MAX_TOKEN_BYTES {
            return Ok(None);
        }
        let token = token.to_owned();
        if let Some(user) = self.users.get(&token, Instant::now()) {
            return Ok(Some(user));
        }
        let status = self.tokens.review(json!({"token": token})).await?;
        if !status.authenticated {
            return Ok(None);
        }
        let user = Arc::new(status.user);
        self.users.insert(token, user.clone(), Instant::now());
        Ok(Some(user))
    }

    /// It asks about resources, since every user may `get` each non-resource URL under `/apis/`.
    pub(super) async fn authorize(&self, user: &Arc<User>, scope: Scope) -> Result<bool, Failure> {
        let key = (user.clone(), scope);
        if let Some(allowed) = self.decisions.get(&key, Instant::now()) {
            return Ok(allowed);
        }
        let list_pods = |namespace: &str| json!({"verb": "list", "resource": "pods", "namespace": namespace});
        let allowed = match &key.1 {
            Scope::Namespace(namespace) => self.may(user, list_pods(namespace)).await?,
            Scope::Cluster => {
                let view_all = json!({"verb": "view-all", "group": API_GROUP, "resource": "gangs"});
                self.may(user, list_pods("")).await? || self.may(user, view_all).await?
            }
        };
        self.decisions.insert(key, allowed, Instant::now());
        Ok(allowed)
    }

    async fn may(&self, user: &User, attributes: Value) -> Result<bool, Failure> {
        let User { username, uid, groups, extra } = user;
        let spec = json!({"user": username, "uid": uid, "groups": groups, "extra": extra, "resourceAttributes": attributes});
        Ok(self.access.review(spec).await?.allowed)
    }
}

/// The reviews of one kind.
struct Lane {
    client: Client,
    api_version: &'static str,
    kind: &'static str,
    in_flight: Arc<Semaphore>,
    pace: Arc<RateLimit>,
}

/// The status of a review of either kind.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ReviewStatus {
    authenticated: bool,
    user: User,
    allowed: bool,
}

impl Lane {
    async fn review(&self, spec: Value) -> Result<ReviewStatus, Failure> {
        #[derive(Deserialize)]
        struct Review {
            status: ReviewStatus,
        }
        let failed = |cause: &dyn std::fmt::Display| {
            Failure::new(
                StatusCode::SERVICE_UNAVAILABLE,
                format!("the scheduler's {} failed: {cause}", self.kind),
            )
        };
        let body = json!({"apiVersion": self.api_version, "kind": self.kind, "spec": spec});
        let request = Request::new(format!("/apis/{}/{}s", self.api_version, self.kind.to_lowercase()))
            .create(&PostParams::default(), body.to_string().into_bytes())
            .map_err(|error| failed(&error))?;
        let turn = self.in_flight.clone().acquire_owned().await;
        let (client, pace) = (self.client.clone(), self.pace.clone());
        // A task of its own outlives a caller who hangs up. Otherwise hanging up would book ever later slots of the rate limit.
        let reply = tokio::spawn(async move {
            let _turn = turn;
            pace.wait().await;
            request::within(DEADLINE, client.request::<Review>(request)).await
        });
        Ok(reply.await.map_err(|error| failed(&error))?.map_err(|error| failed(&error))?.status)
    }
}

struct Cache<K, V>(Mutex<HashMap<K, (V, Instant)>>);

impl<K, V> Default for Cache<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Cache<K, V> {
    fn get(&self, key: &K, now: Instant) -> Option<V> {
        let entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        entries.get(key).filter(|(_, expiry)| now < *expiry).map(|(value, _)| value.clone())
    }

    /// The lanes' pace bounds how many entries are current. Sweeping before the table grows bounds the rest.
    fn insert(&self, key: K, value: V, now: Instant) {
        let mut entries = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if entries.len() == entries.capacity() {
            entries.retain(|_, (_, expiry)| now < *expiry);
        }
        entries.insert(key, (value, now + CACHE_TIME));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_verdict_lapses_and_lapsed_ones_take_no_room() {
        let (cache, start) = (Cache::default(), Instant::now());
        for second in 0..1000 {
            cache.insert(second, true, start + Duration::from_secs(second));
        }
        let at = |second| start + Duration::from_secs(second);
        assert_eq!([cache.get(&999, at(1008)), cache.get(&999, at(1009))], [Some(true), None]);
        assert!(cache.0.lock().unwrap().len() < 100);
    }

    #[test]
    fn the_service_accounts_of_a_namespace_are_one_tenant() {
        let tenant = |name: &str| User { username: name.into(), ..User::default() }.tenant().to_owned();
        assert_eq!(tenant("system:serviceaccount:ml:a"), tenant("system:serviceaccount:ml:b"));
        assert_ne!(tenant("system:serviceaccount:ml:a"), tenant("system:serviceaccount:web:a"));
        assert_ne!(tenant("oidc:a"), tenant("oidc:b"));
    }
}
