//! Nobody gets further ahead than the priority of their pods allows.

use super::*;

#[test]
fn a_pod_groups_class_gives_its_pods_no_priority_that_a_quota_could_refuse_them() {
    let Some(crds) = Crds::upstream() else { return };
    let lab = Lab::with(crds);
    lab.create(&nodes("n", 2).gpus(1));
    occupy(&lab, &critical("dns", 1).namespace("infra"), "n", 0);
    let filler = occupy(&lab, &pod("filler").gpus(1).priority(Priority::Low), "n", 1);
    let rival = pod("rival").gpus(1).priority(Priority::Low);
    let jobs = ["system-node-critical", "urgent"].map(|class| {
        let (group, member) = volcano_job(class);
        let group = group.with(json!({"spec": {"priorityClassName": class}}));
        lab.create(&group);
        lab.create(&member);
        (group, member)
    });
    lab.create(&rival);
    let scheduler = preempting(&lab);
    for (_, member) in &jobs {
        lab.wait_pending(member, "needs 1 pod");
    }
    assert_nobody_is_evicted(&lab, &scheduler);
    for (group, _) in &jobs {
        lab.wait_group_event(group, "UnenforcedGangSetting", "cannot raise its pods above their own");
    }

    lab.delete(&filler);
    assert_eq!(lab.wait_bound(&rival), ["n-1"]);
}

#[test]
fn a_member_of_high_priority_takes_no_others_ahead_with_it() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(1));
    let job = gang("job", 1);
    let (workers, rival) =
        (job.clone().named("worker").gpus(1), pod("rival").gpus(1).priority(Priority::Low));
    lab.create(&[&job.priority(Priority::High), &workers, &rival]);
    let _scheduler = lab.scheduler();
    lab.wait_pending(&workers, "lacks nvidia.com/gpu");
    lab.wait_bound(&rival);
}

/// The mark is a real one, so no admission policy would stop this.
#[test]
fn a_marked_pod_that_is_moved_into_a_gang_does_not_take_it_ahead() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1).gpus(2));
    let filler = occupy(&lab, &pod("filler").gpus(2), "n", 0);
    let _scheduler = lab.scheduler();
    lab.catch_up();
    let (tenant, tiny) = (gang("tenant", 2).minimum(3).gpus(1), gang("tiny", 2));
    let rival = gang("rival", 2).gpus(1).priority(Priority::High);
    lab.create(&[&tenant, &rival]);
    lab.create(&tiny);
    lab.wait_bound(&tiny);
    let annotations = json!({format!("{GANG}/name"): "tenant", format!("{GANG}/min-available"): "3"});
    lab.patch(&tiny.numbered(0..1), json!({"metadata": {"annotations": annotations}}));
    lab.wait_pending(&tenant, "1 bound and 0 more fit");

    lab.delete(&filler);
    lab.catch_up();
    assert_eq!(lab.bound(&tenant), 0);
    lab.wait_bound(&rival);
}
