use super::*;

/// What the group's first pod hears, while a plain pod is placed as usual.
fn refusal(members: impl Iterator<Item = PodDef>) -> String {
    let mut sim = Sim::new().nodes(1, 1);
    sim.create(members);
    sim.create([pod("plain", 1)]);
    sim.decide();
    sim.now += minutes(1);
    sim.decide();
    assert!(matches!(&sim.writes[0], Effect::Bind(bind) if &*bind.pod.name == "plain"));
    let Effect::Condition(condition) = &sim.writes[1] else { panic!("{:?}", sim.writes[1]) };
    condition.message.to_string()
}

#[test]
fn a_group_of_too_many_gangs_is_refused() {
    let link = |index: usize| {
        pod(&format!("g{index}"), 0)
            .in_gang(&format!("g{index}"), 1)
            .grouped(&[&format!("ml/g{}", index / 2)])
    };
    assert!(
        refusal((0..1001).map(link))
            .contains("the group has 1001 gangs, and Lockstep plans at most 1000 together")
    );
}

#[test]
fn a_gang_of_too_many_kinds_of_pod_is_refused() {
    let members = gang("g", 2049, 0).zip(0..).map(|(pod, cpus)| PodDef { cpus, ..pod });
    assert!(refusal(members).starts_with("the group has 2049 kinds of pod"));
}

#[test]
fn a_gang_whose_rules_need_too_many_counts_is_refused() {
    let members = gang("g", 1025, 0).map(|pod| {
        let app: &str = pod.name.clone().leak();
        pod.apart(HOST, app).spread(POOL, app)
    });
    assert!(refusal(members).contains("more than 2048 different counts"));
}
