//! Decodes objects into events and sends them, keeping track of the unreadable ones.

use std::sync::{Mutex, MutexGuard, PoisonError};

use lockstep_apis::{meta::Key, text::clip};
use tokio::sync::mpsc;

use super::{
    Event, Object, Unavailable, Update, Watch,
    error::WatchError,
    identity::Identity,
    seen::{Previously, Seen},
};

const MAX_CAUSE_BYTES: usize = 400;

type Translate<'a, T, M> = &'a (dyn Fn(Update<Object<T>>) -> Option<M> + Sync);

pub(super) struct Output<'a, T, M> {
    pub sender: mpsc::Sender<M>,
    watch: &'a Watch<T>,
    translate: Translate<'a, T, M>,
    seen: Mutex<Seen>,
}

impl<'a, T, M> Output<'a, T, M> {
    pub(super) fn new(watch: &'a Watch<T>, sender: mpsc::Sender<M>, translate: Translate<'a, T, M>) -> Self {
        Self { sender, watch, translate, seen: Mutex::new(Seen::new(&watch.resource)) }
    }

    pub(super) async fn init(&self) -> Result<(), WatchError> {
        self.seen().begin_list();
        self.send(Ok(Event::Init)).await
    }

    pub(super) async fn init_done(&self) -> Result<(), WatchError> {
        self.seen().finish_list();
        self.send(Ok(Event::InitDone)).await
    }

    pub(super) async fn unavailable(&self, cause: Unavailable) -> Result<(), WatchError> {
        self.seen().begin_list();
        self.seen().finish_list();
        self.send(Err(cause)).await
    }

    /// `event` is `Event::Apply` or `Event::InitApply`.
    pub(super) async fn apply(
        &self,
        event: fn(Object<T>) -> Event<Object<T>>,
        identity: Identity,
        json: &str,
    ) -> Result<(), WatchError> {
        let Some(reference) = identity.into_reference() else {
            tracing::warn!("skipping a nameless object among {}", self.watch.kind);
            return Ok(());
        };
        let cause = match (self.watch.decode)(json) {
            Ok(value) => {
                self.seen().readable(&reference.uid);
                return self.send(Ok(event(Object { reference, value: Some(value) }))).await;
            }
            Err(cause) => cause,
        };
        let previously = self.seen().unreadable(&reference.uid);
        if previously != Previously::Unreadable {
            let key = Key { namespace: reference.namespace.clone(), name: reference.name.clone() };
            tracing::warn!("cannot read {key} among {}: {}", self.watch.kind, clip(&cause, MAX_CAUSE_BYTES));
        }
        if previously == Previously::Unknown {
            self.send(Ok(Event::Delete(Object { reference: reference.clone(), value: None }))).await?;
        }
        self.send(Ok(event(Object { reference, value: (self.watch.decode_lossy)(json) }))).await
    }

    pub(super) async fn delete(&self, identity: Identity) -> Result<(), WatchError> {
        let Some(reference) = identity.into_reference() else { return Ok(()) };
        self.seen().deleted(&reference.uid);
        self.send(Ok(Event::Delete(Object { reference, value: None }))).await
    }

    async fn send(&self, update: Update<Object<T>>) -> Result<(), WatchError> {
        let Some(message) = (self.translate)(update) else { return Ok(()) };
        self.sender.send(message).await.map_err(|_| WatchError::ReceiverDropped)
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
