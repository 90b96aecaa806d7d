//! Plays containerd to koordlet over NRI, and kubelet to the CRI proxy, with a new connection every few rounds.

use std::collections::BTreeMap;
use std::path::PathBuf;

use lockstep_nri::api;
use lockstep_runtime_hook_api::v1alpha1::PodSandboxMetadata;
use lockstep_tests::*;
use tokio::net::UnixListener;
use tonic::transport::Endpoint;

const ROUNDS_PER_CONNECTION: usize = 10;

pub(crate) struct Runtime {
    listener: UnixListener,
    plugin: Option<NriPlugin>,
    cri: PathBuf,
    rounds: usize,
    pub hooked: usize,
}

impl Runtime {
    /// Also starts the proxy. Behind it is koordlet's own socket, where every CRI method is unimplemented.
    pub(crate) fn start(host: &Host) -> (Self, Daemon) {
        std::fs::create_dir_all(host.path("run/nri")).expect("create a folder");
        let listener = block_on(async { UnixListener::bind(host.path("run/nri/nri.sock")) }).expect("listen");
        let cri = host.path("proxy.sock");
        let proxy = Launch::workspace("koord-runtime-proxy")
            .flag("koord-runtimeproxy-endpoint", cri.display())
            .flag("remote-runtime-service-endpoint", host.path("koordlet.sock").display())
            .flag("runtime-hook-config-dir", host.path("hookserver").display())
            .start();
        wait_for("the proxy to listen", || require(proxy.log().contains("forwarding"), proxy.log()));
        (Self { listener, plugin: None, cri, rounds: 0, hooked: 0 }, proxy)
    }

    pub(crate) fn start_pods(&mut self, pods: &[PodState]) {
        self.rounds += 1;
        self.hooked += pods.len();
        block_on(async {
            let mut plugin = match self.plugin.take() {
                Some(plugin) => plugin,
                None => NriPlugin::accept(&self.listener, api::SynchronizeRequest::default()).await,
            };
            for pod in pods {
                create_container(&mut plugin, pod).await;
            }
            self.run_sandboxes(pods).await;
            self.plugin = Some(plugin).filter(|_| !self.rounds.is_multiple_of(ROUNDS_PER_CONNECTION));
        });
    }

    async fn run_sandboxes(&self, pods: &[PodState]) {
        let endpoint = Endpoint::try_from(format!("unix://{}", self.cri.display())).expect("an address");
        let mut client = tonic::client::Grpc::new(endpoint.connect().await.expect("connect to the proxy"));
        for pod in pods {
            let PodState { name, uid, namespace, labels, annotations, .. } = pod.clone();
            let metadata = Some(PodSandboxMetadata { name, uid, namespace, attempt: 0 });
            let config = SandboxConfig { metadata, labels, annotations, linux: Linux(Host::cgroup(pod)) };
            let (request, codec) =
                (tonic::Request::new(RunPodSandbox(config)), tonic_prost::ProstCodec::<_, ()>::default());
            let path = http::uri::PathAndQuery::from_static("/runtime.v1.RuntimeService/RunPodSandbox");
            client.ready().await.expect("an open connection");
            let code = client.unary(request, path, codec).await.err().map(|status| status.code());
            assert_eq!(code, Some(tonic::Code::Unimplemented), "the call must get past its hook");
        }
    }
}

async fn create_container(plugin: &mut NriPlugin, pod: &PodState) {
    let linux = Some(api::LinuxPod { cgroup_parent: Host::cgroup(pod), pod_overhead: None });
    let PodState { name, uid, namespace, labels, annotations, .. } = pod.clone();
    let container = api::Container { id: uid.clone(), name: "main".into(), ..Default::default() };
    let pod = Some(api::Pod { id: uid.clone(), name, uid, namespace, labels, annotations, linux });
    plugin.call::<()>("RunPodSandbox", &api::PodRequest { pod: pod.clone() }).await;
    let request = api::ContainerRequest { pod, container: Some(container), linux_resources: None };
    let (response, _) = plugin.call::<api::CreateContainerResponse>("CreateContainer", &request).await;
    assert!(
        response.adjust.and_then(|adjust| adjust.linux?.resources).is_some(),
        "no hook acted on {request:?}"
    );
}

#[derive(prost::Message)]
struct RunPodSandbox(#[prost(message, required, tag = "1")] SandboxConfig);

#[derive(prost::Message)]
struct SandboxConfig {
    #[prost(message, optional, tag = "1")]
    metadata: Option<PodSandboxMetadata>,
    #[prost(btree_map = "string, string", tag = "6")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "7")]
    annotations: BTreeMap<String, String>,
    #[prost(message, required, tag = "8")]
    linux: Linux,
}

/// The cgroup's parent.
#[derive(prost::Message)]
struct Linux(#[prost(string, tag = "1")] String);
