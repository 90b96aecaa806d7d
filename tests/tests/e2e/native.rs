//! Kubernetes' own PodGroup, as JobSet's users create it. No API server at hand serves it, so these run on a mock
//! that stores objects through k8s-openapi's types.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::extract::State;
use axum::http::{Method, StatusCode, Uri};
use k8s_openapi::api::core::v1::Pod;
use k8s_openapi::api::scheduling::v1beta1::PodGroup;
use lockstep_tests::*;

const NATIVE: &str = "/apis/scheduling.k8s.io/v1beta1/podgroups";
const PODS: &str = "/api/v1/pods";

/// Objects by collection and name. A watch returns what has changed, and ends.
#[derive(Default)]
struct Store {
    objects: BTreeMap<(&'static str, String), Value>,
    version: u64,
    lacks_native: bool,
}

impl Store {
    fn put(&mut self, mut object: Value) {
        self.version += 1;
        let name = object["metadata"]["name"].as_str().unwrap().to_owned();
        object["metadata"]["namespace"] = "default".into();
        object["metadata"]["uid"] = name.clone().into();
        object["metadata"]["resourceVersion"] = self.version.to_string().into();
        let (collection, typed) = match object["kind"].as_str() {
            Some("Pod") => (PODS, json!(serde_json::from_value::<Pod>(object).unwrap())),
            Some("PodGroup") => (NATIVE, json!(serde_json::from_value::<PodGroup>(object).unwrap())),
            _ => ("/api/v1/nodes", object),
        };
        self.objects.insert((collection, name), typed);
    }

    fn read(&self, uri: &Uri) -> Option<String> {
        let is_served = uri.path().starts_with("/api/v1/") || (uri.path() == NATIVE && !self.lacks_native);
        let objects = self
            .objects
            .iter()
            .filter(|((collection, _), _)| *collection == uri.path())
            .map(|(_, object)| object);
        let since = uri
            .query()?
            .split('&')
            .find_map(|pair| pair.strip_prefix("resourceVersion=")?.parse::<u64>().ok());
        let version =
            |object: &&Value| object["metadata"]["resourceVersion"].as_str().unwrap().parse::<u64>().unwrap();
        is_served.then(|| match since {
            None => json!({"metadata": {"resourceVersion": self.version.to_string()}, "items": objects.collect::<Vec<_>>()}).to_string(),
            Some(since) => {
                let changed: BTreeMap<_, _> = objects.map(|object| (version(&object), object)).collect();
                changed.range(since + 1..).map(|(_, object)| json!({"type": "MODIFIED", "object": object}).to_string() + "\n").collect()
            }
        })
    }

    fn write(&mut self, path: &str, body: Value) -> (StatusCode, String) {
        let [.., kind, name, action] = path.split('/').collect::<Vec<_>>()[..] else {
            unreachable!("{path}")
        };
        let key = (if kind == "pods" { PODS } else { NATIVE }, name.to_owned());
        let Some(mut object) = self.objects.get(&key).cloned() else {
            return (StatusCode::CREATED, "{}".into());
        };
        match action {
            "binding" => object["spec"]["nodeName"] = body["target"]["name"].clone(),
            "status" if body["metadata"]["resourceVersion"] == object["metadata"]["resourceVersion"] => {
                object["status"]["conditions"] = body["status"]["conditions"].clone();
            }
            _ => return (StatusCode::CONFLICT, "conflict".into()),
        }
        self.put(object);
        (StatusCode::OK, self.objects[&key].to_string())
    }
}

#[derive(Clone, Default)]
struct Mock(Arc<Mutex<Store>>);

impl Mock {
    /// Serves on a free loopback port, and starts both daemons against it.
    fn start(&self) -> [Daemon; 2] {
        let handle = async |State(mock): State<Mock>, method: Method, uri: Uri, body: String| {
            let mut store = mock.0.lock().unwrap();
            match method {
                Method::GET => {
                    store.read(&uri).map_or((StatusCode::NOT_FOUND, "404 page not found".into()), |body| {
                        (StatusCode::OK, body)
                    })
                }
                _ => store.write(uri.path(), serde_json::from_str(&body).unwrap()),
            }
        };
        let routes = axum::Router::new().fallback(handle).with_state(self.clone());
        let address = block_on(async {
            let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
            let address = listener.local_addr().unwrap();
            tokio::spawn(axum::serve(listener, routes).into_future());
            address
        });
        ["koord-scheduler", "podgroup-controller"].map(|name| {
            Launch::workspace(name)
                .flag("master", format!("http://{address}"))
                .args(["--leader-elect=false", "--port=0"])
                .start()
        })
    }

    fn create(&self, objects: &impl Objects) {
        for object in objects.manifests() {
            self.0.lock().unwrap().put(object);
        }
    }

    #[track_caller]
    fn wait_all(&self, collection: &str, what: &str, holds: impl Fn(&Value) -> bool) {
        wait_for(what, || {
            let store = self.0.lock().unwrap();
            let objects: Vec<_> = store
                .objects
                .iter()
                .filter(|((own, _), _)| *own == collection)
                .map(|(_, object)| object)
                .collect();
            require(!objects.is_empty() && objects.iter().copied().all(&holds), objects)
        });
    }

    #[track_caller]
    fn wait_condition(&self, collection: &str, status: &str, text: &str) {
        self.wait_all(collection, text, |object| {
            let condition = &object["status"]["conditions"][0];
            condition["status"] == status
                && condition["message"].as_str().is_some_and(|message| message.contains(text))
        });
    }
}

/// The example's PodGroup, and the pods that its Job would create.
fn example() -> (Value, Pods) {
    let [group, job] = &read_manifests(&repository().join("examples/native.yaml"))[..] else {
        panic!("a PodGroup and a Job")
    };
    (group.clone(), pods("member", 2).spec(job["spec"]["template"]["spec"].clone()).gpus(1))
}

#[test]
fn a_native_group_starts_whole_and_gets_its_condition() {
    let (mock, (group, members)) = (Mock::default(), example());
    mock.create(&nodes("old", 1).gpus(1));
    mock.create(&members);
    let _daemons = mock.start();
    mock.wait_condition(PODS, "False", "waits for PodGroup default/native of scheduling.k8s.io/v1beta1");

    mock.create(&group);
    mock.wait_condition(PODS, "False", "needs 2 pods, 1 fit");
    mock.wait_condition(NATIVE, "False", "needs 2 pods, 1 fit");

    mock.create(&nodes("new", 1).gpus(1));
    mock.wait_all(PODS, "both pods to be bound", |pod| pod["spec"]["nodeName"].is_string());
    mock.wait_condition(NATIVE, "True", "minimum has been bound");
    mock.wait_all(NATIVE, "Kubernetes' type", |group| {
        group["status"]["conditions"][0]["type"] == "PodGroupInitiallyScheduled"
    });
}

#[test]
fn pods_of_a_version_that_we_do_not_read_wait() {
    let mock = Mock(Arc::new(Mutex::new(Store { lacks_native: true, ..Store::default() })));
    mock.create(&nodes("n", 1).gpus(8));
    mock.create(&example().1);
    let _daemons = mock.start();
    mock.wait_condition(PODS, "False", "scheduling.k8s.io/v1beta1: the API server does not serve that API");
}
