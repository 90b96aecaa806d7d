//! One connection: register, then answer the runtime's calls until something ends it.
//!
//! The plugin makes no call but the registration. Calling `UpdateContainers` from a handler would deadlock on the
//! runtime's lock, so every update travels in an answer.

use std::{convert::Infallible, mem, time::Duration};

use bytes::Bytes;
use prost::Message as _;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    Config, Events, Link, Plugin, Refusal, api,
    wire::{Body, Channel, Connection, Message, Request, Status, WireError},
};

/// A runtime holds synchronisation back while it creates sandboxes, so this is generous.
const SYNCHRONIZE_TIMEOUT: Duration = Duration::from_secs(120);
const WRITE_TIMEOUT: Duration = Duration::from_secs(10);
/// Far above any node, and a bound on the inventory.
const MAX_SYNCHRONIZED_OBJECTS: usize = 50_000;
const RUN_POD_SANDBOX_EVENT: i32 = 1;

/// Why a connection ended.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Ended {
    #[error(transparent)]
    Wire(#[from] WireError),
    #[error("the runtime refused the registration: {0}")]
    Refused(String),
    #[error("the runtime did not {0} in time")]
    TimedOut(&'static str),
    #[error("the runtime sent more than {MAX_SYNCHRONIZED_OBJECTS} pods and containers")]
    TooManyObjects,
}

impl From<prost::DecodeError> for Ended {
    fn from(error: prost::DecodeError) -> Self {
        Self::Wire(error.into())
    }
}

/// A `SynchronizeRequest` that takes no memory. Two bytes on the wire are a whole object once decoded.
#[derive(prost::Message)]
struct ObjectCount {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<()>,
    #[prost(message, repeated, tag = "2")]
    containers: Vec<()>,
}

pub(crate) struct Session<'a, P: Plugin> {
    plugin: &'a mut P,
    inventory: P::Inventory,
    objects: usize,
    configured: bool,
    pub(crate) synchronized: bool,
}

impl<'a, P: Plugin> Session<'a, P> {
    pub(crate) fn new(plugin: &'a mut P) -> Self {
        Self { plugin, inventory: Default::default(), objects: 0, configured: false, synchronized: false }
    }

    /// Takes the connection, so that it is closed before anybody can dial again.
    pub(crate) async fn serve(
        &mut self,
        mut connection: Connection,
        config: &Config,
    ) -> Result<Infallible, Ended> {
        let started = Instant::now();
        let identity =
            api::RegisterPluginRequest { plugin_name: config.name.clone(), plugin_idx: config.index.clone() };
        let register = Message::request(1, api::RUNTIME_SERVICE, "RegisterPlugin", &identity);
        send(&mut connection, Channel::Runtime, &register).await?;

        loop {
            let awaited = match (self.configured, self.synchronized) {
                (_, true) => None,
                (false, _) => Some(("configure the plugin", config.register_timeout)),
                (true, _) => Some(("synchronise the plugin", SYNCHRONIZE_TIMEOUT)),
            };
            let (channel, Message { stream, body }) = match awaited {
                None => connection.receive().await?,
                Some((step, limit)) => timeout_at(started + limit, connection.receive())
                    .await
                    .map_err(|_| Ended::TimedOut(step))??,
            };
            match (channel, body) {
                (Channel::Plugin, Body::Request(request)) => {
                    let was_synchronized = self.synchronized;
                    let answer = Message::response(stream, self.answer(request)?);
                    send(&mut connection, Channel::Plugin, &answer).await?;
                    if self.synchronized && !was_synchronized {
                        tracing::info!("connected to NRI as {}-{}", config.index, config.name);
                        self.plugin.link(Link::Up);
                    }
                }
                // It can come after Configure, so nothing waits for it.
                (Channel::Runtime, Body::Response(response)) => {
                    response.into_result().map_err(|status| Ended::Refused(status.message))?;
                }
                _ => tracing::debug!("ignoring an NRI message that goes the wrong way"),
            }
        }
    }

