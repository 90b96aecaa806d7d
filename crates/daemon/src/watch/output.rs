//! Passes changes on to the daemon, and tells it of the objects that it cannot translate.

use std::{
    fmt::Display,
    sync::{Mutex, MutexGuard, PoisonError},
};

use lockstep_apis::{meta::Key, text::clip};
use tokio::sync::mpsc;

use super::{
    Change, Watch,
    fault::Fault,
    read::identify,
    unreadable::{Before, Objects},
};

const MAX_CAUSE_BYTES: usize = 400;

pub(super) struct Output<'a, T, F> {
    pub sender: mpsc::Sender<T>,
    translate: F,
    kind: &'a str,
    objects: Mutex<Objects>,
}

impl<'a, T, E: Display, F: Fn(Change) -> Result<Option<T>, E>> Output<'a, T, F> {
    pub(super) fn new(watch: &'a Watch, sender: mpsc::Sender<T>, translate: F) -> Self {
        Self { sender, translate, kind: &watch.kind, objects: Mutex::new(Objects::new(&watch.resource)) }
    }

    pub(super) async fn send(&self, change: Change<'_>) -> Result<(), Fault> {
        let translated = (self.translate)(change).map_err(|error| error.to_string());
        match (translated, change) {
            (Ok(item), _) => {
                self.record(change);
                self.pass_on(item).await
            }
            (Err(cause), Change::Applied(json)) => self.send_unreadable(json, &cause).await,
            (Err(cause), _) => {
                tracing::warn!("skipping a change to {}: {cause}", self.kind);
                Ok(())
            }
        }
    }

    async fn send_unreadable(&self, json: &str, cause: &str) -> Result<(), Fault> {
        let cause = clip(cause, MAX_CAUSE_BYTES);
        let Ok(object) = identify(json) else {
            tracing::warn!("skipping a nameless object among {}: {cause}", self.kind);
            return Ok(());
        };
        let before = self.objects().unreadable(&object.uid);
        if before != Before::Unreadable {
            let key = Key { namespace: object.namespace.clone(), name: object.name.clone() };
            tracing::warn!("cannot read {key} among {}: {cause}", self.kind);
        }
        if before == Before::Unknown {
            let deleted = (self.translate)(Change::Deleted(&object)).ok().flatten();
            self.pass_on(deleted).await?;
        }
        let unreadable = (self.translate)(Change::Unreadable(&object, json)).ok().flatten();
        self.pass_on(unreadable).await
    }

    async fn pass_on(&self, item: Option<T>) -> Result<(), Fault> {
        match item {
            Some(item) => self.sender.send(item).await.map_err(|_| Fault::Abandoned),
            None => Ok(()),
        }
    }

    fn record(&self, change: Change) {
        let mut objects = self.objects();
        match change {
            Change::Listing => objects.begin_list(),
            Change::Applied(json) => {
                if objects.wants_readable()
                    && let Ok(object) = identify(json)
                {
                    objects.readable(&object.uid);
                }
            }
            Change::Unreadable(..) => {}
            Change::Deleted(object) => objects.deleted(&object.uid),
            Change::Listed => objects.finish_list(),
            Change::Unavailable(_) => {
                objects.begin_list();
                objects.finish_list();
            }
        }
    }

    fn objects(&self) -> MutexGuard<'_, Objects> {
        self.objects.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
