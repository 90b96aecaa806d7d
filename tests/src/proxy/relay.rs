//! The proxy's side of each connection.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Instant;

use anyhow::{Error, Result, bail};
use futures::StreamExt;
use http::{Request, Response, header};
use http_body_util::combinators::UnsyncBoxBody;
use http_body_util::{BodyExt, BodyStream, Full, StreamBody};
use hyper::body::{Bytes, Incoming};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::{Call, Fault, Shared, lock, overlay};

pub(super) type Reply = Response<UnsyncBoxBody<Bytes, Error>>;

const EXPIRED: &str =
    concat!(r#"{"type":"ERROR","object":{"kind":"Status","reason":"Expired","code":410}}"#, "\n");

pub(super) async fn serve(listener: std::net::TcpListener, shared: Arc<Shared>) {
    listener.set_nonblocking(true).expect("configure a listener");
    let listener = TcpListener::from_std(listener).expect("register a listener");
    let mut connections = JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        while connections.try_join_next().is_some() {}
        _ = stream.set_nodelay(true);
        let (shared, mut cut) = (shared.clone(), shared.cut.subscribe());
        connections.spawn(async move {
            let service = service_fn(|request| relay(shared.clone(), request));
            tokio::select! {
                biased;
                _ = cut.changed() => {}
                _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service) => {}
            }
        });
    }
}

/// An error closes the connection.
async fn relay(shared: Arc<Shared>, request: Request<Incoming>) -> Result<Reply> {
    let (mut head, body) = request.into_parts();
    let body = body.collect().await?.to_bytes();
    let mut call = Call {
        method: head.method.to_string(),
        path: head.uri.path().to_owned(),
        query: head.uri.query().unwrap_or_default().to_owned(),
        at: Instant::now(),
        fault: None,
        status: None,
    };
    call.fault = lock(&shared.rule)(&call);
    let index = {
        let mut calls = lock(&shared.calls);
        calls.push(call.clone());
        calls.len() - 1
    };

    match call.fault {
        Some(Fault::Status(status)) => return reply(status, "refused by the lab's proxy"),
        Some(Fault::Reset) => bail!("reset"),
        Some(Fault::Hang) => std::future::pending().await,
        Some(Fault::Delay(time)) => tokio::time::sleep(time).await,
        Some(Fault::Expire) => return reply(200, EXPIRED),
        Some(Fault::LoseReply) | None => {}
    }
    head.headers.remove(header::HOST);
    let response = shared.upstream.send(Request::from_parts(head, body.into())).await?;
    lock(&shared.calls)[index].status = Some(response.status().as_u16());
    if call.fault == Some(Fault::LoseReply) {
        bail!("lost");
    }
    let has_overlays = call.method == "GET" && shared.serves_overlays.load(Ordering::Relaxed);
    let reply = response.map(|body| match call.is_watch() {
        true => stallable(body, shared, index),
        false => body.map_err(Error::from).boxed_unsync(),
    });
    Ok(if has_overlays { overlay::apply(reply) } else { reply })
}

fn reply(status: u16, text: &'static str) -> Result<Reply> {
    let body = Full::from(text).map_err(Error::from).boxed_unsync();
    Ok(Response::builder().status(status).body(body)?)
}

/// Holds back even the end of the watch while it is stalled.
fn stallable(body: kube::client::Body, shared: Arc<Shared>, index: usize) -> UnsyncBoxBody<Bytes, Error> {
    let state = (BodyStream::new(body), shared.stalled.subscribe());
    let frames = futures::stream::unfold(state, move |(mut frames, mut stalled)| async move {
        let frame = frames.next().await;
        stalled.wait_for(|stalled| !stalled.contains(&index)).await.ok()?;
        Some((frame?.map_err(Error::from), (frames, stalled)))
    });
    StreamBody::new(frames).boxed_unsync()
}
