//! What protects a running pod, and that none of it stops a system class.

use super::*;
use crate::sim::objects::PREEMPTABLE;

fn critical() -> PodDef {
    pod("critical", 1).priority(SYSTEM)
}

#[test]
fn by_default_a_gang_loses_only_what_is_above_its_minimum() {
    let mut sim = Sim::new().nodes(3, 1);
    occupy(&mut sim, "low", 3, |pod| pod.in_gang("low", 2));
    sim.create([pod("first", 1).priority(10)]);
    sim.settle();
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("first"), sim.bound("low")), (1, 2));

    let second = pod("second", 1).priority(10);
    assert!(!sim.fit(std::slice::from_ref(&second)).unwrap().starts);
    sim.create([second]);
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "");
    assert!(sim.reason("second").ends_with("keep their minimum, since enablePreemption is off"));
    assert_eq!(sim.why("second").text, sim.reason("second"));

    sim.edit("low", |pod| *pod = pod.clone().in_gang("low", 1));
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "low-1");
}

#[test]
fn by_default_a_role_and_a_linked_gang_keep_their_minimums_too() {
    let mut sim = Sim::new().nodes(3, 1);
    let spec = json!({"minMember": 2, "minTaskMember": {"master": 1, "worker": 1}});
    sim.create_pod_group(PodGroupDef::new(Volcano, "low", spec));
    occupy(&mut sim, "low", 3, |pod| {
        let role = if pod.name == "low-2" { "master" } else { "worker" };
        pod.in_pod_group(Volcano, "low").role(role)
    });
    sim.create(pods("urgent", 2).map(|pod| pod.priority(10)));
    sim.settle();
    assert_eq!(sim.terminating(), "low-1");

    let mut sim = Sim::new().nodes(2, 1);
    occupy(&mut sim, "low", 2, |pod| pod.clone().in_gang(&pod.name, 1).grouped(&["ml/low-0", "ml/low-1"]));
    sim.create([pod("urgent", 1).priority(10)]);
    sim.settle();
    assert_eq!(sim.terminating(), "");
}

#[test]
fn volcanos_preemptable_protects_from_a_pod_or_else_from_its_pod_group() {
    for (of_pod, of_group, victims) in [
        (Some("false"), None, ""),
        (None, Some("false"), ""),
        (Some("false"), Some("true"), ""),
        (Some("true"), Some("false"), "low"),
        (None, None, "low"),
    ] {
        let mut sim = Sim::with_args("enablePreemption: true").nodes(1, 1);
        let mut group = PodGroupDef::new(Volcano, "g", json!({"minMember": 1}));
        let mut low = pod("low", 1).in_pod_group(Volcano, "g").on("n0");
        let annotation = |value: &str| (PREEMPTABLE.to_owned(), value.to_owned());
        group.annotations.extend(of_group.map(annotation));
        low.annotations.extend(of_pod.map(annotation));
        sim.create_pod_group(group);
        sim.create([low, pod("urgent", 1).priority(10)]);
        sim.settle();
        assert_eq!(sim.terminating(), victims, "{of_pod:?} {of_group:?}");
    }
}

#[test]
fn a_system_class_takes_protected_pods_and_whole_gangs_but_others_first() {
    type Shield = fn(PodDef) -> PodDef;
    let shields: [Shield; 3] =
        [PodDef::protected, |pod| pod.annotated(PREEMPTABLE, "false"), |pod| pod.in_gang("shielded", 1)];
    for shield in shields {
        let mut sim = Sim::new().nodes(2, 1);
        sim.create([pod("plain", 1).priority(5).on("n0"), shield(pod("shielded", 1).on("n1"))]);
        for victim in ["plain", "shielded"] {
            sim.create([PodDef { name: format!("critical-{victim}"), ..critical() }]);
            sim.settle();
            assert_eq!(sim.terminating(), victim);
            sim.reap();
            sim.settle();
        }
        assert_eq!(sim.bound("critical"), 2);
    }
}

#[test]
fn a_sibling_of_a_system_class_shields_nobody_from_a_gang_of_one() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.create([
        pod("g-0", 1).priority(SYSTEM).in_gang("g", 2).on("n0"),
        pod("g-1", 1).in_gang("g", 2).on("n1"),
    ]);
    sim.create([critical().in_gang("critical", 1)]);
    sim.settle();
    assert_eq!(sim.terminating(), "g-1");
}

#[test]
fn a_volume_that_never_comes_shields_neither_its_pod_nor_that_pods_siblings() {
    let mut sim = Sim::new().nodes(1, 2);
    sim.storage_works = false;
    sim.server.set_claim(claim("slow", DYNAMIC));
    sim.create([pod("g-0", 1).in_gang("g", 1), pod("g-1", 1).in_gang("g", 1).mounting("slow")]);
    sim.settle();
    sim.create([PodDef { gpus: 2, ..critical() }]);
    sim.settle();
    assert_eq!(sim.terminating(), "g-0");
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("critical"), sim.pods("g-1").len(), sim.bound("g")), (1, 1, 0));
}

#[test]
fn a_system_class_shortens_a_long_grace_period_even_one_that_has_begun() {
    for is_terminating in [false, true] {
        let mut sim = Sim::new().nodes(1, 1);
        sim.create([PodDef { grace_seconds: Some(86_400), ..pod("slow", 1).on("n0") }]);
        if is_terminating {
            sim.server.evict(&sim.uids("slow")[0], None, sim.now);
        }
        sim.create([critical()]);
        sim.settle();
        assert!(sim.pods("slow")[0].deleted.unwrap() <= sim.now + minutes(2));
        assert_eq!(holds(&sim), [("pod ml/critical".to_owned(), HoldPurpose::Preemption)]);
        sim.run_for(minutes(2));
        assert_eq!(sim.log.iter().filter(|effect| matches!(effect, Effect::Evict(_))).count(), 1);
    }
}

#[test]
fn a_member_above_the_minimum_goes_although_a_sibling_gang_has_none_to_spare() {
    for wanted in ["n0", "n1"] {
        let mut sim = Sim::new().nodes(3, 2);
        let linked = |pod: PodDef| pod.grouped(&["ml/elastic", "ml/fixed"]);
        let size = |node| if node == wanted { 2 } else { 1 };
        let elastic =
            ["n0", "n1"].map(|node| pod(&format!("on-{node}"), size(node)).in_gang("elastic", 1).on(node));
        sim.create(elastic.map(linked));
        sim.create([PodDef { priority: 9, ..pod("tall", 1).on(if wanted == "n0" { "n1" } else { "n0" }) }]);
        sim.run_for(minutes(1));
        sim.create([linked(pod("fixed", 2).in_gang("fixed", 1).on("n2"))]);
        sim.settle();
        sim.create([pod("urgent", 2).priority(5)]);
        sim.run_for(Duration::from_secs(1));
        assert_eq!(sim.terminating(), format!("on-{wanted}"));
    }
}
