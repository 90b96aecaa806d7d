//! The controller's requests.

use std::sync::Arc;

use kube::{
    Api, Client,
    api::{ApiResource, DeleteParams, DynamicObject, Patch, PatchParams, PostParams, Preconditions},
};
use lockstep_apis::{
    colocation::{BatchOffer, NodeMetric},
    config::ClientConnection,
    koordlet::NodeSlo,
};
use lockstep_daemon::{
    events::{Event, EventType, Regarding},
    rate::RateLimit,
    request::{RequestError, WRITE_DEADLINE, within},
};
use serde_json::{Value, json};

use crate::{
    metrics::Metrics,
    plan::{Crd, Write},
    run::NAME,
    settings::Warning,
};

pub(crate) struct Writer {
    client: Client,
    rate: Option<RateLimit>,
    metrics: Arc<Metrics>,
}

impl Writer {
    pub(crate) fn new(client: Client, connection: &ClientConnection, metrics: Arc<Metrics>) -> Self {
        Self { client, rate: RateLimit::new(connection), metrics }
    }

    /// Returns the spec that is stored now. It is `None` if the object came or went meanwhile, which the watch will tell.
    pub(crate) async fn write(&self, node: &str, write: &Write) -> Result<Option<Value>, String> {
        let (kind, resource) = match write {
            Write::Offer(_) => ("node", ApiResource::erase::<k8s_openapi::api::core::v1::Node>(&())),
            Write::Create(crd, _) | Write::Patch(crd, _) | Write::Delete(crd, _) => match crd {
                Crd::Metric => ("nodemetric", NodeMetric::api_resource()),
                Crd::Slo => ("nodeslo", NodeSlo::api_resource()),
            },
        };
        let (api, params) =
            (Api::<DynamicObject>::all_with(self.client.clone(), &resource), PatchParams::default());
        let request = async {
            let mut stored = match write {
                Write::Offer(load) => {
                    api.patch_status(node, &params, &Patch::Merge(BatchOffer::patch(*load))).await?
                }
                Write::Patch(_, spec) => {
                    api.patch(node, &params, &Patch::Merge(json!({"spec": spec}))).await?
                }
                Write::Create(_, spec) => {
                    let object = DynamicObject::new(node, &resource).data(json!({"spec": spec}));
                    api.create(&PostParams::default(), &object).await?
                }
                Write::Delete(_, uid) => {
                    let preconditions = Preconditions { uid: Some(uid.to_string()), resource_version: None };
                    return api
                        .delete(node, &DeleteParams::default().preconditions(preconditions))
                        .await
                        .map(|_| Value::Null);
                }
            };
            Ok(stored.data["spec"].take())
        };
        self.send(kind, request)
            .await
            .map_err(|cause| format!("cannot write {} {node}: {cause}", resource.kind))
    }

    /// An event that fails is not repeated: the log and the metrics say the same.
    pub(crate) async fn warn(&self, regarding: Regarding, Warning { reason, text }: Warning) {
        let (kind, name) = (regarding.kind, regarding.object.name.clone());
        tracing::warn!("{kind} {name}: {text}");
        let event =
            Event::new(regarding, NAME.into(), EventType::Warning, reason, text.into()).during("Reconciling");
        if let Err(cause) = self.send("event", event.send(&self.client)).await {
            tracing::warn!("cannot write an event on {kind} {name}: {cause}");
        }
    }

    async fn send<T>(
        &self,
        kind: &str,
        request: impl Future<Output = kube::Result<T>>,
    ) -> Result<Option<T>, String> {
        if let Some(rate) = &self.rate {
            rate.wait().await;
        }
        let (result, outcome) = match within(WRITE_DEADLINE, request).await {
            Ok(reply) => ("success", Ok(Some(reply))),
            Err(RequestError::Refused(404 | 409, _)) => ("outdated", Ok(None)),
            Err(error) => ("error", Err(error.to_string())),
        };
        self.metrics.wrote(kind, result);
        outcome
    }
}
