use lockstep_apis::{
    colocation::{BatchOffer, NodeMetric},
    meta::ObjectRef,
};

use super::*;
use crate::{
    cluster::{Entry, StoredSlo, Update},
    settings::ConfigMap,
};

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const ENABLED: (&str, &str) = ("colocation-config", r#"{"enable": true}"#);
const BROKEN: (&str, &str) = ("colocation-config", r#"{"enable": "yes"}"#);

fn at(seconds: i64) -> Timestamp {
    Timestamp::constant(NOW.as_second() + seconds, 0)
}

/// One node of 100 cores, which with the defaults can offer 60.
#[derive(Default)]
struct Bench {
    cluster: Cluster,
    settings: Settings,
    past: Past,
}

impl Bench {
    fn configure(mut self, data: &[(&str, &str)]) -> Self {
        let data = data.iter().map(|(key, text)| ((*key).to_owned(), (*text).to_owned())).collect();
        let object = ObjectRef { namespace: "".into(), name: "".into(), uid: "".into() };
        self.settings.read(Some(&ConfigMap { object, data }));
        self
    }

    fn node(mut self, offered_cpu: Option<i64>) -> Self {
        let mut node = BatchOffer::patch(offered_cpu.map(|cpu| Load { cpu, memory: 0 }));
        for list in ["capacity", "allocatable"] {
            node["status"][list].as_object_mut().unwrap().retain(|_, amount| !amount.is_null());
            node["status"][list]["cpu"] = "100".into();
        }
        node["metadata"] = json!({"name": "n"});
        let node = ColocationNode::from_json(&node.to_string()).unwrap();
        self.cluster.apply(Update::Node(Entry::Set("n".into(), Some(node.into()))));
        self
    }

    fn report(mut self, time: i64, cpu: &str) -> Self {
        let usage = json!({"resources": {"cpu": cpu, "memory": "0"}});
        let metric = json!({"metadata": {"uid": "m"}, "status": {"updateTime": at(time), "nodeMetric": {"nodeUsage": usage}}});
        let metric = NodeMetric::from_json(&metric.to_string()).unwrap();
        self.cluster.apply(Update::Metric(Entry::Set("n".into(), Some(metric.into()))));
        self
    }

    fn slo(mut self, spec: Value) -> Self {
        self.cluster.apply(Update::Slo(Entry::Set("n".into(), Some(StoredSlo { uid: "s".into(), spec }))));
        self
    }

    fn plan(&self) -> Plan {
        plan("n", &self.cluster, &self.settings, &self.past, NOW)
    }
}

fn offer(cpu: i64) -> Vec<Write> {
    vec![Write::Offer(Some(Load { cpu, memory: 0 }))]
}

#[test]
fn a_small_change_waits_and_a_large_one_does_not() {
    for (offered, seconds_ago, writes, review_at) in [
        (None, 0, offer(60_000), 900),
        (Some(60_000), 1000, Vec::new(), 900),
        (Some(55_000), 299, Vec::new(), 1),
        (Some(55_000), 300, offer(60_000), 900),
        (Some(54_000), 0, offer(60_000), 900),
        (Some(67_000), 0, offer(60_000), 900),
        (Some(0), 0, offer(60_000), 900),
    ] {
        let mut bench = Bench::default().configure(&[ENABLED]).node(offered).report(0, "0");
        bench.past.offered_at = Some(at(-seconds_ago));
        let plan = bench.plan();
        assert_eq!((plan.writes, plan.review_at), (writes, Some(at(review_at))), "{offered:?}");
    }
}

#[test]
fn the_offer_is_withdrawn_without_a_report_that_can_be_trusted() {
    let offering = |config| Bench::default().configure(config).node(Some(60_000));
    for (bench, standing, complaint) in [
        (offering(&[]).report(0, "0"), Standing::Disabled, ""),
        (offering(&[ENABLED]), Standing::NoReport, "has no report"),
        (offering(&[ENABLED]).report(-900, "0"), Standing::StaleReport, "has not reported for 15m0s"),
        (offering(&[BROKEN]).report(-900, "0"), Standing::StaleReport, "has not reported"),
        (offering(&[ENABLED]).report(301, "0"), Standing::InvalidReport, "status.updateTime"),
        (
            offering(&[ENABLED]).report(0, "-50"),
            Standing::InvalidReport,
            "status.nodeMetric.nodeUsage.resources.cpu",
        ),
    ] {
        let plan = bench.plan();
        assert_eq!((plan.standing, plan.writes), (Some(standing), vec![Write::Offer(None)]));
        assert_eq!(
            plan.complaints.iter().filter(|own| own.text.contains(complaint)).count(),
            complaint.len().min(1)
        );
    }
}

#[test]
fn a_malformed_key_keeps_its_last_good_version_or_else_changes_nothing() {
    let node = |bench: Bench| bench.node(Some(1000)).report(0, "0");
    assert_eq!(
        node(Bench::default().configure(&[ENABLED]).configure(&[BROKEN])).plan().writes,
        offer(60_000)
    );

    let stored = json!({"resourceUsedThresholdWithBE": {"enable": true}});
    let bench = node(Bench::default().configure(&[BROKEN, ("resource-threshold-config", "{")])).slo(stored);
    assert_eq!((bench.plan().standing, bench.plan().writes), (Some(Standing::Frozen), Vec::new()));
    assert_eq!(bench.settings.invalid.values().collect::<Vec<_>>(), ["enable", "top level"]);
    assert_eq!(bench.node(Some(100_001)).plan().writes, [Write::Offer(None)]);
}

#[test]
fn a_patch_removes_what_is_no_longer_configured_and_spares_the_fields_of_others() {
    let threshold = json!({"enable": true, "cpuSuppressPolicy": "cpuset", "cpuSuppressThresholdPercent": 65, "memoryEvictThresholdPercent": 70, "cpuSuppressMinPercent": 5});
    let stored =
        json!({"resourceUsedThresholdWithBE": threshold, "systemStrategy": {"a": 1}, "extensions": {"b": 2}});
    let mut bench = Bench::default().configure(&[]).node(None).slo(stored);
    let patches = [
        json!({"resourceUsedThresholdWithBE": {"enable": false, "cpuSuppressMinPercent": null}}),
        json!({"systemStrategy": null}),
    ];
    assert_eq!(bench.plan().writes, patches.clone().map(|patch| Write::Patch(Companion::Slo, patch)));
    bench.past.futile_patches = patches.into();
    assert_eq!(bench.plan().writes, []);
}

#[test]
fn a_node_that_is_gone_loses_its_objects() {
    let writes = Bench::default().configure(&[]).report(0, "0").slo(json!({})).plan().writes;
    assert_eq!(
        writes,
        [Write::Delete(Companion::Metric, "m".into()), Write::Delete(Companion::Slo, "s".into())]
    );
}
