//! Requests that must not be sent late.
//!
//! A timeout is not enough. A process that is frozen while it connects sends its request on thawing, before any timer
//! has fired. So the body looks at the clock when the connection asks for it, just before the socket is written.

use std::{
    pin::Pin,
    task::{Context, Poll},
};

use http::Request;
use hyper::body::{Body, Bytes, Frame, SizeHint};
use tokio::time::Instant;
use tower::BoxError;

/// As an extension of a request: the moment from which its body is withheld, so that it has no effect.
#[derive(Debug, Clone, Copy)]
pub(crate) struct SendBy(pub Instant);

pub(super) struct Perishable {
    body: kube::client::Body,
    send_by: Option<SendBy>,
}

impl Perishable {
    pub(super) fn wrap(request: Request<kube::client::Body>) -> Request<Self> {
        let send_by = request.extensions().get().copied();
        request.map(|body| Self { body, send_by })
    }
}

impl Body for Perishable {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        if self.send_by.is_some_and(|SendBy(time)| Instant::now() >= time) {
            return Poll::Ready(Some(Err("the request was held up for too long to be sent safely".into())));
        }
        Pin::new(&mut self.body).poll_frame(context).map_err(Into::into)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}
