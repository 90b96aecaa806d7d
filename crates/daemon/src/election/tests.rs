//! Whole elections against an in-memory Lease, on a virtual clock.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use http::{Method, Request, Response};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::*;

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Default, PartialEq)]
enum Fault {
    #[default]
    None,
    Hang,
    LoseWriteReplies,
    NoNamespace,
    Forbidden,
}

#[derive(Default)]
struct Store {
    lease: Option<Value>,
    version: u64,
    fault: Fault,
}

impl Store {
    fn put(&mut self, mut lease: Value) -> Value {
        self.version += 1;
        lease["metadata"]["resourceVersion"] = self.version.to_string().into();
        self.lease.insert(lease).clone()
    }

    /// `None` if no reply ever comes.
    fn handle(&mut self, method: &Method, body: &[u8]) -> Option<(u16, Value)> {
        let refuse = |code: u16, reason: &str, kind: &str| {
            Some((
                code,
                json!({"code": code, "reason": reason, "message": reason, "details": {"kind": kind}}),
            ))
        };
        match (self.fault, method == Method::GET, &self.lease) {
            (Fault::Hang, ..) => None,
            (Fault::Forbidden, ..) => refuse(403, "Forbidden", "leases"),
            (Fault::NoNamespace, false, _) => refuse(404, "NotFound", "namespaces"),
            (_, true, None) => refuse(404, "NotFound", "leases"),
            (_, true, Some(lease)) => Some((200, lease.clone())),
            (fault, false, stored) => {
                let lease: Value = serde_json::from_slice(body).unwrap();
                let version = |lease: &Value| lease["metadata"]["resourceVersion"].clone();
                if version(&lease) != stored.as_ref().map_or(Value::Null, version) {
                    return refuse(409, "Conflict", "leases");
                }
                Some((200, self.put(lease))).filter(|_| fault != Fault::LoseWriteReplies)
            }
        }
    }
}

#[derive(Clone, Default)]
struct Cluster(Arc<Mutex<Store>>);

struct Replica {
    leadership: Leadership,
    status: IntGauge,
    release: CancellationToken,
    task: JoinHandle<Result<(), ElectionError>>,
}

impl Cluster {
    fn fail(&self, fault: Fault) {
        self.0.lock().unwrap().fault = fault;
    }

    fn client(&self) -> kube::Client {
        let store = self.0.clone();
        let service = tower::service_fn(move |request: Request<Body>| {
            let store = store.clone();
            async move {
                let (head, body) = request.into_parts();
                let body = body.collect_bytes().await.unwrap();
                let reply = store.lock().unwrap().handle(&head.method, &body);
                let Some((code, reply)) = reply else { return std::future::pending().await };
                let body = Body::from(reply.to_string().into_bytes());
                Ok::<_, Infallible>(Response::builder().status(code).body(body).unwrap())
            }
        });
        kube::Client::new(service, "default")
    }

    fn start(&self) -> Replica {
        self.start_with(ElectionConfig::new("ns", "lease"))
    }

    fn start_with(&self, config: ElectionConfig) -> Replica {
        let election = Election::new(self.client(), config, &Registry::new()).unwrap();
        let release = CancellationToken::new();
        Replica {
            leadership: election.leadership(),
            status: election.status.clone(),
            task: tokio::spawn(election.run(release.clone())),
            release,
        }
    }

    async fn leader_and_standby(&self) -> (Replica, Replica) {
        let leader = self.start();
        assert!(leader.leads_within(MINUTE).await);
        let standby = self.start();
        assert!(!standby.leads_within(MINUTE + Duration::from_millis(300)).await);
        assert!(leader.leadership.is_valid());
        (leader, standby)
    }
}

impl Replica {
    async fn leads_within(&self, time: Duration) -> bool {
        timeout(time, self.leadership.acquired()).await.is_ok() && self.leadership.is_valid()
    }

    async fn lost_within(self, time: Duration) -> String {
        let error = timeout(time, self.task).await.unwrap().unwrap().unwrap_err();
        assert!(!self.leadership.is_valid());
        error.to_string()
    }
}

#[tokio::test(start_paused = true)]
async fn a_released_lease_passes_on_within_a_second() {
    let (leader, standby) = Cluster::default().leader_and_standby().await;
    assert_eq!((leader.status.get(), standby.status.get()), (1, 0));
    leader.leadership.leave_note("42".to_owned());
    leader.release.cancel();
    leader.task.await.unwrap().unwrap();
    assert!(!leader.leadership.is_valid());
    assert!(standby.leads_within(Duration::from_secs(1)).await);
    assert_eq!((leader.status.get(), standby.status.get()), (0, 1));
    assert_eq!(standby.leadership.inherited_note(), Some("42"));
}

#[tokio::test(start_paused = true)]
async fn an_abandoned_lease_is_outwaited() {
    let (leader, standby) = Cluster::default().leader_and_standby().await;
    leader.task.abort();
    assert!(!standby.leads_within(Duration::from_secs(13)).await);
    assert!(!leader.leadership.is_valid());
    assert!(standby.leads_within(Duration::from_secs(4)).await);
}

#[tokio::test(start_paused = true)]
async fn a_standby_leaves_without_touching_the_lease() {
    let cluster = Cluster::default();
    let (_leader, standby) = cluster.leader_and_standby().await;
    let version = cluster.0.lock().unwrap().version;
    standby.release.cancel();
    standby.task.await.unwrap().unwrap();
    assert_eq!(cluster.0.lock().unwrap().version, version);
}

