//! The formulas, on one node of 100 cores and 1,000 MiB.

use jiff::Timestamp;
use lockstep_apis::{
    config::SchedulerConfig,
    context::{Kind, Object},
    node::Node,
    pod::Pod,
};
use serde_json::{Value, json};

use super::*;
use crate::{allocators, cluster::Cluster};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const PREFIX: &str = "scheduling.koordinator.sh";

fn ago(seconds: i64) -> Timestamp {
    Timestamp::constant(NOW.as_second() - seconds, 0)
}

fn usage(cores: i64, mebibytes: i64) -> Value {
    json!({"resources": {"cpu": cores, "memory": mebibytes << 20}})
}

fn pod(resources: Value) -> Value {
    json!({"metadata": {"namespace": "ml", "name": "p"}, "spec": {"containers": [{"resources": resources}]}})
}

/// Estimated at 8.5 cores and 70 MiB.
fn worker() -> Value {
    pod(json!({"requests": {"cpu": "10", "memory": "100Mi"}}))
}

fn with(mut object: Value, path: &[&str], value: Value) -> Value {
    *path.iter().fold(&mut object, |inner, key| &mut inner[key]) = value;
    object
}

fn in_tier(pod: Value, tier: &str) -> Value {
    with(pod, &["metadata", "labels", "koordinator.sh/priority-class"], format!("koord-{tier}").into())
}

struct Bench(Cluster);

impl Bench {
    fn new(args: Value, annotations: Value) -> Self {
        let profile = json!({"plugins": {"multiPoint": {"enabled": [{"name": NAME}]}}, "pluginConfig": [{"name": NAME, "args": args}]});
        let config = json!({"apiVersion": "kubescheduler.config.k8s.io/v1", "kind": "KubeSchedulerConfiguration", "profiles": [profile]});
        let config = SchedulerConfig::parse(config.to_string().as_bytes()).unwrap();
        let mut cluster = Cluster::new(&config, allocators::all(&config));
        let node = json!({"metadata": {"name": "n", "annotations": annotations}, "status": {"allocatable": {"cpu": "100", "memory": "1000Mi"}}});
        cluster.apply_node(Node::from_json(&node.to_string()).unwrap());
        Self(cluster)
    }

    fn report(mut self, age: i64, node: Value, pods: Value) -> Self {
        let metric = json!({"metadata": {"name": "n"}, "status": {"updateTime": ago(age), "nodeMetric": node, "podsMetric": pods}});
        let metric = Object::from_json(Kind::NodeMetric, &metric.to_string()).unwrap();
        self.0.set_object(metric.kind, &metric.key, Some(&metric.content));
        self.0.tick(NOW);
        self
    }

    fn using(self, cores: i64, mebibytes: i64) -> Self {
        self.report(0, json!({"nodeUsage": usage(cores, mebibytes)}), json!([]))
    }

    fn add(&mut self, mut pod: Value, uid: &str) -> Shape {
        (pod["metadata"]["uid"], pod["spec"]["schedulerName"]) = (uid.into(), "koord-scheduler".into());
        self.0.apply_pod(Pod::from_json(&pod.to_string()).unwrap(), true, NOW);
        self.0.shape_of(self.0.pods().find(uid).unwrap()).clone()
    }

    /// The slots for a pod, and the node's score for it.
    fn judge(mut self, pod: Value) -> (u32, u32) {
        let (shape, node) = (self.add(pod, "incoming"), self.0.nodes().id_at(0));
        let (mut slots, mut score) = ([u32::MAX], [0]);
        LoadAware.limit(&shape, &self.0, &[node], &mut slots);
        LoadAware.score(&shape, &self.0, &[node], &mut score);
        (slots[0], score[0])
    }
}

fn bench(args: Value) -> Bench {
    Bench::new(args, json!({}))
}

