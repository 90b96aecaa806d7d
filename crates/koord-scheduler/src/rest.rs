//! The HTTP routes: Koordinator's REST API, `/configz`, probes and metrics.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use axum::{
    Extension, Json, Router,
    extract::{Path, Request, State},
    http::{StatusCode, header::RETRY_AFTER},
    middleware::{self, Next},
    response::{IntoResponse, Response},
    routing::get,
};
use lockstep_apis::{config::SchedulerConfig, gang::GangId};
use lockstep_daemon::{
    election::Leadership,
    http::{self, Readiness},
};
use serde::Serialize;
use serde_json::json;
use tokio::{sync::Semaphore, time::timeout};

use crate::{engine::Engine, explain, metrics::Metrics};

const PREFIX: &str = "/apis/v1/";
/// In upstream's notation, sorted.
const SERVICES: [&str; 7] = [
    "/apis/v1/__services__",
    "/apis/v1/nodes/:nodeName",
    "/apis/v1/plugins/Coscheduling/gang/:namespace/:name",
    "/apis/v1/plugins/Coscheduling/gangs",
    "/apis/v1/plugins/Coscheduling/holds",
    "/apis/v1/plugins/ElasticQuota/quotas",
    "/apis/v1/plugins/ElasticQuota/quotas/:name",
];
/// The list of all gangs is read this many at a time, so that the core keeps scheduling in between.
const GANGS_PER_QUERY: usize = 64;
/// Each list is built in memory, so only this many at once.
const CONCURRENT_LISTS: usize = 2;
/// A scrape shows the last known gauges rather than wait longer for a busy core.
const STATS_TIMEOUT: Duration = Duration::from_secs(2);

struct Api {
    engine: Engine,
    leadership: Leadership,
    readiness: Readiness,
    metrics: Arc<Metrics>,
    lists: Semaphore,
}

pub(crate) fn routes(
    config: &SchedulerConfig,
    explain_api: explain::Api,
    engine: Engine,
    leadership: Leadership,
    readiness: Readiness,
    registry: prometheus::Registry,
    metrics: Arc<Metrics>,
) -> anyhow::Result<Router> {
    let configz = Json(json!({"componentconfig": serde_json::to_value(config)?}));
    let lists = Semaphore::new(CONCURRENT_LISTS);
    let api =
        Arc::new(Api { engine: engine.clone(), leadership, readiness: readiness.clone(), metrics, lists });
    Ok(Router::new()
        .route("/apis/v1/__services__", get(Json(json!({"GET": SERVICES}))))
        .route("/apis/v1/nodes/{name}", get(node))
        .route("/apis/v1/plugins/Coscheduling/gang/{namespace}/{name}", get(gang))
        .route("/apis/v1/plugins/Coscheduling/gangs", get(gangs))
        .route("/apis/v1/plugins/Coscheduling/holds", get(holds))
        .route("/configz", get(configz))
        .with_state(api.clone())
        .merge(explain::routes(explain_api))
        .merge(http::routes(registry, readiness, move || engine.check_alive()))
        .merge(crate::page::routes())
        .fallback((StatusCode::NOT_FOUND, "404 page not found"))
        .layer(middleware::from_fn_with_state(api, prepare)))
}

/// Lets only a synced leader answer the REST API, and brings gauges up to date before a scrape.
async fn prepare(State(api): State<Arc<Api>>, request: Request, next: Next) -> Response {
    let path = request.uri().path();
    if path.starts_with(PREFIX) {
        if !api.readiness.is_ready() {
            return (StatusCode::SERVICE_UNAVAILABLE, "the scheduler is initializing").into_response();
        }
        if !api.leadership.is_valid() {
            return Failure::not_leader(StatusCode::SERVICE_UNAVAILABLE).into_response();
        }
    } else if path == "/metrics" {
        let metrics = api.metrics.clone();
        let queues = api.engine.ask(move |core| {
            metrics.show(&core.overview().stats(), core.overview().holds());
            core.overview().queues()
        });
        if let Ok(Ok(queues)) = timeout(STATS_TIMEOUT, queues).await {
            api.metrics.show_queues(queues);
        }
    }
    next.run(request).await
}

async fn gang(State(api): State<Arc<Api>>, Path((namespace, name)): Path<(String, String)>) -> Response {
    let id = GangId { namespace: namespace.into(), name: name.into() };
    let missing = format!("cannot find gang {id}");
    answer(api.engine.ask(move |core| core.overview().gang(&id)).await, missing)
}

async fn node(State(api): State<Arc<Api>>, Path(name): Path<String>) -> Response {
    let missing = format!("cannot find node {name}");
    answer(api.engine.ask(move |core| core.overview().node(&name)).await, missing)
}

async fn holds(State(api): State<Arc<Api>>) -> Response {
    let _turn = api.lists.acquire().await;
    answer(api.engine.ask(|core| Some(core.overview().holds())).await, String::new())
}

async fn gangs(State(api): State<Arc<Api>>) -> Response {
    let _turn = api.lists.acquire().await;
    let mut all = BTreeMap::new();
    let mut after = None;
    loop {
        let page = api.engine.ask(move |core| {
            core.overview()
                .gangs(after.as_ref())
                .take(GANGS_PER_QUERY)
                .map(|(id, gang)| (id.clone(), gang))
                .collect::<Vec<_>>()
        });
        let page = match page.await {
            Ok(page) => page,
            Err(error) => return Failure::new(StatusCode::SERVICE_UNAVAILABLE, error).into_response(),
        };
        after = page.get(GANGS_PER_QUERY - 1).map(|(id, _)| id.clone());
        all.extend(page.into_iter().map(|(id, gang)| (id.to_string(), gang)));
        if after.is_none() {
            return Json(all).into_response();
        }
    }
}

fn answer(found: anyhow::Result<Option<impl Serialize>>, missing: String) -> Response {
    match found {
        Ok(Some(body)) => Json(body).into_response(),
        Ok(None) => Failure::new(StatusCode::NOT_FOUND, missing).into_response(),
        Err(error) => Failure::new(StatusCode::SERVICE_UNAVAILABLE, error).into_response(),
    }
}

/// An error reply. The response keeps it as an extension, from which the aggregated API makes a `Status`.
#[derive(Debug, Clone)]
pub(crate) struct Failure {
    pub status: StatusCode,
    pub message: String,
}

impl Failure {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string() }
    }

    pub(crate) fn internal(cause: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, cause)
    }

    pub(crate) fn not_leader(status: StatusCode) -> Self {
        Self::new(status, "the instance is not leader")
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let retry = (self.status == StatusCode::TOO_MANY_REQUESTS).then_some([(RETRY_AFTER, "1")]);
        let body = Json(json!({"message": self.message}));
        (self.status, retry, Extension(self), body).into_response()
    }
}
