//! What one request may cost in size and time, and all unread replies in memory.

use std::{sync::Arc, time::Duration};

use axum::{
    Router,
    body::{Body, Bytes, HttpBody, to_bytes},
    extract::{DefaultBodyLimit, Request, State},
    http::{StatusCode, header::RETRY_AFTER},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};

const MAX_BODY_BYTES: usize = 1 << 20;
/// For a handler to answer.
pub(super) const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
/// Smaller replies, such as those to probes and scrapes, are bounded by the number of connections.
const LARGE_REPLY_BYTES: u64 = 256 << 10;
/// For the large replies that clients have yet to read. One that is larger still is sent alone.
const UNREAD_BYTES: u32 = 64 << 20;

pub(super) fn apply(routes: Router) -> Router {
    let unread = Arc::new(Semaphore::new(UNREAD_BYTES as usize));
    routes.layer(DefaultBodyLimit::max(MAX_BODY_BYTES)).layer(from_fn_with_state(unread, limit))
}

async fn limit(State(unread): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    if request.body().size_hint().lower() > MAX_BODY_BYTES as u64 {
        let text = format!("the request's body is larger than {MAX_BODY_BYTES} bytes");
        return (StatusCode::PAYLOAD_TOO_LARGE, text).into_response();
    }
    match timeout(REQUEST_TIMEOUT, next.run(request)).await {
        Ok(response) => charge(response, unread).await,
        Err(_) => (StatusCode::GATEWAY_TIMEOUT, "the request timed out").into_response(),
    }
}

async fn charge(response: Response, unread: Arc<Semaphore>) -> Response {
    let Some(size) = response.body().size_hint().exact().filter(|size| *size >= LARGE_REPLY_BYTES) else {
        return response;
    };
    let Ok(_share) = unread.try_acquire_many_owned(size.min(UNREAD_BYTES.into()) as u32) else {
        let text = "other clients have yet to read their large replies";
        return (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")], text).into_response();
    };
    let (head, body) = response.into_parts();
    match to_bytes(body, usize::MAX).await {
        Ok(bytes) => Response::from_parts(head, Body::from(Bytes::from_owner(Charged { bytes, _share }))),
        Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
    }
}

/// Gives its share back when the last byte is written, or the connection closes.
struct Charged {
    bytes: Bytes,
    _share: OwnedSemaphorePermit,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

#[cfg(test)]
mod tests {
    use axum::routing::get;
    use tower::ServiceExt;

    use super::*;

    #[tokio::test]
    async fn unread_replies_hold_up_only_other_large_ones() {
        let routes = Router::new().route("/small", get("ok"));
        let routes = apply(routes.route("/large", get(async || vec![0u8; UNREAD_BYTES as usize / 2])));
        let fetch =
            async |path| routes.clone().oneshot(Request::get(path).body(Body::empty()).unwrap()).await;

        let unread = [fetch("/large").await.unwrap(), fetch("/large").await.unwrap()];
        assert_eq!(unread.each_ref().map(Response::status), [200; 2]);
        assert_eq!(fetch("/large").await.unwrap().status(), 429);
        assert_eq!(fetch("/small").await.unwrap().status(), 200);
        drop(unread);
        assert_eq!(fetch("/large").await.unwrap().status(), 200);
    }
}
