use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::*;
use crate::{
    koordlet::{NodeSlo, Qos},
    meta::Key,
    pod::Pod,
};

fn pod(labels: Value, priority: i32, resources: Value) -> Pod {
    let spec = json!({"priority": priority, "containers": [{"name": "main", "resources": resources}, {"name": "log"}]});
    Pod::from_json(&json!({"metadata": {"labels": labels}, "spec": spec}).to_string()).unwrap()
}

fn node(metadata: Value) -> ColocationNode {
    let status =
        json!({"capacity": {"cpu": "10", "memory": "100"}, "allocatable": {"cpu": "9", "memory": "90"}});
    ColocationNode::from_json(&json!({"metadata": metadata, "status": status}).to_string()).unwrap()
}

fn metric(status: Value) -> NodeMetric {
    NodeMetric::from_json(&json!({"status": status}).to_string()).unwrap()
}

#[test]
fn a_tier_goes_by_label_then_priority_then_class() {
    let (some, none) = (json!({"requests": {"cpu": "1"}}), json!({}));
    let class = |name| json!({"koordinator.sh/qosClass": name});
    for (labels, priority, resources, tier) in [
        (json!({"koordinator.sh/priority-class": "koord-free"}), 9000, &some, Tier::Free),
        (class("BE"), 9999, &none, Tier::Prod),
        (json!({}), 7000, &some, Tier::Mid),
        (json!({}), 5999, &some, Tier::Batch),
        (json!({}), 3000, &some, Tier::Free),
        (class("BE"), 6000, &some, Tier::Batch),
        (class("LS"), 0, &none, Tier::Prod),
        (json!({}), 0, &some, Tier::Prod),
        (json!({}), 0, &none, Tier::Batch),
    ] {
        assert_eq!(
            pod(labels.clone(), priority, resources.clone()).usage_estimate.tier,
            tier,
            "{labels} {priority}"
        );
    }
}

#[test]
fn only_batch_resources_are_copied_for_the_binding() {
    let resources = json!({"requests": {BATCH_CPU: "500", "cpu": "1"}, "limits": {BATCH_MEMORY: "1Gi"}});
    let copy: Value = serde_json::from_str(&pod(json!({}), 0, resources).batch_annotation.unwrap()).unwrap();
    let expected = json!({"requests": {BATCH_CPU: "500"}, "limits": {BATCH_MEMORY: "1Gi"}});
    assert_eq!(copy, json!({"containers": {"main": expected}}));
    assert_eq!(pod(json!({}), 0, json!({"limits": {"cpu": "1"}})).batch_annotation, None);
}

#[test]
fn a_report_reads_back_as_it_was_written() {
    let load = |cpu| Load { cpu, memory: 1 << 30 };
    let key = |namespace: &str| Key { namespace: namespace.into(), name: "a".into() };
    let aggregate = |minutes: u64, statistic| Aggregate {
        duration: Duration::from_secs(60 * minutes),
        statistic,
        usage: load(minutes as i64).into(),
    };
    let report = Report {
        node: load(1500).into(),
        system: load(0).into(),
        node_aggregates: vec![
            aggregate(5, Statistic::Average),
            aggregate(5, Statistic::P95),
            aggregate(10, Statistic::P95),
        ],
        system_aggregates: Vec::new(),
        pods: vec![Consumer::new(key("ml"), Some(Tier::Batch), Qos::Be, load(7))],
        applications: vec![Consumer::new(key(""), None, Qos::None, load(8))],
    };
    let read = metric(report.to_status(Timestamp::UNIX_EPOCH));
    assert_eq!((read.updated, read.report.as_ref()), (Some(Timestamp::UNIX_EPOCH), Some(&report)));
    let p95 = |minutes: u64| {
        report.aggregate(Aggregation::new(Statistic::P95, Some(Duration::from_secs(60 * minutes))))
    };
    assert_eq!([0, 5, 30].map(|minutes| p95(minutes).map(|usage| usage.load.cpu)), [Some(10), Some(5), None]);
}

