//! Taking a share back. The end-to-end tests have the cases that were reported against other schedulers.

use lockstep_apis::queue::Dialect;

use super::*;
use crate::sim::QueueDef;

const RECLAIM: &str = "enableReclaim: true";

/// Queue `a` has borrowed all of one node of 8 GPUs, with these pods.
fn borrowed(mut sim: Sim, queues: [QueueDef; 2], pods: Vec<PodDef>) -> Sim {
    sim = sim.nodes(1, 8).queues(queues);
    sim.create(pods);
    sim.settle();
    sim
}

fn even() -> [QueueDef; 2] {
    [queue("a", 4), queue("b", 4)]
}

#[test]
fn nothing_is_reclaimed_unless_a_switch_is_on() {
    let koordinator = |args| {
        format!(
            "{{pluginConfig: [{{name: ElasticQuota, args: {{{args}}}}}, {{name: Coscheduling, args: {{enablePreemption: true}}}}]}}"
        )
    };
    for (profile, evicts_after) in [
        (koordinator(""), None),
        (koordinator("monitorAllQuotas: true"), Some(120)),
        (koordinator("monitorAllQuotas: true, enableRuntimeQuota: false"), None),
        ("{plugins: {multiPoint: {enabled: [{name: CapacityScheduling}]}}}".to_owned(), Some(0)),
    ] {
        let mut sim = borrowed(Sim::with_profile(&profile), even(), pods_in("a", 8));
        sim.create([pod("b", 1).queued("b").priority(9)]);
        let mut waited = 0;
        while sim.terminating().is_empty() && waited < 1000 {
            sim.settle();
            waited += 10;
        }
        assert_eq!(
            (waited < 1000).then_some(waited.max(10)),
            evicts_after.map(|seconds: u64| seconds.max(10)),
            "{profile}"
        );
    }
}

#[test]
fn a_gang_loses_the_members_above_its_minimum_or_else_goes_whole() {
    for (minimum, victims) in [(4, 4), (5, 8)] {
        let elastic = pods("a", 8).map(|pod| pod.in_gang("a", minimum).queued("a").priority(9)).collect();
        let mut sim = borrowed(Sim::with_args(RECLAIM), even(), elastic);
        sim.create(gang_in("b", "train", 2, 2));
        sim.settle();
        assert_eq!(sim.terminating().split(' ').count(), victims);
        let says_why = |effect: &Effect| matches!(effect, Effect::Evict(evict) if &*evict.message == "Preempted to give queue b its share of the cluster");
        assert!(sim.log.iter().any(says_why));
        sim.reap();
        sim.settle();
        assert_eq!(sim.bound("train"), 2);
    }
}

#[test]
fn older_jobs_go_in_place_of_younger_ones_to_free_a_node_but_no_more_than_is_borrowed() {
    for (min, victims) in [(4, 4), (5, 0)] {
        let mut sim =
            Sim::with_args(RECLAIM).nodes(2, 4).queues([queue("a", min), queue("b", 8 - min).weight(99)]);
        // Each node has as many of the old as of the young.
        for index in 0..8 {
            let node = Some(format!("n{}", index % 2));
            sim.create([PodDef { node, ..pod(&format!("a-{index}"), 1).queued("a") }]);
            sim.run_for(minutes(11));
        }
        sim.create([pod("b", 4).queued("b")]);
        sim.settle();
        assert_eq!(sim.terminating().split_whitespace().count(), victims, "{min}");
    }
}

#[test]
fn nobody_is_evicted_for_a_job_beyond_its_share_or_one_that_would_still_not_fit() {
    let mut sim = borrowed(Sim::with_args(RECLAIM), even(), pods_in("a", 8));
    sim.create(gang_in("b", "large", 5, 1));
    sim.create([PodDef { cpus: 65, ..pod("wide", 1).queued("b") }]);
    sim.run_for(minutes(30));
    assert_eq!(sim.terminating(), "");
}

#[test]
fn above_its_minimum_a_queue_reclaims_only_jobs_that_have_run_for_the_minimum_time() {
    let mut sim = borrowed(Sim::with_args(RECLAIM), [queue("a", 1), queue("b", 1)], pods_in("a", 8));
    sim.create(pods_in("b", 4));
    sim.settle();
    assert_eq!(sim.terminating().split(' ').count(), 1);
    sim.reap();
    sim.run_for(minutes(9));
    assert_eq!((sim.bound("b"), sim.terminating()), (1, String::new()));
    sim.run_for(Duration::from_secs(70));
    assert_eq!(sim.terminating().split(' ').count(), 3);
}

#[test]
fn a_mark_protects_only_within_the_minimum() {
    let marked =
        |name: &str, count| pods(name, count).map(|pod| pod.queued("a").protected()).collect::<Vec<_>>();
    let mut sim = borrowed(Sim::with_args(RECLAIM), [queue("a", 2), queue("b", 8)], marked("old", 2));
    sim.create(marked("young", 6));
    sim.settle();
    sim.create(pods_in("b", 8));
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "young-0 young-1 young-2 young-3 young-4 young-5");
}

