//! One list request or one watch request, and the events that it yields.

use std::{pin::pin, time::Duration};

use backon::Retryable;
use futures::AsyncBufReadExt;
use kube::api::{ListParams, WatchParams};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::timeout;

use super::{Event, Watch, error::WatchError, identity::Identity, output::Output, timing::Timing};

const PAGE_SIZE: u32 = 500;
/// The API server gives a list up after a minute.
const LIST_TIMEOUT: Duration = Duration::from_secs(70);
/// A long list would never finish if each failed page began it anew.
const PAGE_RETRIES: usize = 5;

impl<T> Watch<T> {
    /// Returns the version to watch from.
    pub(super) async fn list<M>(&self, output: &Output<'_, T, M>) -> Result<String, WatchError> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }

        let mut params = match &self.field_selector {
            Some(selector) => ListParams::default().fields(selector).match_any(),
            None => ListParams::default().limit(PAGE_SIZE),
        };
        let mut text = self.page(&params).await?;
        loop {
            let page: Page = serde_json::from_str(&text).map_err(WatchError::transport)?;
            if params.continue_token.is_none() {
                output.init().await?;
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            let send_items = async {
                for item in page.items.unwrap_or_default() {
                    output.apply(Event::InitApply, Identity::of(item.get()), item.get()).await?;
                }
                Ok(())
            };
            if params.continue_token.is_none() {
                send_items.await?;
                output.init_done().await?;
                let version = page.metadata.resource_version.unwrap_or_default();
                self.reached.send_replace(version.parse().ok());
                return Ok(version);
            }
            // The server prepares the next page while we decode this one. Yielding lets the request out first.
            let after_the_request = async {
                tokio::task::yield_now().await;
                send_items.await
            };
            text = tokio::try_join!(self.page(&params), after_the_request)?.0;
        }
    }

    async fn page(&self, params: &ListParams) -> Result<String, WatchError> {
        let get = || async {
            let request = self.request.list(params).map_err(WatchError::transport)?;
            let reply = timeout(LIST_TIMEOUT, self.client.request_text(request)).await;
            Ok(reply.map_err(WatchError::transport)??)
        };
        let retries = if params.continue_token.is_some() { PAGE_RETRIES } else { 0 };
        get.retry(self.timing.backoff().with_max_times(retries))
            .when(WatchError::is_transient)
            .adjust(|error, delay| Some(delay?.max(error.least_delay())))
            .await
    }

    /// Returns when the server ends the watch, with `version` at the last event that was sent.
    pub(super) async fn watch<M>(
        &self,
        version: &mut String,
        output: &Output<'_, T, M>,
    ) -> Result<(), WatchError> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        let Timing { lifetime, silence, .. } = self.timing;
        let params = WatchParams {
            field_selector: self.field_selector.clone(),
            ..WatchParams::default().timeout(lifetime)
        };
        let request = self.request.watch(&params, version).map_err(WatchError::transport)?;
        let mut stream = pin!(
            timeout(silence.min(LIST_TIMEOUT), self.client.request_stream(request))
                .await
                .map_err(WatchError::transport)??
        );
        let mut text = String::new();
        loop {
            text.clear();
            match timeout(silence, stream.read_line(&mut text)).await {
                Ok(Ok(_)) if text.ends_with('\n') => {}
                Ok(Err(error)) => return Err(WatchError::transport(error)),
                _ => return Ok(()),
            }
            let line: Line = serde_json::from_str(&text).map_err(WatchError::transport)?;
            let json = line.object.get();
            if line.r#type == "ERROR" {
                return Err(serde_json::from_str(json).map_or_else(WatchError::transport, WatchError::Api));
            }
            let mut identity = Identity::of(json);
            let new_version = identity.resource_version.take().unwrap_or_default();
            match line.r#type {
                "ADDED" | "MODIFIED" => output.apply(Event::Apply, identity, json).await?,
                "DELETED" => output.delete(identity).await?,
                // A bookmark carries only a version.
                _ => {}
            }
            *version = new_version;
            self.reached.send_replace(version.parse().ok());
        }
    }
}
