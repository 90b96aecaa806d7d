//! Serves objects with fields that the lab's API server would drop or refuse, as a later Kubernetes might send them.

use futures::StreamExt;
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame};
use serde_json::{Value, json};

use super::relay::Reply;
use crate::With;

const ANNOTATION: &str = "lab.example.com/overlay";

/// A patch that has [an overlaying proxy](super::Proxy::serve_overlays) merge `fields` into the object.
pub fn overlay(fields: Value) -> Value {
    json!({"metadata": {"annotations": {ANNOTATION: fields.to_string()}}})
}

/// The API server ends a list, and each event of a watch, with a newline.
pub(super) fn apply(mut reply: Reply) -> Reply {
    reply.headers_mut().remove(http::header::CONTENT_LENGTH);
    reply.map(|body| {
        let mut pending = Vec::new();
        let frames = body.into_data_stream().map(move |data| {
            pending.extend_from_slice(&data?);
            let whole = pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
            let lines = String::from_utf8(pending.drain(..whole).collect())?;
            Ok(Frame::data(Bytes::from(lines.lines().map(rewrite).collect::<String>())))
        });
        StreamBody::new(frames).boxed_unsync()
    })
}

fn rewrite(line: &str) -> String {
    let Ok(mut value) = serde_json::from_str::<Value>(line) else { return format!("{line}\n") };
    if let Some(object) = value.get_mut("object") {
        merge_overlay(object);
    }
    if let Some(Value::Array(items)) = value.get_mut("items") {
        for item in items {
            merge_overlay(item);
        }
    }
    format!("{value}\n")
}

fn merge_overlay(object: &mut Value) {
    if let Some(text) = object["metadata"]["annotations"][ANNOTATION].as_str() {
        let fields = serde_json::from_str(text).expect("an overlay in JSON");
        *object = object.take().with(fields);
    }
}
