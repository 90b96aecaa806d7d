use lockstep_apis::{
    colocation::{BatchOffer, NodeMetric},
    meta::ObjectRef,
};

use super::*;
use crate::settings::ConfigMap;

const NOW: Timestamp = Timestamp::constant(1_800_000_000, 0);
const ENABLED: (&str, &str) = ("colocation-config", r#"{"enable": true}"#);
const BROKEN: (&str, &str) = ("colocation-config", r#"{"enable": "yes"}"#);

fn at(seconds: i64) -> Timestamp {
    Timestamp::constant(NOW.as_second() + seconds, 0)
}

/// One node of 100 cores, which with the defaults can offer 60.
#[derive(Default)]
struct Fixture {
    node: Option<ColocationNode>,
    metric: Option<NodeMetric>,
    slo: Option<StoredSlo>,
    settings: Settings,
    history: History,
}

impl Fixture {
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
        self.node = Some(node);
        self
    }

    fn report(mut self, time: i64, cpu: &str) -> Self {
        let usage = json!({"resources": {"cpu": cpu, "memory": "0"}});
        let metric = json!({"metadata": {"uid": "m"}, "status": {"updateTime": at(time), "nodeMetric": {"nodeUsage": usage}}});
        let metric = NodeMetric::from_json(&metric.to_string()).unwrap();
        self.metric = Some(metric);
        self
    }

    fn slo(mut self, spec: Value) -> Self {
        self.slo = Some(StoredSlo { uid: "s".into(), spec });
        self
    }

    fn plan(&self) -> Plan {
        let objects = NodeObjects {
            node: self.node.as_ref(),
            metric: self.metric.as_ref(),
            slo: self.slo.as_ref(),
            pods: Vec::new(),
            are_metrics_served: false,
            are_slos_served: false,
        };
        plan(&objects, &self.settings, &self.history, NOW)
    }
}

fn offer(cpu: i64) -> Vec<Write> {
    vec![Write::Offer(Some(Load { cpu, memory: 0 }))]
}

#[test]
fn a_small_change_waits_and_a_large_one_does_not() {
    for (offered, seconds_ago, writes, requeue_at) in [
        (None, 0, offer(60_000), 900),
        (Some(60_000), 1000, Vec::new(), 900),
        (Some(55_000), 299, Vec::new(), 1),
        (Some(55_000), 300, offer(60_000), 900),
        (Some(54_000), 0, offer(60_000), 900),
        (Some(67_000), 0, offer(60_000), 900),
        (Some(0), 0, offer(60_000), 900),
    ] {
        let mut fixture = Fixture::default().configure(&[ENABLED]).node(offered).report(0, "0");
        fixture.history.offered_at = Some(at(-seconds_ago));
        let plan = fixture.plan();
        assert_eq!((plan.writes, plan.requeue_at), (writes, Some(at(requeue_at))), "{offered:?}");
    }
}

#[test]
fn the_offer_is_withdrawn_without_a_report_that_can_be_trusted() {
    let offering = |config| Fixture::default().configure(config).node(Some(60_000));
    for (fixture, state, warning) in [
        (offering(&[]).report(0, "0"), OfferState::Disabled, ""),
        (offering(&[ENABLED]), OfferState::NoReport, "has no report"),
        (offering(&[ENABLED]).report(-900, "0"), OfferState::StaleReport, "has not reported for 15m0s"),
        (offering(&[BROKEN]).report(-900, "0"), OfferState::StaleReport, "has not reported"),
        (offering(&[ENABLED]).report(301, "0"), OfferState::InvalidReport, "status.updateTime"),
        (
            offering(&[ENABLED]).report(0, "-50"),
            OfferState::InvalidReport,
            "status.nodeMetric.nodeUsage.resources.cpu",
        ),
    ] {
        let plan = fixture.plan();
        assert_eq!((plan.state, plan.writes), (Some(state), vec![Write::Offer(None)]));
        assert_eq!(
            plan.warnings.iter().filter(|own| own.text.contains(warning)).count(),
            warning.len().min(1)
        );
    }
}

#[test]
fn a_malformed_key_keeps_its_last_good_version_or_else_changes_nothing() {
    let node = |fixture: Fixture| fixture.node(Some(1000)).report(0, "0");
    assert_eq!(
        node(Fixture::default().configure(&[ENABLED]).configure(&[BROKEN])).plan().writes,
        offer(60_000)
    );

    let stored = json!({"resourceUsedThresholdWithBE": {"enable": true}});
    let fixture =
        node(Fixture::default().configure(&[BROKEN, ("resource-threshold-config", "{")])).slo(stored);
    assert_eq!((fixture.plan().state, fixture.plan().writes), (Some(OfferState::Frozen), Vec::new()));
    assert_eq!(fixture.settings.invalid.values().collect::<Vec<_>>(), ["enable", "top level"]);
    assert_eq!(fixture.node(Some(100_001)).plan().writes, [Write::Offer(None)]);
}

#[test]
fn a_patch_removes_what_is_no_longer_configured_and_spares_the_fields_of_others() {
    let threshold = json!({"enable": true, "cpuSuppressPolicy": "cpuset", "cpuSuppressThresholdPercent": 65, "memoryEvictThresholdPercent": 70, "cpuSuppressMinPercent": 5});
    let stored =
        json!({"resourceUsedThresholdWithBE": threshold, "systemStrategy": {"a": 1}, "extensions": {"b": 2}});
    let mut fixture = Fixture::default().configure(&[]).node(None).slo(stored);
    let patches = [
        json!({"resourceUsedThresholdWithBE": {"enable": false, "cpuSuppressMinPercent": null}}),
        json!({"systemStrategy": null}),
    ];
    assert_eq!(fixture.plan().writes, patches.map(|patch| Write::Patch(Crd::Slo, patch)));
    let stored = fixture.slo.clone().unwrap().spec;
    for write in fixture.plan().writes {
        fixture.history.record(write, &stored, NOW);
    }
    assert_eq!(fixture.plan().writes, []);
}

#[test]
fn a_node_that_is_gone_loses_its_objects() {
    let writes = Fixture::default().configure(&[]).report(0, "0").slo(json!({})).plan().writes;
    assert_eq!(writes, [Write::Delete(Crd::Metric, "m".into()), Write::Delete(Crd::Slo, "s".into())]);
}
