//! The routes that the kubelet and Prometheus call.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, PoisonError};

use axum::Router;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use prometheus::{PullingGauge, Registry, TEXT_FORMAT, TextEncoder};

use crate::metrics::register;

/// What `/readyz` reports. It starts as not ready, and clones share the state.
#[derive(Debug, Clone, Default)]
pub struct Readiness(Arc<State>);

#[derive(Debug, Default)]
struct State {
    ready: AtomicBool,
    failure: Mutex<Option<String>>,
}

impl Readiness {
    /// Says whether the daemon is ready, as far as it can tell itself.
    pub fn set(&self, ready: bool) {
        self.0.ready.store(ready, Ordering::Release);
    }

    /// What was last [set](Self::set). A [missing permission](crate::rbac) fails the probe but does not show here, so
    /// that it stops no work.
    pub fn is_ready(&self) -> bool {
        self.0.ready.load(Ordering::Acquire)
    }

    /// Fails the probe for this reason, or no longer.
    pub(crate) fn set_failure(&self, failure: Option<String>) {
        *self.0.failure.lock().unwrap_or_else(PoisonError::into_inner) = failure;
    }

    /// The probe's answer.
    pub(crate) fn probe(&self) -> Result<(), String> {
        match &*self.0.failure.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(failure) => Err(failure.clone()),
            None if self.is_ready() => Ok(()),
            None => Err("not ready".to_owned()),
        }
    }
}

/// Routes for `/healthz`, `/livez`, `/readyz` and `/metrics`, to merge with the binary's own.
///
/// The first two answer 500 with the reason when `liveness`, which must not block, fails. `/metrics` shows
/// `registry`, `lockstep_ready`, `lockstep_async_tasks` and, on Linux, the `process_*` metrics.
pub fn routes(
    registry: Registry,
    readiness: Readiness,
    liveness: impl Fn() -> Result<(), String> + Send + Sync + 'static,
) -> Router {
    #[cfg(target_os = "linux")]
    {
        // This fails only if the registry has the process's metrics already.
        let _ = registry.register(Box::new(prometheus::process_collector::ProcessCollector::for_self()));
    }
    let liveness = Arc::new(liveness);
    let live = get(move || async move {
        liveness().map(|()| "ok").map_err(|reason| (StatusCode::INTERNAL_SERVER_ERROR, reason))
    });
    let probe = readiness.clone();
    let value = Box::new(move || f64::from(probe.probe().is_ok()));
    let _ = register(&registry, PullingGauge::new("lockstep_ready", "1 while /readyz answers 200.", value));
    if let Ok(runtime) = tokio::runtime::Handle::try_current() {
        let tasks = Box::new(move || runtime.metrics().num_alive_tasks() as f64);
        let _ = register(
            &registry,
            PullingGauge::new("lockstep_async_tasks", "Tasks in the main runtime.", tasks),
        );
    }
    let ready = get(move || async move {
        readiness.probe().map(|()| "ok").map_err(|reason| (StatusCode::SERVICE_UNAVAILABLE, reason))
    });
    Router::new()
        .route("/healthz", live.clone())
        .route("/livez", live)
        .route("/readyz", ready)
        .route("/metrics", get(move || async move { metrics(&registry) }))
}

fn metrics(registry: &Registry) -> Response {
    match TextEncoder::new().encode_to_string(&registry.gather()) {
        Ok(text) => ([(CONTENT_TYPE, TEXT_FORMAT)], text).into_response(),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

#[cfg(test)]
mod tests {
    use axum::body::{Body, to_bytes};
    use tower::ServiceExt;

    use super::*;

    async fn fetch(routes: &Router, path: &str) -> (u16, String) {
        let request = http::Request::get(path).body(Body::empty()).unwrap();
        let (head, body) = routes.clone().oneshot(request).await.unwrap().into_parts();
        (head.status.as_u16(), String::from_utf8(to_bytes(body, 1 << 20).await.unwrap().into()).unwrap())
    }

    #[tokio::test]
    async fn probes_report_their_own_checks() {
        let readiness = Readiness::default();
        let alive = routes(Registry::new(), readiness.clone(), || Ok(()));
        let stuck = routes(Registry::new(), readiness.clone(), || Err("stuck".into()));
        for path in ["/healthz", "/livez"] {
            assert_eq!(fetch(&alive, path).await, (200, "ok".into()));
            assert_eq!(fetch(&stuck, path).await, (500, "stuck".into()));
        }
        assert_eq!(fetch(&alive, "/readyz").await.0, 503);
        readiness.set(true);
        assert_eq!(fetch(&alive, "/readyz").await.0, 200);
    }

    #[tokio::test]
    async fn metrics_show_the_registry_and_the_process() {
        let registry = Registry::new();
        let routes = routes(registry.clone(), Readiness::default(), || Ok(()));
        registry.register(Box::new(prometheus::IntGauge::new("late", "Registered late.").unwrap())).unwrap();
        let (_, text) = fetch(&routes, "/metrics").await;
        assert!(text.contains("\nlate 0\n") && text.contains("\nlockstep_ready 0\n"), "{text}");
        assert_eq!(text.contains("process_cpu_seconds_total"), cfg!(target_os = "linux"));
    }
}
