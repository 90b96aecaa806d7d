//! The latest state of one object.

use std::sync::Arc;

use kube::{Client, Resource, api::ApiResource};
use serde::de::DeserializeOwned;
use tokio::sync::{mpsc, watch};

use super::{Change, Watch};

/// `None` until the API server has answered, and then the object if it exists.
pub type Latest<K> = watch::Receiver<Option<Option<Arc<K>>>>;

enum Step<K> {
    Listing,
    Found(Option<Arc<K>>),
    Kept,
    Listed,
}

/// Follows one object, whose namespace is empty if it has none, for as long as the future is polled. An object that we
/// have never been allowed to read counts as absent.
pub fn latest<K>(
    client: &Client,
    namespace: &str,
    name: &str,
) -> (Latest<K>, impl Future<Output = ()> + use<K>)
where
    K: Resource<DynamicType = ()> + DeserializeOwned,
{
    let watch = Watch::one(client.clone(), &ApiResource::erase::<K>(&()), namespace, name).optional();
    let (publish, latest) = watch::channel(None);
    let (sender, mut steps) = mpsc::channel(1);
    let translate = |change: Change| -> serde_json::Result<_> {
        Ok(Some(match change {
            Change::Listing => Step::Listing,
            Change::Applied(json) => Step::Found(Some(serde_json::from_str(json)?)),
            Change::Unreadable(..) => Step::Kept,
            Change::Deleted(_) | Change::Unavailable(_) => Step::Found(None),
            Change::Listed => Step::Listed,
        }))
    };
    let apply = async move {
        let mut is_missing = false;
        while let Some(step) = steps.recv().await {
            match step {
                Step::Listing => is_missing = true,
                Step::Found(object) => {
                    is_missing = false;
                    publish.send_replace(Some(object));
                }
                Step::Kept => is_missing = false,
                Step::Listed if is_missing => _ = publish.send_replace(Some(None)),
                Step::Listed => {}
            }
        }
    };
    (latest, async move { _ = tokio::join!(watch.run(sender, translate), apply) })
}
