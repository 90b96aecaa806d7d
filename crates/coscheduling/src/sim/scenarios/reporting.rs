use super::*;
use crate::Subject;

fn conditions(sim: &Sim) -> usize {
    sim.log.iter().filter(|effect| matches!(effect, Effect::Condition(_))).count()
}

fn warnings(sim: &Sim) -> Vec<(Subject, &str)> {
    let warning = |effect: &Effect| {
        if let Effect::Warning(event) = effect { Some((event.subject, event.warning.reason)) } else { None }
    };
    sim.log.iter().filter_map(warning).collect()
}

#[test]
fn a_job_that_is_still_being_created_costs_no_conditions() {
    let mut sim = Sim::new().nodes(20, 1);
    for pod in gang("g", 20, 1) {
        sim.server.create_pod(pod, sim.now);
        sim.run_for(Duration::from_millis(100));
    }
    assert_eq!((sim.bound("g"), conditions(&sim)), (20, 0));
}

#[test]
fn changing_counts_are_written_at_a_slowing_pace_and_end_up_current() {
    let mut sim = Sim::new();
    sim.create(gang("g", 2, 1).chain([pod("g-2", 1).in_gang("g", 2)]).map(|pod| pod.in_pool("none")));
    for index in 0..120 {
        sim.set_node(node(&format!("n{index}"), 1));
        sim.run_for(Duration::from_secs(5));
    }
    sim.run_for(minutes(2));
    assert!(sim.reason("g").ends_with("120 nodes do not match the pod's nodeSelector"));
    assert!(conditions(&sim) <= 3 * 22, "{} conditions", conditions(&sim));
    let is_news =
        |effect: &&Effect| matches!(effect, Effect::Condition(condition) if !condition.is_count_only);
    // Each pod is told once that nodes do not match. How many is no news.
    assert_eq!(sim.log.iter().filter(is_news).count(), 3);
}

#[test]
fn a_restart_rewrites_nothing() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create(gang("g", 2, 1).map(|pod| pod.set("mode", "Lenient")).chain([pod("plain", 2)]));
    sim.settle();
    assert_eq!((conditions(&sim), warnings(&sim)), (3, vec![(Subject::Pod, "InvalidGangSetting"); 2]));
    sim.restart();
    sim.assert_quiet();
}

#[test]
fn a_condition_that_someone_erased_comes_back() {
    let mut sim = Sim::new();
    sim.create([pod("p", 1)]);
    sim.settle();
    sim.edit("p", |pod| pod.message = None);
    sim.run_for(minutes(1));
    assert_eq!(sim.reason("p"), "no node fits: the cluster has no nodes");
}

#[test]
fn siblings_hear_which_pod_holds_them_up() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.create(gang("g", 2, 1));
    sim.edit("g-1", |pod| pod.claim = Some("data".to_owned()));
    sim.settle();
    assert!(sim.reason("g-1").starts_with(r#"persistentVolumeClaim "data" does not exist"#));
    assert!(sim.reason("g-0").contains("1 cannot, such as ml/g-1: persistentVolumeClaim"));
}

#[test]
fn an_illegal_minimum_stops_only_its_own_gang() {
    let mut sim = Sim::new().nodes(4, 1);
    sim.create_pod_group(PodGroupDef::new(Koordinator, "group", json!({"minMember": -1})));
    sim.create(gang("inline", 1, 1).map(|pod| pod.set("min-available", "two")));
    sim.create([
        pod("group-0", 1).in_pod_group(Koordinator, "group"),
        pod("nameless", 1).set("name", "nameless"),
        pod("fine", 1),
    ]);
    sim.settle();
    assert!(sim.reason("inline").contains(r#"min-available is "two""#));
    assert!(sim.reason("group").contains("PodGroup ml/group: spec.minMember is -1"));
    assert!(sim.reason("nameless").contains("has no minimum"));
    assert_eq!(sim.bound("fine"), 1);
}

#[test]
fn a_setting_that_we_do_not_enforce_is_reported_once_on_the_group() {
    let mut sim = Sim::new().nodes(2, 1);
    sim.create_pod_group(PodGroupDef::new(
        Volcano,
        "g",
        json!({"minMember": 2, "minTaskMember": {"worker": 3}}),
    ));
    sim.create(pods("g", 2).map(|pod| pod.in_pod_group(Volcano, "g")));
    sim.settle();
    assert_eq!(
        (sim.bound("g"), warnings(&sim)),
        (2, vec![(Subject::PodGroup(Volcano), "UnenforcedGangSetting")])
    );
}

#[test]
fn pods_of_a_dialect_that_is_not_served_say_so() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create([pod("g-0", 1).in_pod_group(Volcano, "g")]);
    sim.settle();
    sim.core.handle(Event::Unavailable(Source::PodGroups(Volcano), "not served".to_owned()), sim.now);
    sim.settle();
    assert_eq!(
        sim.reason("g"),
        "gang ml/g waits for PodGroup ml/g of scheduling.volcano.sh/v1beta1: not served"
    );
}

#[test]
fn reviews_give_way_to_trials_but_are_not_starved_by_them() {
    let mut sim = Sim::new().nodes(1, 1);
    sim.core.handle(crate::Event::Leading(false), sim.now);
    sim.create(pods("p", 600).map(|pod| pod.in_pool("none")));
    sim.decide();
    let later = sim.now + Duration::from_secs(1);
    sim.core.handle(crate::Event::Leading(true), later);
    let trials = std::iter::from_fn(|| sim.core.step(later)).take(600).count();
    let reviewed =
        sim.core.take_effects().iter().filter(|effect| matches!(effect, Effect::Condition(_))).count();
    assert_eq!((trials, reviewed), (600, 2));
}