#[test]
fn a_pod_is_estimated_from_the_larger_of_its_request_and_limit() {
    let batch = json!({"kubernetes.io/batch-cpu": "2000", "kubernetes.io/batch-memory": "10Mi"});
    let own_factor = |pod| {
        with(
            pod,
            &["metadata", "annotations", &format!("{PREFIX}/load-estimated-scaling-factors")],
            r#"{"cpu": 150}"#.into(),
        )
    };
    let custom = json!({"allowCustomizeEstimation": true});
    for (args, pod, cpu, mebibytes) in [
        (json!({}), worker(), 8500, 70),
        (json!({}), pod(json!({"requests": {"cpu": "1"}, "limits": {"cpu": "4"}})), 3400, 200),
        (json!({}), pod(json!({"requests": {"cpu": "10m"}})), 9, 200),
        (json!({}), pod(json!({})), 250, 200),
        (json!({}), in_tier(pod(json!({})), "mid"), 0, 0),
        (json!({}), in_tier(pod(json!({"requests": {"kubernetes.io/mid-cpu": "1000"}})), "mid"), 850, 0),
        (json!({}), pod(json!({"requests": batch, "limits": batch})), 1700, 7),
        (json!({}), in_tier(worker(), "batch"), 8500, 70),
        (json!({}), own_factor(worker()), 8500, 70),
        (custom.clone(), own_factor(worker()), 15_000, 70),
        (custom, own_factor(pod(json!({"limits": {"cpu": "2"}}))), 2000, 200),
    ] {
        let mut bench = bench(args).using(0, 0);
        let (shape, load) = (bench.add(pod.clone(), "1"), bench.0.allocator::<Load>().unwrap());
        let (gauge, _) = load.read(shape.profile, bench.0.nodes().id_at(0)).unwrap();
        let estimates: Vec<_> =
            gauge.resources.iter().map(|resource| load.estimate(&shape, resource)).collect();
        assert_eq!(estimates, [cpu, mebibytes << 20], "{pod}");
    }
}

#[test]
fn the_filter_rounds_to_a_percent_and_the_score_truncates() {
    let daemon = with(worker(), &["metadata", "ownerReferences"], json!([{"kind": "DaemonSet"}]));
    for (args, (cores, mebibytes), pod, expected) in [
        (json!({}), (0, 0), worker(), (7, 92)),
        (json!({}), (56, 0), worker(), (1, 64)),
        (json!({}), (57, 0), worker(), (0, 63)),
        (json!({}), (0, 885), worker(), (0, 47)),
        (json!({}), (100, 0), daemon, (u32::MAX, 46)),
        (json!({"usageThresholds": {"cpu": 0}}), (100, 1000), worker(), (u32::MAX, 0)),
        (json!({"resourceWeights": {"cpu": 3, "memory": 1}}), (50, 0), worker(), (1, 54)),
        (json!({"dominantResourceWeight": 1}), (50, 0), worker(), (1, 41)),
        (
            json!({"dominantResourceWeight": 2, "resourceWeights": {"cpu": 1, "memory": 1}}),
            (50, 0),
            worker(),
            (1, 54),
        ),
    ] {
        assert_eq!(bench(args.clone()).using(cores, mebibytes).judge(pod), expected, "{args} {cores}");
    }
}

#[test]
fn a_missing_or_expired_report_scores_nothing() {
    let aged =
        |age| bench(json!({})).report(age, json!({"nodeUsage": usage(0, 0)}), json!([])).judge(worker());
    assert_eq!([179, 180, -300, -301].map(aged), [(7, 92), (0, 0), (7, 92), (0, 0)]);
    assert_eq!(bench(json!({})).judge(worker()), (u32::MAX, 0));
    assert_eq!(bench(json!({})).report(0, json!({}), json!([])).judge(worker()), (u32::MAX, 0));
    assert_eq!(bench(json!({})).using(-1, 0).judge(worker()), (0, 0));
}