#[test]
fn an_illegal_figure_is_named_and_voids_the_report() {
    let node = json!({"nodeUsage": {"resources": {"cpu": 2, "memory": "1Gi"}}});
    let pods = |cpu| json!([{"name": "a", "podUsage": {"resources": {"cpu": cpu}}}]);
    let status =
        |cpu| json!({"updateTime": "2026-01-01T00:00:00Z", "nodeMetric": node, "podsMetric": pods(cpu)});
    assert_eq!(metric(status("500m")).report.unwrap().system.load, Load { cpu: 1500, memory: 1 << 30 });
    let read = metric(status("-5"));
    assert_eq!(
        read.fault.unwrap(),
        r#"status.podsMetric[0].podUsage.resources.cpu is "-5", but must not be negative"#
    );
    assert_eq!((read.updated, read.report), (None, None));
    assert_eq!(metric(json!({"nodeMetric": {"nodeUsage": {}}})).report, None);
}

#[test]
fn the_larger_reservation_counts_and_named_cpus_replace_an_amount() {
    for (reservation, cpu, memory) in [
        ("", 1000, 10),
        (r#"{"resources": {"cpu": "500m", "memory": 20}}"#, 1000, 20),
        (r#"{"resources": {"cpu": "8"}, "reservedCPUs": "0-2"}"#, 3000, 10),
        (r#"{"resources": {"cpu": "lots"}}"#, 1000, 10),
    ] {
        let node = node(json!({"annotations": {"node.koordinator.sh/reservation": reservation}}));
        assert_eq!(node.reserved, Load { cpu, memory }, "{reservation}");
        assert_eq!(node.faults.len(), usize::from(reservation.contains("lots")));
    }
}

#[test]
fn a_node_gets_the_first_matching_entry_then_its_annotation_then_its_labels() {
    let entry = |pool, percent| json!({"name": "a", "nodeSelector": {"matchLabels": {"pool": pool}}, "cpuReclaimThresholdPercent": percent});
    let config =
        json!({"Enable": true, "degradeTimeMinutes": 2, "nodeConfigs": [entry("a", 10), entry("a", 20)]});
    let (config, warnings) = Section::Colocation.parse(&config.to_string()).unwrap();
    assert_eq!(warnings, [""; 0]);
    let own = json!({"node.koordinator.sh/colocation-strategy": r#"{"cpuReclaimThresholdPercent": 30}"#});
    let ratio = |text| json!({"pool": "a", "node.koordinator.sh/cpu-reclaim-ratio": text});
    for (metadata, percent, faults) in [
        (json!({}), 60, 0),
        (json!({"labels": {"pool": "a"}}), 10, 0),
        (json!({"labels": {"pool": "a"}, "annotations": own}), 30, 0),
        (json!({"labels": ratio("0.29"), "annotations": own}), 29, 0),
        (json!({"labels": ratio("NaN")}), 10, 1),
        (json!({"labels": ratio("70")}), 10, 1),
    ] {
        let (strategy, found) = Strategy::for_node(&config, &node(metadata));
        assert_eq!((strategy.cpu.percent, found.len()), (percent, faults));
        assert_eq!(
            (strategy.enable, strategy.memory.percent, strategy.degrade_after.as_secs()),
            (true, 65, 120)
        );
    }
}

#[test]
fn a_malformed_section_names_its_field() {
    use Section::*;
    for (section, text, start) in [
        (Colocation, r#"{"enable": true,}"#, "top level: invalid JSON: trailing comma at line 1"),
        (Colocation, "[]", "top level: expected an object"),
        (Colocation, r#"{"enable": "true"}"#, "enable: expected true or false"),
        (
            Colocation,
            r#"{"cpuCalculatePolicy": "request"}"#,
            "cpuCalculatePolicy: expected one of usage, max",
        ),
        (Colocation, r#"{"resourceDiffThreshold": 0}"#, "resourceDiffThreshold: expected a number above 0"),
        (
            Colocation,
            r#"{"metricAggregatePolicy": {"durations": [5]}}"#,
            "metricAggregatePolicy.durations[0]:",
        ),
        (Colocation, r#"{"nodeConfigs": [{"degradeTimeMinutes": 0}]}"#, "nodeConfigs[0].degradeTimeMinutes:"),
        (
            Colocation,
            r#"{"nodeConfigs": [{"nodeSelector": {"pool": "a"}}]}"#,
            "nodeConfigs[0].nodeSelector.pool: unknown field; allowed fields: matchLabels, matchExpressions",
        ),
        (
            Threshold,
            r#"{"clusterStrategy": {"cpuSuppressPolicy": "quota"}}"#,
            "clusterStrategy.cpuSuppressPolicy:",
        ),
        (
            Threshold,
            r#"{"nodeStrategies": [{"memoryEvictLowerPercent": 101}]}"#,
            "nodeStrategies[0].memoryEvictLower",
        ),
        (CpuBurst, r#"{"clusterStrategy": {"cpuBurstPercent": "lots"}}"#, "clusterStrategy.cpuBurstPercent:"),
        (System, r#"{"clusterStrategy": {"schedFeatures": {"a": 1}}}"#, "clusterStrategy.schedFeatures.a:"),
        (
            Qos,
            r#"{"clusterStrategy": {"beClass": {"memoryQOS": {"wmarkRatio": 500}}}}"#,
            "clusterStrategy.beClass.memoryQOS.wmarkRatio:",
        ),
        (
            Qos,
            r#"{"clusterStrategy": {"lsClass": {"cpuQOS": 1}}}"#,
            "clusterStrategy.lsClass.cpuQOS: expected an object",
        ),
        (
            HostApplications,
            r#"{"applications": [{"name": "..", "qos": "LS"}]}"#,
            "applications[0]: host application",
        ),
    ] {
        let error = section.parse(text).unwrap_err().to_string();
        assert!(error.starts_with(start), "{text}: {error}");
    }
}

#[test]
fn fields_without_effect_are_named_and_the_rest_applies() {
    let text = "\u{feff}{\"enable\": true, \"clusterStrategy\": {\"enable\": true, \"cpuSupressPolicy\": 1},\r\n\"nodeStrategies\": [{}]}";
    let (config, warnings) = Section::Threshold.parse(text).unwrap();
    let fields: Vec<_> = warnings.iter().filter_map(|warning| warning.split(' ').next()).collect();
    assert_eq!(fields, ["enable", "clusterStrategy.cpuSupressPolicy", "nodeStrategies[0]"]);
    let expected = json!({"enable": true, "cpuSuppressPolicy": "cpuset", "cpuSuppressThresholdPercent": 65, "memoryEvictThresholdPercent": 70});
    assert_eq!(config.for_node(&Default::default()), expected);
}

#[test]
fn an_illegal_limit_switches_only_its_own_mechanism_off() {
    for (fields, cpu, memory, faults) in [
        (json!({}), Some(65), Some((70, 68)), 0),
        (
            json!({"memoryEvictThresholdPercent": 80, "memoryEvictLowerPercent": 50}),
            Some(65),
            Some((80, 50)),
            0,
        ),
        (json!({"memoryEvictLowerPercent": 70}), Some(65), None, 1),
        (json!({"memoryEvictThresholdPercent": -1}), Some(65), None, 1),
        (json!({"cpuSuppressThresholdPercent": 300}), None, Some((70, 68)), 1),
    ] {
        let mut threshold = fields.clone();
        threshold["enable"] = true.into();
        let slo =
            NodeSlo::from_json(&json!({"spec": {"resourceUsedThresholdWithBE": threshold}}).to_string())
                .unwrap();
        let limits = slo.limits.unwrap();
        assert_eq!(
            (limits.cpu_threshold, limits.memory_bounds, slo.faults.len()),
            (cpu, memory, faults),
            "{fields}"
        );
    }
}

#[test]
fn a_misspelt_field_of_a_pass_through_strategy_gets_a_warning() {
    let text = r#"{"nodeStrategies": [{"name": "a", "nodeSelector": {}, "beClas": {}, "lsClass": {"cpuQOS": {"enabled": true}}}]}"#;
    let (_, warnings) = Section::Qos.parse(text).unwrap();
    let paths = ["nodeStrategies[0].beClas", "nodeStrategies[0].lsClass.cpuQOS.enabled"];
    assert!(
        warnings.len() == 2 && warnings.iter().zip(paths).all(|(it, path)| it.contains(path)),
        "{warnings:?}"
    );
}

#[test]
fn a_pass_through_strategy_reaches_the_node_in_upstreams_spelling() {
    let given =
        json!({"LSClass": {"cpuqos": {"groupIdentity": -1}, "networkQOS": {"egressLimit": "1G"}}, "typo": 1});
    let (config, _) = Section::Qos.parse(&json!({"clusterStrategy": given}).to_string()).unwrap();
    let expected = json!({"lsClass": {"cpuQOS": {"groupIdentity": -1}, "networkQOS": {"egressLimit": "1G"}}});
    assert_eq!(config.for_node(&Default::default()), expected);
    assert_eq!(Section::Qos.parse("").unwrap().0.for_node(&Default::default()), Value::Null);
}