#[tokio::test(start_paused = true)]
async fn a_leader_that_is_cut_off_stops_at_its_deadline() {
    let cluster = Cluster::default();
    let (leader, _) = cluster.leader_and_standby().await;
    cluster.fail(Fault::Hang);
    let error = leader.lost_within(Duration::from_secs(10)).await;
    assert!(error.contains("not renewed within 10s: the API server did not answer"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_frozen_leader_knows_before_its_task_runs() {
    let leadership = Leadership::new(Duration::from_secs(5));
    leadership.grant(Some(Instant::now() + Duration::from_secs(10)));
    assert!(leadership.is_valid());
    tokio::time::advance(Duration::from_secs(10)).await;
    assert!(!leadership.is_valid());

    let leader = Cluster::default().start();
    assert!(leader.leads_within(MINUTE).await);
    tokio::time::advance(Duration::from_secs(11)).await;
    assert!(leader.lost_within(Duration::from_secs(1)).await.contains("paused"));
}

#[tokio::test(start_paused = true)]
async fn a_lease_given_to_another_is_lost_at_the_next_renewal() {
    let cluster = Cluster::default();
    let (leader, _) = cluster.leader_and_standby().await;
    cluster
        .0
        .lock()
        .unwrap()
        .put(json!({"metadata": {"name": "lease"}, "spec": {"holderIdentity": "other"}}));
    assert!(leader.lost_within(Duration::from_secs(3)).await.ends_with("now held by other"));
}

#[tokio::test(start_paused = true)]
async fn a_leader_survives_a_lost_reply_and_a_deleted_lease() {
    let cluster = Cluster::default();
    let (leader, standby) = cluster.leader_and_standby().await;
    cluster.fail(Fault::LoseWriteReplies);
    assert!(!standby.leads_within(Duration::from_secs(3)).await);
    cluster.fail(Fault::None);
    assert!(!standby.leads_within(MINUTE).await);
    cluster.0.lock().unwrap().lease = None;
    assert!(!standby.leads_within(MINUTE).await);
    assert!(leader.leadership.is_valid());
}

#[tokio::test(start_paused = true)]
async fn a_missing_namespace_or_right_is_explained_and_outlasted() {
    for (fault, advice) in
        [(Fault::NoNamespace, "kubectl create namespace ns"), (Fault::Forbidden, "grant get")]
    {
        let cluster = Cluster::default();
        cluster.fail(fault);
        let lock = Lock::new(cluster.client(), &ElectionConfig::new("ns", "lease"));
        assert!(lock.write(None, Default::default()).await.unwrap_err().to_string().contains(advice));

        let replica = cluster.start();
        assert!(!replica.leads_within(MINUTE).await);
        cluster.fail(Fault::None);
        assert!(replica.leads_within(Duration::from_secs(3)).await);
    }
}

#[tokio::test(start_paused = true)]
async fn an_unreachable_server_does_not_hold_up_an_exit() {
    let cluster = Cluster::default();
    let (leader, _) = cluster.leader_and_standby().await;
    cluster.fail(Fault::Hang);
    leader.release.cancel();
    timeout(RELEASE_TIMEOUT + FIRST_RETRY, leader.task).await.unwrap().unwrap().unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_disabled_election_leads_at_once_and_writes_nothing() {
    let cluster = Cluster::default();
    let replica = cluster.start_with(ElectionConfig { enabled: false, ..ElectionConfig::new("ns", "lease") });
    assert!(replica.leadership.is_valid());
    tokio::time::advance(MINUTE).await;
    assert!(replica.leads_within(MINUTE).await);
    replica.release.cancel();
    replica.task.await.unwrap().unwrap();
    assert!(cluster.0.lock().unwrap().lease.is_none());
}

fn resuming() -> ElectionConfig {
    ElectionConfig { resumes: true, ..ElectionConfig::new("ns", "lease") }
}

#[tokio::test(start_paused = true)]
async fn an_outage_pauses_a_leader_that_resumes_and_its_standby_stays_one() {
    let cluster = Cluster::default();
    let leader = cluster.start_with(resuming());
    assert!(leader.leads_within(MINUTE).await);
    let standby = cluster.start_with(resuming());
    assert!(!standby.leads_within(MINUTE).await);

    cluster.fail(Fault::Hang);
    sleep(MINUTE).await;
    assert_eq!((leader.leadership.is_valid(), leader.status.get()), (false, 0));
    cluster.fail(Fault::None);
    assert!(!standby.leads_within(MINUTE).await);
    assert_eq!((leader.leadership.is_valid(), leader.status.get()), (true, 1));
}

#[tokio::test(start_paused = true)]
async fn a_paused_leader_does_not_resume_if_another_may_have_led() {
    let held_by = |holder| Some(json!({"metadata": {"name": "lease"}, "spec": {"holderIdentity": holder}}));
    for (lease, reason) in [(held_by("other"), "by other"), (held_by(""), "by nobody"), (None, "deleted")] {
        let cluster = Cluster::default();
        let leader = cluster.start_with(resuming());
        assert!(leader.leads_within(MINUTE).await);
        cluster.fail(Fault::Hang);
        sleep(MINUTE).await;
        cluster.0.lock().unwrap().lease = lease;
        cluster.fail(Fault::None);
        assert!(leader.lost_within(MINUTE).await.contains(reason));
    }
}
