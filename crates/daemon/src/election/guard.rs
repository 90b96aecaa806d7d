//! A client whose writes are over before a successor can begin.

use std::time::Duration;

use http::{Request, Response, Uri};
use kube::{Client, client::Body};
use tokio::time::{Instant, timeout_at};
use tower::{BoxError, service_fn};

use super::Leadership;
use crate::client::SendBy;

impl Leadership {
    /// A client for writes that must not land once another replica leads.
    ///
    /// A request is not sent after the renewal deadline, and carries a `timeout` that makes the API server give it up
    /// before the Lease expires. That allows half the gap between those two moments for its way to the server.
    pub fn guard(&self, client: Client) -> Client {
        let (leadership, namespace) = (self.clone(), client.default_namespace().to_owned());
        Client::new(service_fn(move |request| send(leadership.clone(), client.clone(), request)), namespace)
    }
}

async fn send(
    leadership: Leadership,
    client: Client,
    mut request: Request<Body>,
) -> Result<Response<Body>, BoxError> {
    let Some((deadline, expiry)) = leadership.term() else { return Ok(client.send(request).await?) };
    let now = Instant::now();
    if now >= deadline {
        return Err("this replica does not lead".into());
    }
    let transit = (expiry - deadline) / 2;
    *request.uri_mut() = with_timeout(request.uri(), expiry - now - transit)?;
    request.extensions_mut().insert(SendBy(deadline.min(now + transit)));
    let reply = timeout_at(expiry, client.send(request)).await;
    Ok(reply.map_err(|_| format!("no reply within {:.0?}", expiry - now))??)
}

fn with_timeout(uri: &Uri, time: Duration) -> Result<Uri, BoxError> {
    let others = uri.query().filter(|query| !query.is_empty()).map(|query| format!("{query}&"));
    // To the API server, zero means its default.
    let millis = time.as_millis().max(1);
    Ok(format!("{}?{}timeout={millis}ms", uri.path(), others.unwrap_or_default()).parse()?)
}

#[cfg(test)]
mod tests {
    use std::convert::Infallible;

    use tokio::time::advance;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_write_gets_the_time_that_is_left_and_none_after_the_deadline() {
        let echo = service_fn(async |request: Request<Body>| {
            let left = request.extensions().get().map(|SendBy(time)| *time - Instant::now());
            let text = format!("{} {left:?}", request.uri());
            Ok::<_, Infallible>(Response::new(Body::from(text.into_bytes())))
        });
        let leadership = Leadership::new(Duration::from_secs(5));
        let client = leadership.guard(Client::new(echo, "default"));
        let post = async |path| client.request_text(Request::post(path).body(Vec::new()).unwrap()).await.ok();

        assert_eq!(post("/a").await, None);
        leadership.grant(Some(Instant::now() + Duration::from_secs(10)));
        assert_eq!(post("/a?").await.unwrap(), "/a?timeout=12500ms Some(2.5s)");
        advance(Duration::from_secs(9)).await;
        assert_eq!(post("/a?b=c").await.unwrap(), "/a?b=c&timeout=3500ms Some(1s)");
        advance(Duration::from_secs(1)).await;
        assert_eq!(post("/a").await, None);
        leadership.grant(None);
        assert_eq!(post("/a").await.unwrap(), "/a None");
    }
}
