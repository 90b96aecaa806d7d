//! Observes binds and events as cheaply as possible, since the observer shares the cores.

use std::io;
use std::time::{Duration, Instant};

use futures::stream::BoxStream;
use futures::{AsyncBufReadExt, StreamExt};
use lockstep_tests::{Client, Value, block_on};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinHandle;

/// How long nothing may happen before we stop waiting.
const SILENCE: Duration = Duration::from_secs(120);

/// A watch that notes when each pod is seen bound.
pub(super) struct Binds {
    times: UnboundedReceiver<Instant>,
    waited_for: usize,
    watcher: JoinHandle<()>,
}

/// When the first and the last of some binds were seen.
pub(super) struct Span {
    pub(super) first: Instant,
    pub(super) last: Instant,
}

impl Binds {
    pub(super) fn of_all(client: &Client) -> Self {
        Self::of_labelled(client, "")
    }

    pub(super) fn of_labelled(client: &Client, label: &str) -> Self {
        let (sender, times) = unbounded_channel();
        let (client, label) = (client.clone(), label.to_owned());
        block_on(async {
            let watch = open_watch(&client, &label, "0").await;
            Self { times, waited_for: 0, watcher: tokio::spawn(follow(client, label, watch, sender)) }
        })
    }

    /// Waits for the next `count` binds.
    pub(super) fn wait(&mut self, count: usize) -> Span {
        self.waited_for += count;
        block_on(async {
            let mut times = Vec::with_capacity(count);
            while times.len() < count {
                let time = tokio::time::timeout(SILENCE, self.times.recv()).await.ok().flatten();
                times.push(time.unwrap_or_else(|| panic!("saw only {} of {count} binds", times.len())));
            }
            Span { first: times[0], last: times[count - 1] }
        })
    }

    /// All binds so far, waited for or not.
    pub(super) fn seen(&self) -> usize {
        self.waited_for + self.times.len()
    }
}

impl Drop for Binds {
    fn drop(&mut self) {
        self.watcher.abort();
    }
}

type Watch = BoxStream<'static, io::Result<String>>;

/// Selects bound pods, so that each bind is one ADDED line that needs no parsing, and asks for metadata only.
async fn open_watch(client: &Client, label: &str, version: &str) -> Watch {
    let path = format!(
        "/api/v1/pods?watch=true&resourceVersion={version}&fieldSelector=spec.nodeName!%3D&labelSelector={label}"
    );
    let request = http::Request::get(path)
        .header("accept", "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1")
        .body(Vec::new())
        .expect("a valid request");
    client.kube().request_stream(request).await.expect("watch pods").lines().boxed()
}

async fn follow(client: Client, label: String, mut watch: Watch, times: UnboundedSender<Instant>) {
    let mut latest = String::new();
    loop {
        match watch.next().await {
            Some(Ok(line)) if !line.starts_with(r#"{"type":"ERROR""#) => {
                if line.starts_with(r#"{"type":"ADDED""#) {
                    _ = times.send(Instant::now());
                }
                latest = line;
            }
            // A busy API server ends any watch that falls a few events behind.
            None => {
                let event: Value = serde_json::from_str(&latest).unwrap_or_default();
                let version = event["object"]["metadata"]["resourceVersion"].as_str().unwrap_or("0");
                watch = open_watch(&client, &label, version).await;
            }
            Some(failure) => panic!("the watch of binds failed: {failure:?}"),
        }
    }
}

/// The number of objects in a collection, found without listing them.
pub(super) fn count(client: &Client, collection: &str) -> usize {
    let page: Value = client.get(&format!("{collection}?limit=1"));
    page["items"].as_array().map_or(0, Vec::len)
        + page["metadata"]["remainingItemCount"].as_u64().unwrap_or(0) as usize
}
