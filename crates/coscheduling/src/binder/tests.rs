use super::*;
use crate::{
    plan,
    protocol::BindOutcome,
    testing::{Bench, NOW, member, with},
};

/// Lets the binder do all that is due, and returns whether it asked for a fence.
fn settle(binder: &mut Binder, bench: &mut Bench, now: Timestamp) -> bool {
    loop {
        let changes = bench.changes();
        let cx = &mut Context { cluster: &mut bench.cluster, effects: &mut bench.effects, now };
        binder.observe(&changes, cx);
        if !binder.tick(&bench.planner, cx) {
            return binder.take_news().iter().any(|(_, news)| matches!(news, BindNews::Fence { .. }));
        }
    }
}

#[test]
fn an_aborted_commit_keeps_its_nodes_until_no_request_can_land() {
    let (mut bench, mut binder) = (Bench::new(1), Binder::default());
    let members = ["g-0", "g-1"].map(|name| bench.apply(member(name, 4, 2)));
    let group = bench.ready(members[0]);
    let plan = plan::plan(&group.demand, &mut bench.cluster.suppose(), &mut bench.planner).unwrap();
    let cx = &mut Context { cluster: &mut bench.cluster, effects: &mut bench.effects, now: NOW };
    binder.commit(group.id, None, &plan, &bench.gangs, cx);
    binder.finished("g-0", BindOutcome::Unsettled("timeout".into()), cx);
    binder.finished("g-1", BindOutcome::Refused("denied".into()), cx);
    assert_eq!((settle(&mut binder, &mut bench, NOW), bench.free_cpus(0), binder.len()), (true, 4, 1));

    bench.apply(with(member("g-0", 4, 2), "metadata", "resourceVersion", "2"));
    assert_eq!((settle(&mut binder, &mut bench, NOW), bench.free_cpus(0), binder.len()), (false, 8, 0));
    assert_eq!(members.map(|id| bench.cluster.pod(id).is_backing_off()), [false, true]);
}
