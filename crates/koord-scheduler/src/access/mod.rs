//! Who may read what. Every route but the probes and the metrics can name any team's jobs.
//!
//! ```text
//! plain port ─► loopback, or an open path ────────────────────────────► every route
//! HTTPS port ─► identity ─┬─► may see every namespace ────────────────► every route
//!                         └─► the aggregated API, which hides what the caller may not list
//! ```

mod certificate;
mod flags;
mod front_proxy;
mod https;
mod reviews;

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::Arc,
};

use axum::{
    Extension, Router,
    extract::{Request, State},
    http::{HeaderMap, StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
};
use lockstep_daemon::http::Peer;
use tokio::sync::watch;

pub(crate) use self::{
    flags::AccessFlags,
    https::Https,
    reviews::{Scope, User},
};
use self::{flags::OpenPaths, front_proxy::FrontProxy, reviews::Reviews};
use crate::rest::Failure;

/// A port-forward connects from these. The rest of 127.0.0.0/8 is where service meshes deliver strangers' requests.
const LOOPBACK: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// Closes the routes of the plain port to strangers. It reads no credentials, so that none are sent in the clear.
pub(crate) fn guard_plain(routes: Router, flags: &AccessFlags) -> Router {
    async fn guard(
        State(open): State<OpenPaths>,
        Extension(peer): Extension<Peer>,
        request: Request,
        next: Next,
    ) -> Response {
        if LOOPBACK.contains(&peer.address) || open.contains(request.uri().path()) {
            return next.run(request).await;
        }
        let text = "this port shows only probes and metrics to other hosts; use kubectl gang, kubectl port-forward, \
                    or the HTTPS port with a token";
        Failure::new(StatusCode::FORBIDDEN, text).into_response()
    }
    routes.layer(from_fn_with_state(flags.open_paths(), guard))
}

/// A user whom the API server has authenticated. Each request to the aggregated API has one as an extension.
#[derive(Clone)]
pub(crate) struct Caller {
    pub user: Arc<User>,
    reviews: Arc<Reviews>,
}

impl Caller {
    /// Whether they may see the jobs there.
    pub(crate) async fn sees(&self, scope: Scope) -> Result<bool, Failure> {
        self.reviews.authorize(&self.user, scope).await
    }
}

/// Identifies the callers on the HTTPS port.
#[derive(Clone)]
pub(crate) struct Gate {
    front_proxy: watch::Receiver<Option<Arc<FrontProxy>>>,
    reviews: Arc<Reviews>,
    open: OpenPaths,
}

impl Gate {
    /// Opens `routes` only to those who may see every namespace.
    pub(crate) fn guard(&self, routes: Router) -> Router {
        async fn guard(
            State(gate): State<Gate>,
            Extension(peer): Extension<Peer>,
            request: Request,
            next: Next,
        ) -> Result<Response, Failure> {
            if !gate.open.contains(request.uri().path()) {
                let caller = gate.identify(&peer, request.headers()).await?;
                if !caller.sees(Scope::Cluster).await? {
                    return Err(caller.user.refusal(&Scope::Cluster));
                }
            }
            Ok(next.run(request).await)
        }
        routes.layer(from_fn_with_state(self.clone(), guard))
    }

    /// Opens `routes` to every [`Caller`]. They must decide for themselves what each may see.
    pub(crate) fn authenticate(&self, routes: Router) -> Router {
        async fn authenticate(
            State(gate): State<Gate>,
            Extension(peer): Extension<Peer>,
            mut request: Request,
            next: Next,
        ) -> Result<Response, Failure> {
            let caller = gate.identify(&peer, request.headers()).await?;
            request.extensions_mut().insert(caller);
            Ok(next.run(request).await)
        }
        routes.route_layer(from_fn_with_state(self.clone(), authenticate))
    }

    async fn identify(&self, peer: &Peer, headers: &HeaderMap) -> Result<Caller, Failure> {
        let front_proxy = self.front_proxy.borrow().clone();
        let mut user = front_proxy.and_then(|proxy| proxy.user(peer, headers)).map(Arc::new);
        if user.is_none()
            && let Some(token) = bearer_token(headers)
        {
            user = self.reviews.authenticate(token).await?;
        }
        let unknown =
            || Failure::new(StatusCode::UNAUTHORIZED, "send a bearer token that the API server accepts");
        Ok(Caller { user: user.ok_or_else(unknown)?, reviews: self.reviews.clone() })
    }
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}
