use std::time::Duration;

use k8s_openapi::api::scheduling::v1beta1 as native;
use serde_json::{Value, json};

use super::*;
use crate::gang::GangPriority;

fn read(dialect: Dialect, spec: Value) -> PodGroup {
    PodGroup::from_json(dialect, &json!({"metadata": {"name": "g"}, "spec": spec}).to_string()).unwrap()
}

#[test]
fn reads_the_two_coscheduling_dialects_alike() {
    for dialect in [Dialect::Koordinator, Dialect::SchedulerPlugins] {
        let resources = json!({"cpu": "1500m", "nvidia.com/gpu": 8});
        let spec =
            read(dialect, json!({"minMember": 3, "scheduleTimeoutSeconds": 10, "minResources": resources}));
        let spec = spec.spec.unwrap();
        assert_eq!((spec.min_members, spec.waiting_time), (3, Some(Duration::from_secs(10))));
        assert_eq!(spec.min_resources.iter().collect::<Vec<_>>(), [("cpu", 1500), ("nvidia.com/gpu", 8)]);
    }
}

#[test]
fn absent_and_zero_fields_mean_the_defaults() {
    for spec in [json!(null), json!({}), json!({"minMember": 0, "scheduleTimeoutSeconds": 0})] {
        let group = read(Dialect::Koordinator, spec);
        assert_eq!((group.spec, group.warnings), (Ok(GangSpec::default()), vec![]));
    }
}

#[test]
fn a_bad_spec_names_its_field() {
    for (spec, named) in [
        (json!({"minMember": -1}), "spec.minMember is -1"),
        (json!({"minMember": "3"}), r#"spec.minMember is "3""#),
        (json!({"minMember": 1u64 << 40}), "spec.minMember"),
        (json!({"minResources": {"cpu": "1e1.5"}}), r#"spec.minResources["cpu"] is "1e1.5""#),
        (json!({"minResources": {"cpu": -1}}), "must not be negative"),
        (json!({"minResources": []}), "spec.minResources is []"),
        (json!({"minTaskMember": {"worker": -2}}), r#"spec.minTaskMember["worker"]"#),
        (json!({"networkTopology": {"mode": "firm"}}), "spec.networkTopology.mode"),
        (json!("text"), "spec is unreadable"),
    ] {
        let error = read(Dialect::Volcano, spec).spec.unwrap_err().to_string();
        assert!(error.contains(named), "{error:?} should contain {named}");
    }
}

#[test]
fn volcano_roles_priority_and_quota_style_resources() {
    let group = read(
        Dialect::Volcano,
        json!({
            "minMember": 5, "minTaskMember": {"ps": 2, "worker": 2}, "priorityClassName": "high", "queue": "default",
            "minResources": {"cpu": "2", "requests.cpu": "2", "limits.cpu": "9", "count/pods": "5", "requests.storage": "1Gi"},
        }),
    );
    assert_eq!(group.warnings, []);
    let spec = group.spec.unwrap();
    assert_eq!(spec.role_minimums, [("ps".into(), 2), ("worker".into(), 2)].into());
    assert_eq!(spec.priority, Some(GangPriority::Class("high".into())));
    assert_eq!(spec.min_resources.iter().collect::<Vec<_>>(), [("cpu", 2000)]);
}

#[test]
fn volcano_settings_that_we_do_not_enforce_are_reported() {
    for (field, value) in [
        ("subGroupPolicy", json!([{"name": "a", "subGroupSize": 1, "networkTopology": {"mode": "soft"}}])),
        ("minTaskMember", json!({"worker": 3})),
    ] {
        let group = read(Dialect::Volcano, json!({"minMember": 2, field: value}));
        assert!(group.spec.unwrap().role_minimums.is_empty());
        assert!(
            matches!(&group.warnings[..], [only] if only.message.contains(field)),
            "{:?}",
            group.warnings
        );
    }
}

#[test]
fn a_sub_group_policy_that_rules_placements_out_holds_the_gang() {
    for policy in [
        json!({"subGroupSize": 2}),
        json!({"minSubGroups": 1}),
        json!({"networkTopology": {"highestTierAllowed": 1}}),
    ] {
        let group = read(Dialect::Volcano, json!({"minMember": 2, "subGroupPolicy": [policy]}));
        assert!(group.spec.unwrap_err().to_string().contains("spec.subGroupPolicy"), "{policy}");
    }
}

#[test]
fn reads_kubernetes_own_types() {
    let read = |spec: &native::PodGroupSpec| read(Dialect::Native, serde_json::to_value(spec).unwrap()).spec;
    let mut spec = native::PodGroupSpec { priority: Some(7), ..Default::default() };
    assert!(read(&spec).unwrap_err().to_string().contains("must be gang or basic"));

    spec.scheduling_policy.basic = Some(native::BasicSchedulingPolicy(json!({})));
    assert_eq!(read(&spec).unwrap().min_members, 0);

    spec.scheduling_policy.basic = None;
    spec.scheduling_policy.gang = Some(native::GangSchedulingPolicy { min_count: 4 });
    assert_eq!(
        read(&spec).map(|gang| (gang.min_members, gang.priority)),
        Ok((4, Some(GangPriority::Value(7))))
    );

    let topology = Some(vec![native::TopologyConstraint { key: "rack".into() }]);
    spec.scheduling_constraints = Some(native::PodGroupSchedulingConstraints { topology });
    assert_eq!(read(&spec).unwrap().gather[0].layer, crate::gang::GatherLayer::Label("rack".into()));
}
