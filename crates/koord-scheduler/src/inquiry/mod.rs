//! Lockstep's own routes: the queue, why a job waits, the map of nodes, and whether manifests would fit.

mod desk;

use std::io;

use axum::{
    Router,
    body::Bytes,
    extract::{FromRequestParts, Path, State},
    http::{HeaderName, StatusCode, header, request::Parts},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use desk::{Desk, Refusal};
use lockstep_apis::{
    inquiry::PREFIX,
    manifest::{ManifestError, Submission},
};
use lockstep_coscheduling::{InquiryError, Patience, Snapshot};
use lockstep_daemon::election::Leadership;
use serde::Serialize;

use crate::{engine::Engine, rest::message};

const IS_LEADER: HeaderName = HeaderName::from_static("lockstep-leader");

#[derive(Clone)]
struct Api {
    desk: Desk,
    leadership: Leadership,
}

pub(crate) fn routes(engine: Engine, leadership: Leadership) -> io::Result<Router> {
    let routes = Router::new()
        .route("/jobs", get(list))
        .route("/jobs/{namespace}/{name}", get(describe))
        .route("/jobs/{namespace}/{name}/why", get(why))
        .route("/nodes", get(nodes))
        .route("/fit", post(fit));
    Ok(Router::new().nest(PREFIX, routes).with_state(Api { desk: Desk::open(engine)?, leadership }))
}

/// A request that this replica may answer.
struct Question {
    namespace: Option<String>,
    is_leader: bool,
}

impl FromRequestParts<Api> for Question {
    type Rejection = Response;

    async fn from_request_parts(request: &mut Parts, api: &Api) -> Result<Self, Response> {
        let query = form_urlencoded::parse(request.uri.query().unwrap_or_default().as_bytes());
        let value = |key| {
            query.into_iter().find(|(own, value)| own == key && !value.is_empty()).map(|(_, value)| value)
        };
        let is_leader = api.leadership.is_valid();
        if !is_leader && value("standby").as_deref() != Some("true") {
            return Err(message(StatusCode::SERVICE_UNAVAILABLE, "the instance is not leader".to_owned()));
        }
        Ok(Self { namespace: value("namespace").map(Into::into), is_leader })
    }
}

type Name = Path<(String, String)>;

async fn list(State(api): State<Api>, Question { namespace, is_leader }: Question) -> Response {
    api.answer(is_leader, move |snapshot, _| Ok(snapshot.list(namespace.as_deref()))).await
}

async fn describe(State(api): State<Api>, question: Question, Path((namespace, name)): Name) -> Response {
    api.answer(question.is_leader, move |snapshot, _| Ok(snapshot.describe(&namespace, &name)?)).await
}

async fn why(State(api): State<Api>, question: Question, Path((namespace, name)): Name) -> Response {
    api.answer(question.is_leader, move |snapshot, patience| Ok(snapshot.why(&namespace, &name, patience)?))
        .await
}

async fn nodes(State(api): State<Api>, question: Question) -> Response {
    api.answer(question.is_leader, |snapshot, _| Ok(snapshot.nodes())).await
}

async fn fit(State(api): State<Api>, Question { namespace, is_leader }: Question, body: Bytes) -> Response {
    let ask = move |snapshot: &mut Snapshot, patience: Patience| {
        let namespace = namespace.as_deref().unwrap_or("default");
        let submission = Submission::read(&body, namespace, &snapshot.priority_classes(), snapshot.time())?;
        Ok(snapshot.fit(submission, patience)?)
    };
    api.answer(is_leader, ask).await
}

impl Api {
    async fn answer<T: Serialize>(
        &self,
        is_leader: bool,
        ask: impl FnOnce(&mut Snapshot, Patience) -> Result<T, Refusal> + Send + 'static,
    ) -> Response {
        // Encoding a large answer is the desk's work too, so that probes do not wait for it.
        let body = self.desk.ask(|snapshot, patience| {
            serde_json::to_vec(&ask(snapshot, patience)?).map_err(|error| Refusal::Broken(error.to_string()))
        });
        let headers = [
            (header::CONTENT_TYPE, "application/json"),
            (header::CACHE_CONTROL, "no-store"),
            (IS_LEADER, if is_leader { "true" } else { "false" }),
        ];
        body.await.map(|body| (headers, body)).into_response()
    }
}

impl From<InquiryError> for Refusal {
    fn from(error: InquiryError) -> Self {
        Self::Inquiry(error)
    }
}

impl From<ManifestError> for Refusal {
    fn from(error: ManifestError) -> Self {
        Self::Manifests(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Busy => {
                let text = "the scheduler has too many questions to answer; try again in a moment".to_owned();
                ([(header::RETRY_AFTER, "1")], message(StatusCode::TOO_MANY_REQUESTS, text)).into_response()
            }
            Self::Manifests(error) => message(StatusCode::BAD_REQUEST, error.to_string()),
            Self::Broken(cause) => message(StatusCode::INTERNAL_SERVER_ERROR, cause),
            Self::Inquiry(error) => {
                let status = match error {
                    InquiryError::NotSynced => StatusCode::SERVICE_UNAVAILABLE,
                    InquiryError::UnknownJob { .. } => StatusCode::NOT_FOUND,
                    InquiryError::OutOfTime => StatusCode::GATEWAY_TIMEOUT,
                    _ => StatusCode::BAD_REQUEST,
                };
                message(status, error.to_string())
            }
        }
    }
}
