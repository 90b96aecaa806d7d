//! kubelet's pod resources API, which says what its CPU manager has pinned.
//!
//! The manager's checkpoint says the same. But kubelet replaces that file, so a pod can follow it only by mounting the
//! folder that also has kubelet's keys and every volume. This socket has a folder to itself.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use lockstep_apis::koordlet::CpuSet;
use prost::Message;
use tokio::{runtime::Handle, time::timeout};
use tonic::{
    Request, Status,
    client::Grpc,
    codegen::http::uri::PathAndQuery,
    transport::{Channel, Endpoint},
};
use tonic_prost::ProstCodec;

use super::{CpuManager, Host, UnreadableFact, cpus::unreadable};

const SOCKET: &str = "pod-resources/kubelet.sock";
const GET_ALLOCATABLE: &str = "/v1.PodResourcesLister/GetAllocatableResources";
const LIST: &str = "/v1.PodResourcesLister/List";
const DEADLINE: Duration = Duration::from_secs(2);

#[derive(Message)]
struct Allocatable {
    #[prost(int64, repeated, tag = "2")]
    cpu_ids: Vec<i64>,
}

#[derive(Message)]
struct Pods {
    #[prost(message, repeated, tag = "1")]
    pods: Vec<Pod>,
}

#[derive(Message)]
struct Pod {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    namespace: String,
    #[prost(message, repeated, tag = "3")]
    containers: Vec<Container>,
    #[prost(int64, repeated, tag = "4")]
    cpu_ids: Vec<i64>,
}

#[derive(Message)]
struct Container {
    #[prost(int64, repeated, tag = "3")]
    cpu_ids: Vec<i64>,
}

/// A client for a thread that may block.
pub(crate) struct PodResources {
    socket: PathBuf,
    runtime: Handle,
    /// It connects again by itself after kubelet has restarted.
    channel: Option<Channel>,
}

impl PodResources {
    pub(crate) fn new(host: &Host, runtime: Handle) -> Self {
        Self { socket: host.kubelet.join(SOCKET), runtime, channel: None }
    }

    /// `None` if there is no socket. The API names pods, so `uid_of` takes a namespace and a name.
    pub(crate) fn cpu_manager(
        &mut self,
        uid_of: impl Fn(&str, &str) -> Option<String>,
    ) -> Result<Option<CpuManager>, UnreadableFact> {
        if !self.socket.exists() {
            return Ok(None);
        }
        // Under the policy `none`, no CPU can be allocated.
        if self.call::<Allocatable>(GET_ALLOCATABLE)?.cpu_ids.is_empty() {
            return Ok(Some(CpuManager::default()));
        }
        let mut pinned = BTreeMap::new();
        for Pod { name, namespace, containers, cpu_ids } in self.call::<Pods>(LIST)?.pods {
            let ids = containers.into_iter().flat_map(|container| container.cpu_ids).chain(cpu_ids);
            let cpus: CpuSet = ids.filter_map(|id| usize::try_from(id).ok()).collect();
            if !cpus.is_empty() {
                pinned
                    .insert(uid_of(&namespace, &name).unwrap_or_else(|| format!("{namespace}/{name}")), cpus);
            }
        }
        Ok(Some(CpuManager { is_static: true, pinned }))
    }

    fn call<T: Message + Default + 'static>(&mut self, method: &'static str) -> Result<T, UnreadableFact> {
        let exchange = async {
            let channel = match &self.channel {
                Some(channel) => channel,
                None => {
                    let endpoint = Endpoint::from_shared(format!("unix://{}", self.socket.display()));
                    self.channel
                        .insert(endpoint.map_err(|error| Status::from_error(error.into()))?.connect_lazy())
                }
            };
            let mut client = Grpc::new(channel.clone());
            client.ready().await.map_err(|error| Status::from_error(error.into()))?;
            client
                .unary(Request::new(()), PathAndQuery::from_static(method), ProstCodec::<(), T>::default())
                .await
        };
        match self.runtime.block_on(async { timeout(DEADLINE, exchange).await }) {
            Ok(Ok(response)) => Ok(response.into_inner()),
            Ok(Err(status)) => Err(unreadable(&self.socket, status.message())),
            Err(_) => Err(unreadable(&self.socket, format!("kubelet did not answer in {DEADLINE:?}"))),
        }
    }
}
