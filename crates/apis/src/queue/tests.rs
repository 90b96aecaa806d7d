use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::{
    config::ElasticQuotaArgs,
    explain::{QueueAmounts, QueueState},
};

const GPU: &str = "nvidia.com/gpu";

fn read(dialect: Dialect, id: &str, mut object: Value) -> Object {
    let (namespace, name) = id.split_once('/').unwrap_or(("", id));
    for (field, value) in [("namespace", namespace), ("name", name), ("uid", id)] {
        object["metadata"][field] = value.into();
    }
    let read = match dialect {
        Dialect::Koordinator => Object::koordinator,
        Dialect::SchedulerPlugins => Object::scheduler_plugins,
        Dialect::Volcano => Object::volcano,
    };
    read(&object.to_string()).unwrap().1
}

fn volcano(name: &str, spec: Value) -> Arc<Queue> {
    read(Dialect::Volcano, name, json!({"spec": spec})).queue
}

/// `settings` has labels and annotations, without their prefix.
fn quota(id: &str, settings: &[(&str, &str)], spec: Value) -> Arc<Queue> {
    let map: Value = settings.iter().map(|(name, value)| (koordinator::key(name), *value)).collect();
    read(Dialect::Koordinator, id, json!({"metadata": {"labels": map, "annotations": map}, "spec": spec}))
        .queue
}

fn amounts(list: &[(&str, i64)]) -> Amounts {
    list.iter().map(|(name, amount)| ((*name).into(), *amount)).collect()
}

fn tree(queues: impl IntoIterator<Item = Arc<Queue>>) -> Tree {
    Tree::new(queues, &ElasticQuotaArgs::default())
}

fn obstacle(tree: &Tree, name: &str) -> Option<Arc<str>> {
    tree.look_up(&Applicant { of_pod: Some(name), ..Applicant::default() }).obstacle
}

