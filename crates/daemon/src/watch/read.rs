//! One list, or one watch, from its request to the changes that it yields.

use std::{fmt::Display, pin::pin, time::Duration};

use futures::AsyncBufReadExt;
use kube::api::{ListParams, WatchParams};
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::time::{sleep, timeout};

use super::{Change, Identity, Watch, fault::Fault, output::Output, pace::Pace};

const PAGE_SIZE: u32 = 500;
/// The API server gives a list up after a minute.
const LIST_TIMEOUT: Duration = Duration::from_secs(70);
/// A long list would never finish if each failed page began it anew.
const PAGE_ATTEMPTS: usize = 6;

impl Watch {
    /// Returns the version to watch from.
    pub(super) async fn list<T, E: Display>(
        &self,
        output: &Output<'_, T, impl Fn(Change) -> Result<Option<T>, E>>,
    ) -> Result<String, Fault> {
        #[derive(Deserialize)]
        struct Page<'a> {
            metadata: kube::core::ListMeta,
            #[serde(borrow)]
            items: Option<Vec<&'a RawValue>>,
        }

        let mut params = match &self.fields {
            Some(selector) => ListParams::default().fields(selector).match_any(),
            None => ListParams::default().limit(PAGE_SIZE),
        };
        let mut text = self.page(&params).await?;
        loop {
            let page: Page = serde_json::from_str(&text).map_err(Fault::broken)?;
            if params.continue_token.is_none() {
                output.send(Change::Listing).await?;
            }
            params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
            let pass_on = async {
                for item in page.items.unwrap_or_default() {
                    output.send(Change::Applied(item.get())).await?;
                }
                Ok(())
            };
            if params.continue_token.is_none() {
                pass_on.await?;
                output.send(Change::Listed).await?;
                let version = page.metadata.resource_version.unwrap_or_default();
                self.reached.send_replace(version.parse().ok());
                return Ok(version);
            }
            // The server prepares the next page while we decode this one. Yielding lets the request out first.
            let after_the_request = async {
                tokio::task::yield_now().await;
                pass_on.await
            };
            text = tokio::try_join!(self.page(&params), after_the_request)?.0;
        }
    }

    async fn page(&self, params: &ListParams) -> Result<String, Fault> {
        let mut backoff = self.pace.backoff();
        let mut attempts = if params.continue_token.is_some() { PAGE_ATTEMPTS } else { 1 };
        loop {
            let request = self.request.list(params).map_err(Fault::broken)?;
            let fault = match timeout(LIST_TIMEOUT, self.client.request_text(request)).await {
                Ok(Ok(text)) => return Ok(text),
                Ok(Err(error)) => Fault::from(error),
                Err(elapsed) => Fault::broken(elapsed),
            };
            attempts -= 1;
            if attempts == 0 || !fault.may_pass() {
                return Err(fault);
            }
            sleep(backoff.next_delay().max(fault.least_delay())).await;
        }
    }

    /// Returns when the server ends the watch, with `version` at the last change that was passed on.
    pub(super) async fn watch<T, E: Display>(
        &self,
        version: &mut String,
        output: &Output<'_, T, impl Fn(Change) -> Result<Option<T>, E>>,
    ) -> Result<(), Fault> {
        #[derive(Deserialize)]
        struct Line<'a> {
            r#type: &'a str,
            #[serde(borrow)]
            object: &'a RawValue,
        }

        let Pace { lifetime, silence, .. } = self.pace;
        let params =
            WatchParams { field_selector: self.fields.clone(), ..WatchParams::default().timeout(lifetime) };
        let request = self.request.watch(&params, version).map_err(Fault::broken)?;
        let mut stream = pin!(
            timeout(silence.min(LIST_TIMEOUT), self.client.request_stream(request))
                .await
                .map_err(Fault::broken)??
        );
        let mut text = String::new();
        loop {
            text.clear();
            match timeout(silence, stream.read_line(&mut text)).await {
                Ok(Ok(_)) if text.ends_with('\n') => {}
                Ok(Err(error)) => return Err(Fault::broken(error)),
                _ => return Ok(()),
            }
            let line: Line = serde_json::from_str(&text).map_err(Fault::broken)?;
            let json = line.object.get();
            if line.r#type == "ERROR" {
                return Err(serde_json::from_str(json).map_or_else(Fault::broken, Fault::Refused));
            }
            let identity = identify(json).map_err(Fault::broken)?;
            match line.r#type {
                "ADDED" | "MODIFIED" => output.send(Change::Applied(json)).await?,
                "DELETED" => output.send(Change::Deleted(&identity)).await?,
                _ => {}
            }
            *version = identity.resource_version;
            self.reached.send_replace(version.parse().ok());
        }
    }
}

pub(super) fn identify(json: &str) -> serde_json::Result<Identity> {
    #[derive(Deserialize)]
    struct Object {
        metadata: Identity,
    }
    serde_json::from_str::<Object>(json).map(|object| object.metadata)
}
