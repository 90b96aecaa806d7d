//! Runs a watch for each of the core's sources.

use kube::Client;
use lockstep_coscheduling::{Event, Source};
use lockstep_daemon::election::Leadership;
use tokio::{sync::mpsc, task::JoinSet};

use crate::sources;

/// The core hears that it leads only once the pod watch has reached the predecessor's checkpoint, or else after a fresh
/// list. A standby's watch may lag behind the last binds, and the resources that they took would look free.
pub(crate) fn spawn(
    tasks: &mut JoinSet<()>,
    client: &Client,
    further: &[Source],
    events: &mpsc::Sender<Event>,
    leadership: &Leadership,
) {
    for source in Source::all().chain(further.iter().copied()) {
        let watch = sources::watch(source, client);
        let translate = move |update| Some(sources::translate(source, update));
        if source == Source::Pods {
            let leadership = leadership.clone();
            let barrier = async move {
                leadership.acquired().await;
                (Event::Leading(true), leadership.inherited_note().and_then(|version| version.parse().ok()))
            };
            tasks.spawn(watch.run_with_checkpoint(events.clone(), translate, barrier));
        } else {
            tasks.spawn(watch.run(events.clone(), translate));
        }
    }
}