#[test]
fn koordinators_weight_is_its_max_unless_the_annotation_has_one() {
    let spec = json!({"min": {"cpu": "1500m"}, "max": {"cpu": 4}});
    for (weight, expected, warnings) in
        [(r#"{"cpu": 1}"#, 1000, 0), (r#"{"cpu": 0}"#, 4000, 0), ("heavy", 4000, 1)]
    {
        let queue =
            quota("ns/a", &[("shared-weight", weight), ("allow-lent-resource", "false")], spec.clone());
        assert_eq!((&queue.weights, queue.warnings.len()), (&amounts(&[("cpu", expected)]), warnings));
        assert_eq!(queue.kept, amounts(&[("cpu", 1500)]));
    }
}

#[test]
fn only_koordinators_own_quotas_may_overflow_to_mean_no_limit() {
    let spec = json!({"max": {"cpu": (i64::MAX / 5).to_string()}});
    let own = quota("ns/koordinator-default-quota", &[], spec.clone());
    assert_eq!((&own.fault, &own.max), (&None, &Amounts::new()));
    assert!(quota("ns/a", &[], spec).fault.as_ref().unwrap().ends_with("is too large to count"));
}

#[test]
fn volcanos_guarantee_raises_the_minimum_and_the_capability_cuts_it() {
    let spec = json!({
        "deserved": {"cpu": 1, GPU: 9},
        "guarantee": {"resource": {"cpu": 2, GPU: 6}},
        "capability": {"cpu": 0, GPU: 4},
    });
    let queue = volcano("a", spec);
    assert_eq!(queue.max, amounts(&[(GPU, 4)]));
    assert_eq!((&queue.min, &queue.kept), (&amounts(&[("cpu", 2000), (GPU, 4)]), &queue.min));
    assert_eq!((queue.weight, &queue.closed_as, queue.warnings.len()), (1, &None, 1));
}

#[test]
fn a_field_of_the_wrong_type_is_a_fault_that_names_it() {
    for (spec, field) in [
        (json!({"weight": -1}), "spec.weight"),
        (json!({"priority": "high"}), "spec.priority"),
        (json!({"deserved": ["cpu"]}), "spec.deserved"),
        (json!({"capability": {"cpu": "lots"}}), "spec.capability[\"cpu\"]"),
        (json!({"guarantee": {"resource": {"a\nb": 1}}}), "spec.guarantee.resource"),
        (json!({"affinity": {"nodeGroupAffinity": 3}}), "spec.affinity"),
    ] {
        let fault = volcano("a", spec).fault.clone().unwrap();
        assert!(fault.starts_with(field) && !fault.contains('\n'), "{fault}");
    }
}

#[test]
fn past_each_limit_only_the_queues_beyond_it_are_refused() {
    let link = |level: usize| {
        let parent = if level == 1 { ROOT.to_owned() } else { format!("q{}", level - 1) };
        volcano(&format!("q{level}"), json!({"parent": parent}))
    };
    let deep = tree((1..=MAX_DEPTH + 1).map(link));
    assert_eq!(obstacle(&deep, &format!("q{MAX_DEPTH}")), None);
    assert!(obstacle(&deep, &format!("q{}", MAX_DEPTH + 1)).unwrap().ends_with("8 levels below the root"));

    let wide = tree((0..=MAX_QUEUES).map(|index| volcano(&format!("q{index:04}"), json!({}))));
    assert_eq!((obstacle(&wide, "q4999"), wide.warnings().len()), (None, 1));
    assert!(obstacle(&wide, "q5000").unwrap().ends_with("past the limit of 5000 queues"));

    let naming = |index| volcano(&format!("q{index:02}"), json!({"deserved": {format!("a.io/r{index}"): 1}}));
    let varied = tree((0..=MAX_RESOURCES).map(naming));
    assert_eq!(obstacle(&varied, "q31"), None);
    assert!(obstacle(&varied, "q32").unwrap().ends_with("more than 32 resources"));
}

#[test]
fn the_first_rule_that_applies_gives_a_pod_its_queue() {
    let mut queues = vec![
        quota("ns/labelled", &[], json!({})),
        volcano("of-group", json!({})),
        volcano("of-pod", json!({})),
        volcano("of-namespace", json!({})),
        quota("ml/ml", &[], json!({})),
        quota("ns/listing", &[("namespaces", r#"["ml"]"#)], json!({})),
        read(Dialect::SchedulerPlugins, "ml/any", json!({})).queue,
        volcano(DEFAULT, json!({})),
    ];
    for _ in 0..queues.len() {
        let named = |name| queues.iter().any(|queue| &*queue.name == name).then_some(name);
        let pod = Applicant {
            namespace: "ml",
            label: named("labelled"),
            of_pod_group: named("of-group").or(Some(DEFAULT)),
            of_pod: named("of-pod"),
            of_namespace: named("of-namespace"),
        };
        let tree = tree(queues.iter().rev().cloned());
        assert_eq!(tree.branches()[tree.look_up(&pod).queue.unwrap()].queue, queues.remove(0));
    }
}

#[test]
fn a_dialect_without_objects_is_skipped_but_for_koordinators_label() {
    assert_eq!(obstacle(&tree([]), "team"), None);
    let labelled = Applicant { label: Some("team"), ..Applicant::default() };
    assert!(tree([]).look_up(&labelled).obstacle.unwrap().ends_with("which does not exist"));
}

#[test]
fn a_limit_to_namespaces_holds_for_the_queues_below() {
    let metadata = json!({"annotations": {ALLOWED_NAMESPACES: "web, db,"}});
    let parent = read(Dialect::Volcano, "org", json!({"metadata": metadata})).queue;
    let tree = tree([parent, volcano("a", json!({"parent": "org"}))]);
    let is_allowed = |namespace| {
        tree.look_up(&Applicant { namespace, of_pod: Some("a"), ..Applicant::default() }).obstacle.is_none()
    };
    assert_eq!(["web", "db", "ml"].map(is_allowed), [true, true, false]);
}

#[test]
fn siblings_of_two_dialects_are_warned_of() {
    let tree = tree([quota("ns/a", &[], json!({})), volcano("b", json!({})), volcano(DEFAULT, json!({}))]);
    let warnings: Vec<_> =
        tree.warnings().iter().map(|(_, object, own)| (&*object.name, own.reason)).collect();
    assert_eq!(warnings, [("b", "MixedQueueDialects")]);
}

#[test]
fn a_status_is_patched_only_where_it_differs_and_loses_what_is_not_in_use() {
    let object = read(Dialect::Volcano, "a", json!({"status": {"allocated": {"cpu": "2000m"}}}));
    let patch = |resource: &str, used| {
        let resources = [(resource.to_owned(), QueueAmounts { used, ..QueueAmounts::default() })].into();
        object.status.patch(&object.queue, &QueueState { resources, ..QueueState::default() })
    };
    assert_eq!(patch("cpu", 2000), None);
    assert_eq!(patch(GPU, 1).unwrap().body["status"], json!({"allocated": {"cpu": null, GPU: "1"}}));
}

#[test]
fn naming_a_parent_takes_no_pod_out_of_its_namespaces_queue() {
    let tree = tree([
        quota("ml/ml", &[], json!({})),
        volcano(ROOT, json!({})),
        volcano("org", json!({})),
        volcano("a", json!({"parent": "org"})),
    ]);
    for (namespace, named, counted) in [("ml", "org", "ml"), ("ml", ROOT, "ml"), ("web", "org", "org")] {
        let found = tree.look_up(&Applicant { namespace, of_pod: Some(named), ..Applicant::default() });
        assert_eq!(&*tree.branches()[found.queue.unwrap()].queue.name, counted);
        assert!(found.obstacle.unwrap().contains("is a parent"));
    }
}
