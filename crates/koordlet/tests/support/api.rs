//! Enough of an API server: lists, watches, and a record of events.

use std::{collections::HashMap, convert::Infallible, net::SocketAddr};

use axum::{
    Json, Router,
    body::{Body, Bytes},
    extract::State,
    http::{Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::watch};

#[derive(Default)]
struct Store {
    /// Kind, type of change and object. An object's version is its place here, plus one.
    changes: Vec<(&'static str, &'static str, Value)>,
    events: Vec<Value>,
    away: bool,
}

pub(crate) struct Api {
    pub address: SocketAddr,
    store: watch::Sender<Store>,
}

impl Api {
    pub(crate) async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let api = Self { address: listener.local_addr().unwrap(), store: watch::Sender::default() };
        tokio::spawn(
            axum::serve(listener, Router::new().fallback(answer).with_state(api.store.clone())).into_future(),
        );
        api
    }

    pub(crate) fn put(&self, kind: &'static str, object: Value) {
        self.record(kind, "MODIFIED", object);
    }

    pub(crate) fn delete(&self, kind: &'static str, object: Value) {
        self.record(kind, "DELETED", object);
    }

    pub(crate) fn annotate_node(&self, annotations: Value) {
        self.put("nodes", json!({"metadata": {"name": "n1", "annotations": annotations}}));
    }

    pub(crate) fn set_slo(&self, spec: Value) {
        self.put("nodeslos", json!({"metadata": {"name": "n1"}, "spec": spec}));
    }

    /// Keeps best-effort pods to what other pods leave of this percentage.
    pub(crate) fn suppress(&self, policy: &str, percent: u8) {
        let limits =
            json!({"enable": true, "cpuSuppressPolicy": policy, "cpuSuppressThresholdPercent": percent});
        self.set_slo(json!({"resourceUsedThresholdWithBE": limits}));
    }

    pub(crate) fn set_away(&self, away: bool) {
        self.store.send_modify(|store| store.away = away);
    }

    /// The pod's name and the note of each event with this reason.
    pub(crate) fn events(&self, reason: &str) -> Vec<String> {
        let store = self.store.borrow();
        let text = |event: &Value| {
            format!("{}: {}", event["regarding"]["name"].as_str().unwrap(), event["note"].as_str().unwrap())
        };
        store.events.iter().filter(|event| event["reason"] == reason).map(text).collect()
    }

    fn record(&self, kind: &'static str, change: &'static str, mut object: Value) {
        self.store.send_modify(|store| {
            object["metadata"]["resourceVersion"] = (store.changes.len() + 1).to_string().into();
            store.changes.push((kind, change, object));
        });
    }
}

async fn answer(
    State(store): State<watch::Sender<Store>>,
    method: Method,
    uri: Uri,
    body: Bytes,
) -> Response {
    if store.borrow().away {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    if method == Method::POST {
        store.send_modify(|store| store.events.push(serde_json::from_slice(&body).unwrap()));
        return body.into_response();
    }
    let kind = uri.path().rsplit('/').next().unwrap().to_owned();
    let query: HashMap<_, _> =
        uri.query().unwrap().split('&').filter_map(|pair| pair.split_once('=')).collect();
    if !query.get("fieldSelector").is_some_and(|selector| selector.ends_with("%3Dn1")) {
        return StatusCode::FORBIDDEN.into_response();
    }
    if !query.contains_key("watch") {
        let store = store.borrow();
        let own = store.changes.iter().filter(|change| change.0 == kind);
        let latest: HashMap<_, _> =
            own.map(|change| (change.2["metadata"]["name"].as_str(), change)).collect();
        let items: Vec<_> =
            latest.values().filter(|change| change.1 != "DELETED").map(|change| &change.2).collect();
        return Json(
            json!({"metadata": {"resourceVersion": store.changes.len().to_string()}, "items": items}),
        )
        .into_response();
    }
    let start = (store.subscribe(), kind, query["resourceVersion"].parse::<usize>().unwrap());
    let lines = futures::stream::unfold(start, async |(mut changes, kind, seen)| {
        let (lines, seen) = {
            let store = changes
                .wait_for(|store| store.away || store.changes.len() > seen)
                .await
                .ok()
                .filter(|store| !store.away)?;
            let new = store.changes[seen..].iter().filter(|change| change.0 == kind);
            let lines: String = new
                .map(|(_, change, object)| format!("{}\n", json!({"type": change, "object": object})))
                .collect();
            (lines, store.changes.len())
        };
        Some((Ok::<_, Infallible>(lines), (changes, kind, seen)))
    });
    Body::from_stream(lines).into_response()
}
