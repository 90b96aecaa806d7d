//! Every change to every pod, in the API server's own order and past no proxy. It is all that the judge sees.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Instant;

use futures::{AsyncBufReadExt, StreamExt};
use lockstep_tests::*;

use crate::judge::Judge;
use crate::model::{Change, Spec, Stage};
use crate::workload::{GANG_LABEL, SIZE_LABEL};

#[derive(Clone)]
pub(crate) struct History {
    judge: Arc<Mutex<Judge>>,
    transcript: Arc<Mutex<String>>,
}

impl History {
    /// Begins while there is no pod.
    pub(crate) fn follow(client: &Client) -> Self {
        let node =
            |node: Value| (text(&node["metadata"]["name"]), number(&node["status"]["allocatable"][GPU]));
        let judge = Judge::new(client.list("/api/v1/nodes").into_iter().map(node).collect());
        let history = Self { judge: Arc::new(Mutex::new(judge)), transcript: Arc::default() };
        let mut version = text(&client.get::<Value>("/api/v1/pods")["metadata"]["resourceVersion"]);
        let (client, recorder) = (client.clone(), history.clone());
        // The watch can be opened until the control plane is gone.
        std::thread::spawn(move || while block_on(recorder.watch(&client, &mut version)).is_ok() {});
        history
    }

    pub(crate) fn judge(&self) -> MutexGuard<'_, Judge> {
        self.judge.lock().expect("a history without a gap")
    }

    pub(crate) fn transcript(&self) -> String {
        self.transcript.lock().expect("a transcript").clone()
    }

    async fn watch(&self, client: &Client, version: &mut String) -> kube::Result<()> {
        let request = http::Request::get(format!("/api/v1/pods?watch=true&resourceVersion={version}"));
        let mut lines =
            client.kube().request_stream(request.body(Vec::new()).expect("a request")).await?.lines().boxed();
        while let Some(Ok(line)) = lines.next().await {
            // A watch that breaks can end in half a line.
            let Ok(event) = serde_json::from_str::<Value>(&line) else { break };
            let mut judge = self.judge();
            assert_ne!(event["type"], "ERROR", "the history has a gap: {event}");
            let change = read(&event);
            version.clone_from(&change.version);
            *self.transcript.lock().expect("a transcript") += &format!("{change:?}\n");
            judge.observe(&change);
        }
        Ok(())
    }
}

fn read(event: &Value) -> Change {
    let pod = &event["object"];
    let (metadata, spec) = (&pod["metadata"], &pod["spec"]);
    let mark = metadata["annotations"]["scheduling.lockstep/commit"].as_str();
    let stage = if event["type"] == "DELETED" || pod["status"]["phase"] == "Succeeded" {
        Stage::Gone
    } else {
        // The workload deletes pods without a grace period, so a deletion that has one is the scheduler's.
        match metadata["deletionGracePeriodSeconds"].as_i64() {
            None => Stage::Live,
            Some(0) => Stage::Terminating,
            Some(_) => Stage::Evicted(preemptor(pod).unwrap_or("nobody").to_owned()),
        }
    };
    Change {
        version: text(&metadata["resourceVersion"]),
        seen: Instant::now(),
        pod: text(&metadata["name"]),
        gang: text(&metadata["labels"][GANG_LABEL]),
        spec: Spec {
            size: number(&metadata["labels"][SIZE_LABEL]),
            gpus: number(&spec["containers"][0]["resources"]["requests"][GPU]),
            priority: spec["priority"].as_i64().expect("a priority"),
            may_preempt: spec["preemptionPolicy"] != "Never",
        },
        node: spec["nodeName"].as_str().map(str::to_owned),
        commit: mark.and_then(|mark| serde_json::from_str::<Value>(mark).ok()).map(|mark| text(&mark["id"])),
        stage,
    }
}

/// The gang that the victim's owner is told of, as in "Preempted by gang ml/job-7, which has priority 2000".
fn preemptor(victim: &Value) -> Option<&str> {
    let conditions = victim["status"]["conditions"].as_array()?;
    let condition = conditions.iter().find(|condition| condition["type"] == "DisruptionTarget")?;
    condition["message"].as_str()?.split([' ', ',']).find_map(|word| word.strip_prefix("ml/"))
}

fn text(value: &Value) -> String {
    value.as_str().expect("a text field").to_owned()
}

fn number(value: &Value) -> i64 {
    text(value).parse().expect("a whole number")
}
