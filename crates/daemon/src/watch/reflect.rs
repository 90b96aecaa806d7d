//! Keeps a store of kube-runtime's reflector up to date from a watch.

use std::{future::ready, hash::Hash, pin::pin, sync::Arc};

use futures::{Stream, StreamExt};
use kube::{
    Client, Resource,
    api::ApiResource,
    runtime::reflector::{Lookup, ObjectRef, Store, store::Writer},
};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::{Event, Object, Update, Watch};

impl<K: Lookup<DynamicType: Eq + Hash + Clone> + Clone + 'static> Watch<K> {
    /// A store, and the stream that fills it while it is polled. An update is yielded once the store shows it.
    ///
    /// The store keeps the last readable version of each object, and is empty while the kind is unavailable.
    pub fn reflect(self, kind: K::DynamicType) -> (Store<K>, impl Stream<Item = Update<K>>) {
        let mut writer = Writer::new(kind.clone());
        let store = writer.as_reader();
        let updates = self.stream().filter_map(move |update| {
            let event = match update {
                Ok(event) => with_last_readable(event, &writer.as_reader(), &kind),
                Err(unavailable) => {
                    writer.apply_watcher_event(&Event::Init);
                    writer.apply_watcher_event(&Event::InitDone);
                    return ready(Some(Err(unavailable)));
                }
            };
            if let Some(event) = &event {
                writer.apply_watcher_event(event);
            }
            ready(event.map(Ok))
        });
        (store, updates)
    }
}

/// Gives an unreadable or deleted object the value that the store has. `None` if the event changes nothing.
fn with_last_readable<K: Lookup<DynamicType: Eq + Hash + Clone> + Clone>(
    event: Event<Object<K>>,
    store: &Store<K>,
    kind: &K::DynamicType,
) -> Option<Event<K>> {
    let value_or_stored = |Object { reference, value }: Object<K>| {
        // The store also looks for the name alone, which finds an object that has no namespace.
        let key = || ObjectRef::new_with(&reference.name, kind.clone()).within(&reference.namespace);
        value.or_else(|| store.get(&key()).map(Arc::unwrap_or_clone))
    };
    Some(match event {
        Event::Init => Event::Init,
        Event::InitApply(object) => Event::InitApply(value_or_stored(object)?),
        Event::InitDone => Event::InitDone,
        Event::Apply(object) => Event::Apply(object.value?),
        Event::Delete(object) => Event::Delete(value_or_stored(object)?),
    })
}

/// `None` until the API server has answered, and then the object if it exists.
pub type Latest<K> = watch::Receiver<Option<Option<Arc<K>>>>;

/// Watches one object, whose namespace is empty if it has none, for as long as the future is polled. An object that we
/// have never been allowed to read counts as absent.
pub fn latest<K>(
    client: &Client,
    namespace: &str,
    name: &str,
) -> (Latest<K>, impl Future<Output = ()> + use<K>)
where
    K: Resource<DynamicType = ()> + DeserializeOwned + Clone + 'static,
{
    let watch = Watch::new(client, &ApiResource::erase::<K>(&()), |json| serde_json::from_str::<K>(json));
    let (store, updates) = watch.only(namespace, name).optional().reflect(());
    let (sender, latest) = watch::channel(None);
    let publish = async move {
        let mut updates = pin!(updates);
        while let Some(update) = updates.next().await {
            if !matches!(update, Ok(Event::Init | Event::InitApply(_))) {
                sender.send_replace(Some(store.state().pop()));
            }
        }
    };
    (latest, publish)
}