#[test]
fn in_volcanos_default_queue_a_mark_still_holds_against_priority() {
    let mut sim = Sim::new().nodes(1, 1).queues([QueueDef { min: [None; 2], ..queue("default", 0) }]);
    sim.create([pod("marked", 1).queued("default").protected()]);
    sim.settle();
    sim.create([pod("urgent", 1).queued("default").priority(9)]);
    sim.run_for(minutes(1));
    assert_eq!((sim.terminating(), sim.gpus_of("default").used), (String::new(), 1));
}

#[test]
fn a_queue_that_is_not_reclaimable_and_pods_outside_keep_what_they_have() {
    let kept = QueueDef { is_unreclaimable: true, ..queue("a", 0) };
    let mut sim = borrowed(
        Sim::with_args(RECLAIM),
        [kept, queue("b", 8)],
        pods_in("a", 4).into_iter().chain(pods("outside", 4)).collect(),
    );
    sim.create([pod("b", 1).queued("b").priority(9)]);
    sim.run_for(minutes(20));
    assert_eq!(sim.terminating(), "");
    sim.create([pod("urgent", 5).priority(9)]);
    sim.run_for(minutes(1));
    assert_eq!(sim.terminating(), "");
    sim.create([pod("critical", 5).priority(SYSTEM)]);
    sim.settle();
    assert_eq!(sim.terminating().split(' ').count(), 5);
}

#[test]
fn in_a_tree_only_the_side_that_lent_may_reclaim() {
    let queues = [
        queue("prod", 8),
        queue("research", 16),
        queue("nlp", 8).under("research"),
        queue("vision", 8).under("research"),
    ];
    let mut sim = Sim::with_args(RECLAIM).nodes(6, 4).queues(queues);
    for (queue, name) in [("nlp", "first"), ("nlp", "second"), ("prod", "served")] {
        sim.create(gang_in(queue, name, 2, 4));
        sim.settle();
    }
    sim.create(gang_in("prod", "more", 1, 4));
    sim.run_for(minutes(20));
    assert_eq!(sim.terminating(), "");
    sim.create(gang_in("vision", "own", 2, 4));
    sim.settle();
    assert_eq!(sim.terminating(), "second-0 second-1");
}

#[test]
fn reclaimed_room_is_safe_from_a_job_that_fits_where_a_queue_keeps_room_idle() {
    let queues = [queue("a", 0), queue("b", 2), queue("idle", 4).keeping()];
    let mut sim = Sim::with_args(RECLAIM)
        .nodes(1, 6)
        .queues(queues.map(|own| QueueDef { priority: i32::from(own.name == "a"), ..own }));
    sim.create(gang_in("a", "first", 2, 1));
    sim.settle();
    sim.create([pod("b", 2).queued("b")]);
    sim.settle();
    sim.create(gang_in("a", "again", 2, 1));
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("b"), sim.bound("again")), (1, 0));
}

#[test]
fn reclaimed_room_goes_to_the_claimant_across_a_restart_and_not_to_a_higher_priority() {
    let mut sim = borrowed(Sim::with_args(RECLAIM), even(), pods_in("a", 8));
    sim.create(gang_in("b", "train", 2, 2));
    sim.settle();
    let victims = sim.terminating();
    sim.restart();
    sim.create(pods("eager", 4).map(|pod| PodDef { never_preempts: true, ..pod.queued("a").priority(9) }));
    sim.settle();
    assert_eq!(sim.terminating(), victims);
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("train"), sim.bound("eager")), (2, 0));
}

#[test]
fn quota_that_others_gather_does_not_stop_a_job_whose_victims_have_gone() {
    let mut sim = borrowed(Sim::with_args(RECLAIM), [queue("a", 6), queue("b", 2).max(4)], pods_in("a", 8));
    sim.create([pod("small", 2).queued("b")]);
    sim.settle();
    sim.create([PodDef { never_preempts: true, ..pod("large", 4).queued("b").priority(9) }]);
    sim.settle();
    sim.create(pods("again", 2).map(|pod| pod.queued("a")));
    sim.reap();
    sim.settle();
    assert_eq!((sim.bound("small"), sim.bound("again")), (1, 0));
}

#[test]
fn a_forecast_knows_the_quota_and_the_victims() {
    let queues = [queue("a", 4), queue("b", 4).max(4)];
    let sim = borrowed(Sim::with_args(RECLAIM), queues, pods_in("a", 8));
    let fits = sim.fit(&gang_in("b", "train", 2, 2)).unwrap();
    assert_eq!((fits.starts, fits.jobs[0].victims.len()), (true, 4));
    let too_large = sim.fit(&gang_in("b", "train", 3, 2)).unwrap();
    assert!(too_large.jobs[0].reason.as_ref().unwrap().ends_with("more than the maximum of 4 for queue b"));
}

#[test]
fn scheduler_plugins_quotas_together_stay_within_the_sum_of_their_minimums() {
    let quotas = [queue("ml", 3).max(9), queue("web", 2)].map(|own| own.of(Dialect::SchedulerPlugins));
    let mut sim = Sim::with_args(RECLAIM).nodes(2, 8).queues(quotas);
    sim.create(pods("a", 6));
    sim.settle();
    assert_eq!(sim.bound("a"), 5);
    assert_eq!(
        sim.why("a-5").remedies.last().unwrap().text,
        "raise spec.min[nvidia.com/gpu] of queue ml to 4"
    );
    sim.create([PodDef { namespace: "web", ..pod("web", 1) }]);
    sim.settle();
    assert_eq!(sim.terminating().split(' ').count(), 1);
}