#[test]
fn a_pod_on_the_node_adds_what_the_report_may_not_show_yet() {
    let after = |kind: &str| json!({format!("estimatedSecondsAfter{kind}"): 300});
    let both = json!({"estimatedSecondsAfterPodScheduled": 3000, "estimatedSecondsAfterInitialized": 100});
    // It is estimated at 34 cores. The node reports 10 in use, which leaves 6 slots.
    for (args, scheduled, reported_cores, slots) in [
        (json!({}), 600, None, 2),
        (json!({}), 600, Some(4), 6),
        (json!({}), 60, Some(4), 6),
        (json!({}), 59, Some(4), 2),
        (json!({}), 59, Some(50), 6),
        (after("PodScheduled"), 299, Some(10), 3),
        (after("PodScheduled"), 300, Some(10), 6),
        (after("Initialized"), 600, Some(10), 3),
        (both, 600, Some(10), 6),
    ] {
        let condition = |kind, age| json!({"type": kind, "status": "True", "lastTransitionTime": ago(age)});
        let mut resident = with(pod(json!({"requests": {"cpu": "40"}})), &["spec", "nodeName"], "n".into());
        resident["status"] =
            json!({"conditions": [condition("PodScheduled", scheduled), condition("Initialized", 200)]});
        let pods: Value = reported_cores
            .iter()
            .map(|cores| json!({"namespace": "ml", "name": "p", "podUsage": usage(*cores, 0)}))
            .collect();
        let mut bench = bench(args.clone());
        bench.add(resident, "resident");
        let found = bench.report(0, json!({"nodeUsage": usage(10, 0)}), pods).judge(worker()).0;
        assert_eq!(found, slots, "{args} {scheduled} {reported_cores:?}");
    }
}

#[test]
fn one_set_of_thresholds_applies_and_a_node_may_replace_it() {
    let window = |duration, cores| json!({"duration": duration, "usage": {"p95": usage(cores, 0)}});
    let node = json!({"nodeUsage": usage(40, 0), "systemUsage": usage(10, 0), "aggregatedNodeUsages": [window("5m", 20), window("10m", 30)]});
    let pods = json!([{"namespace": "ml", "name": "p", "priority": "koord-prod", "podUsage": usage(5, 0)}]);
    let aggregated = |kind, duration| json!({"aggregated": {"usageThresholds": {"cpu": 90}, "usageAggregationType": kind, "usageAggregatedDuration": duration}});
    let prod = json!({"prodUsageThresholds": {"cpu": 50}});
    let own = |text: &str| json!({format!("{PREFIX}/usage-thresholds"): text});
    let own_aggregated = r#"{"aggregatedUsage": {"usageThresholds": {"cpu": 40}, "usageAggregationType": "p95", "usageAggregatedDuration": "5m"}}"#;
    for (args, annotations, tier, slots) in [
        (json!({}), json!({}), "prod", 2),
        (prod.clone(), json!({}), "prod", 5),
        (with(prod.clone(), &["prodUsageIncludeSys"], true.into()), json!({}), "prod", 4),
        (prod, json!({}), "batch", 2),
        (aggregated("p95", "5m"), json!({}), "prod", 8),
        (aggregated("p95", "0s"), json!({}), "prod", 7),
        (aggregated("p95", "30m"), json!({}), "prod", 9),
        (aggregated("p50", "0s"), json!({}), "prod", 5),
        (json!({}), own(r#"{"usageThresholds": {"cpu": 50}}"#), "prod", 1),
        (json!({}), own(r#"{"usageThresholds": {"memory": 50}}"#), "prod", 7),
        (json!({}), own(r#"{"usageThresholds": {"cpu": "50"}}"#), "prod", 2),
        (json!({}), own(own_aggregated), "prod", 2),
        (json!({}), json!({"node.koordinator.sh/raw-allocatable": r#"{"cpu": "50"}"#}), "prod", 0),
    ] {
        let mut bench = Bench::new(args.clone(), annotations.clone());
        bench.add(with(worker(), &["spec", "nodeName"], "n".into()), "resident");
        let found = bench.report(0, node.clone(), pods.clone()).judge(in_tier(worker(), tier)).0;
        assert_eq!(found, slots, "{args} {annotations} {tier}");
    }
}