    /// The outer error ends the connection; the inner one fails the call.
    fn answer(&mut self, request: Request) -> Result<Result<Vec<u8>, Status>, Ended> {
        let Request { service, method, payload } = request;
        let outcome = match if service == api::PLUGIN_SERVICE { method.as_str() } else { "" } {
            "Configure" => Ok(self.configure(&api::ConfigureRequest::decode(payload)?).encode_to_vec()),
            "Synchronize" => Ok(self.synchronize(payload)?.encode_to_vec()),
            "StateChange" => match api::StateChangeEvent::decode(payload)? {
                api::StateChangeEvent { event: RUN_POD_SANDBOX_EVENT, pod } => self.run_pod_sandbox(pod),
                _ => Ok(Vec::new()),
            },
            "RunPodSandbox" => self.run_pod_sandbox(api::PodRequest::decode(payload)?.pod),
            "CreateContainer" => self.create_container(api::ContainerRequest::decode(payload)?),
            "UpdateContainer" => self.update_container(api::ContainerRequest::decode(payload)?),
            "RemovePodSandbox" | "StopContainer" | "Shutdown" => Ok(Vec::new()),
            _ => return Ok(Err(Status { code: Status::UNIMPLEMENTED, message: "no such method".into() })),
        };
        Ok(outcome.map_err(|Refusal(message)| Status { code: Status::UNKNOWN, message }))
    }

    fn configure(&mut self, runtime: &api::ConfigureRequest) -> api::ConfigureResponse {
        self.configured = true;
        api::ConfigureResponse { events: (self.plugin.configure(runtime) | Events::REMOVE_POD_SANDBOX).0 }
    }

    fn synchronize(&mut self, payload: Bytes) -> Result<api::SynchronizeResponse, Ended> {
        let count = ObjectCount::decode(payload.clone())?;
        self.objects += count.pods.len() + count.containers.len();
        if self.objects > MAX_SYNCHRONIZED_OBJECTS {
            return Err(Ended::TooManyObjects);
        }
        let part = api::SynchronizeRequest::decode(payload)?;
        self.plugin.take_stock(&mut self.inventory, part.pods, part.containers);
        if part.more {
            return Ok(api::SynchronizeResponse { update: Vec::new(), more: true });
        }
        (self.objects, self.synchronized) = (0, true);
        Ok(api::SynchronizeResponse {
            update: self.plugin.synchronize(mem::take(&mut self.inventory)),
            more: false,
        })
    }

    fn run_pod_sandbox(&mut self, pod: Option<api::Pod>) -> Result<Vec<u8>, Refusal> {
        self.plugin.run_pod_sandbox(pod.unwrap_or_default()).map(|()| Vec::new())
    }

    fn create_container(&mut self, request: api::ContainerRequest) -> Result<Vec<u8>, Refusal> {
        let (pod, container) = (request.pod.unwrap_or_default(), request.container.unwrap_or_default());
        let adjust = Some(self.plugin.create_container(pod, container)?);
        Ok(api::CreateContainerResponse { adjust }.encode_to_vec())
    }

    fn update_container(&mut self, request: api::ContainerRequest) -> Result<Vec<u8>, Refusal> {
        let (pod, container) = (request.pod.unwrap_or_default(), request.container.unwrap_or_default());
        // The runtime drops an update that does not name its container, without a word.
        let container_id = container.id.clone();
        let resources =
            self.plugin.update_container(pod, container, request.linux_resources.unwrap_or_default())?;
        let update = resources.map(|resources| api::Update {
            container_id,
            linux: Some(api::LinuxUpdate { resources: Some(resources) }),
            ignore_failure: false,
        });
        Ok(api::UpdateContainerResponse { update: update.into_iter().collect() }.encode_to_vec())
    }
}

async fn send(connection: &mut Connection, channel: Channel, message: &Message) -> Result<(), Ended> {
    Ok(timeout(WRITE_TIMEOUT, connection.send(channel, message))
        .await
        .map_err(|_| Ended::TimedOut("read"))??)
}
