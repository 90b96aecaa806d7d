//! The check against a server in memory, on a virtual clock.

use std::{convert::Infallible, sync::Mutex};

use super::*;

const A_WHILE: Duration = Duration::from_secs(600);

#[derive(Default)]
struct Server {
    denied: Vec<&'static str>,
    review_status: Option<u16>,
    reviews: usize,
}

struct Daemon {
    server: Arc<Mutex<Server>>,
    client: Client,
    readiness: Readiness,
}

impl Daemon {
    fn start(rule: Rule, server: Server) -> Self {
        let server = Arc::new(Mutex::new(server));
        let shared = server.clone();
        let service = tower::service_fn(move |request| answer(shared.clone(), request));
        let (permissions, client) =
            Permissions::new(Client::new(service, "default"), vec![rule], &Registry::new()).unwrap();
        let readiness = Readiness::default();
        readiness.set(true);
        tokio::spawn(permissions.check(readiness.clone()));
        assert!(readiness.probe().is_err(), "ready before any answer");
        Self { server, client, readiness }
    }

    async fn settled(&self) -> Result<(), String> {
        sleep(A_WHILE).await;
        self.readiness.probe()
    }

    async fn deny(&self, verbs: &[&'static str], refused_path: &str) {
        self.server.lock().unwrap().denied = verbs.into();
        self.client
            .request_text(http::Request::get(refused_path).body(Vec::new()).unwrap())
            .await
            .unwrap_err();
    }

    fn reviews(&self) -> usize {
        self.server.lock().unwrap().reviews
    }
}

/// Refuses everything but reviews.
async fn answer(
    server: Arc<Mutex<Server>>,
    request: http::Request<Body>,
) -> Result<http::Response<Body>, Infallible> {
    let reply = |status, body: Value| {
        Ok(http::Response::builder().status(status).body(body.to_string().into_bytes().into()).unwrap())
    };
    if request.uri().path() != REVIEWS {
        return reply(403, Value::Null);
    }
    let review: Value = serde_json::from_slice(&request.into_body().collect_bytes().await.unwrap()).unwrap();
    let mut server = server.lock().unwrap();
    server.reviews += 1;
    let allowed = !server.denied.iter().any(|verb| review["spec"]["resourceAttributes"]["verb"] == *verb);
    reply(server.review_status.unwrap_or(201), json!({"status": {"allowed": allowed}}))
}

#[tokio::test(start_paused = true)]
async fn a_permission_is_checked_again_only_after_a_refusal_on_its_resource() {
    let daemon = Daemon::start(Rule::reading("pods").and_on("create", "binding"), Server::default());
    assert_eq!((daemon.settled().await, daemon.reviews()), (Ok(()), 3));

    daemon.deny(&["create"], "/apis/apps/v1/namespaces/pods/replicasets").await;
    assert_eq!((daemon.settled().await, daemon.reviews()), (Ok(()), 3));

    daemon.deny(&["create"], "/api/v1/namespaces/ml/pods/a/binding").await;
    assert_eq!(daemon.settled().await, Err("missing rights: create on pods/binding".into()));

    daemon.server.lock().unwrap().denied.clear();
    assert_eq!(daemon.settled().await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn a_flood_of_refusals_leads_to_few_reviews() {
    let daemon = Daemon::start(Rule::events(), Server::default());
    for _ in 0..1000 {
        daemon.deny(&[], "/apis/events.k8s.io/v1/namespaces/ml/events").await;
        sleep(Duration::from_millis(10)).await;
    }
    assert_eq!(daemon.settled().await, Ok(()));
    assert!(daemon.reviews() < 12, "{}", daemon.reviews());
}

#[tokio::test(start_paused = true)]
async fn an_optional_resource_is_needed_once_it_could_be_listed() {
    let rule = Rule::reading("widgets.example.com").optional().and("patch");
    let daemon = Daemon::start(rule, Server { denied: vec!["list", "patch"], ..Server::default() });
    assert_eq!(daemon.settled().await, Ok(()));

    daemon.server.lock().unwrap().denied = vec!["patch"];
    assert_eq!(daemon.settled().await, Err("missing rights: patch on widgets of example.com".into()));

    daemon.server.lock().unwrap().denied = vec!["list"];
    assert_eq!(daemon.settled().await, Err("missing rights: list on widgets of example.com".into()));
}

#[tokio::test(start_paused = true)]
async fn a_failing_server_is_asked_again_but_one_without_reviews_blocks_nothing() {
    let daemon = Daemon::start(Rule::events(), Server { review_status: Some(503), ..Server::default() });
    assert!(daemon.settled().await.unwrap_err().contains("not confirmed"));

    daemon.server.lock().unwrap().review_status = Some(404);
    assert_eq!(daemon.settled().await, Ok(()));
}
