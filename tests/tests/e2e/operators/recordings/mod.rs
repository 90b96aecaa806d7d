//! Recordings of real operators, from the public data. Each test waits for our binds where its operator waited.
//!
//! After every event that could free room, no queued pod may have a node that the gang has not given up.

mod player;
mod stage;
mod unknown_kinds;

use lockstep_tests::*;

use self::player::Player;
use self::stage::{Stage, queue};

#[test]
fn a_deployment_with_volcanos_minimum_starts_whole_under_volcanos_controller() {
    let Some(mut stage) = Stage::new("deployment-group-min-member", &["a-0", "a-1", "a-2"]) else { return };
    stage.play();
    stage.start(&["b-0"]);
    stage.play_to_whole(4);
    stage.scheduler.wait_phase("serve", "Started");
}

#[test]
fn a_job_set_keeps_its_room_through_a_restart() {
    job_set_restarts(|_| {});
}

#[test]
fn a_labelled_job_set_keeps_its_room_through_a_restart() {
    job_set_restarts(Player::use_the_label);
}

#[test]
fn with_replacement_holds_off_the_queue_takes_a_job_sets_room() {
    let config = coscheduling_config(json!({"replacementHoldTime": "0s"}));
    let Some(mut stage) = Stage::with_config("jobset-restart", &["a-0", "a-1", "a-2"], &config) else {
        return;
    };
    stage.play();
    stage.start(&["b-0"]);
    stage.step("one pod fails");
    stage.released = 8;
    stage.play_until("Pod", "train-w-0-1");
    stage.lab.wait_split(&queue(), 8, "no node fits");
}

fn job_set_restarts(edit: fn(&mut Player)) {
    let Some(mut stage) = Stage::new("jobset-restart", &["a-0", "a-1", "a-2"]) else { return };
    edit(&mut stage.player);
    stage.play();
    stage.start(&["b-0"]);
    stage.step("one pod fails");
    stage.play_to_whole(4);
    stage.scheduler.wait_phase("train", "Started");
}

#[test]
fn a_job_set_with_an_exclusive_topology_has_room_held_for_its_followers() {
    let Some(mut stage) = Stage::new("jobset-exclusive-topology", &["a-0", "a-1", "b-0"]) else { return };
    stage.play_until("Pod", "train-w-0-1");
    stage.start(&["b-1"]);
    stage.scheduler.wait_hold("train", "LaterPods", 2);
    stage.play_to_whole(4);
}

#[test]
fn a_leader_with_an_exclusive_topology_waits_for_a_rack_that_takes_its_workers() {
    let Some(mut stage) = Stage::new("lws-exclusive-topology", &["a-0", "b-0", "b-1"]) else { return };
    stage.play_until("StatefulSet", "serve-0");
    // The queue may have the node in the other rack.
    stage.released = 8;
    stage.start(&["b-2"]);
    stage.play_to_whole(3);
    assert!(stage.lab.wait_bound(&stage.members()).iter().all(|node| node.starts_with('b')));
}

#[test]
fn a_leader_worker_set_keeps_its_room_through_an_update_and_a_restart() {
    leader_worker_set_restarts(|_| {});
}

#[test]
fn a_labelled_leader_worker_set_keeps_its_room_through_an_update_and_a_restart() {
    leader_worker_set_restarts(Player::use_the_label);
}

fn leader_worker_set_restarts(edit: fn(&mut Player)) {
    let Some(mut stage) = Stage::new("lws-update-and-restart", &["a-0", "a-1"]) else { return };
    edit(&mut stage.player);
    stage.play();
    stage.start(&["a-2", "b-0", "b-1", "b-2"]);

    stage.step("the image changes");
    // The first group is replaced only once the second runs again.
    stage.play_until("Pod", "serve-0");
    stage.wait_for_binds();
    stage.play_to_whole(6);

    stage.step("one worker is deleted");
    stage.play_to_whole(6);
}

#[test]
fn an_mpi_job_starts_without_its_late_launcher_and_frees_its_room_at_the_end() {
    let Some(mut stage) = Stage::new("mpijob-wait-for-workers", &["a-0", "a-1"]) else { return };
    stage.play_until("Job", "train-launcher");
    stage.start(&["a-2"]);
    stage.play_to_whole(4);
    stage.play_release("the launcher succeeds", 3);
}

#[test]
fn a_train_job_has_room_held_for_its_launcher_and_frees_it_when_suspended() {
    let Some(mut stage) = Stage::new("trainjob-deepspeed", &["a-0", "a-1"]) else { return };
    stage.play_until("Job", "train-launcher");
    stage.start(&["a-2"]);
    stage.scheduler.wait_hold("train", "LaterPods", 1);
    stage.play_to_whole(3);
    stage.play_release("it is suspended", 3);
}

#[test]
fn a_volcano_job_with_a_dependent_task_keeps_its_room_through_a_restart() {
    let Some(mut stage) = Stage::new("vcjob-depends-and-restart", &["a-0"]) else { return };
    stage.play_until("Pod", "train-m-0");
    stage.start(&["a-1"]);
    stage.play_to_whole(3);

    stage.step("one pod fails");
    // The dependent pod comes only once both new workers run.
    stage.postpone("train-m-0");
    stage.play_while(|event| event["type"] != "ADDED" || event["name"] != "train-m-0");
    stage.wait_for_binds();
    stage.play_to_whole(3);
}

#[test]
fn a_ray_cluster_scales_under_a_pod_group_that_stays_as_it_was() {
    ray_cluster_scales("raycluster-scheduler-plugins", "ray");
}

#[test]
fn a_ray_cluster_scales_under_a_pod_group_that_follows() {
    ray_cluster_scales("raycluster-volcano", "ray-ray-pg");
}

fn ray_cluster_scales(recording: &str, gang: &str) {
    let Some(mut stage) = Stage::new(recording, &["a-0", "a-1"]) else { return };
    let warnings = |stage: &Stage| {
        stage.lab.client().list::<Value>("/api/v1/events?fieldSelector=reason=GangDegraded").len()
    };
    stage.play();
    stage.start(&["a-2"]);

    stage.play_release("it is scaled down to one worker", 2);
    stage.scheduler.wait_phase(gang, "Started");
    assert_eq!(warnings(&stage), 0);

    stage.step("that worker is deleted");
    stage.play_to_whole(2);
    // That was a loss, which is reported if it lasts.
    let of_the_loss = warnings(&stage);

    stage.step("it is scaled up to five");
    stage.play();
    stage.lab.wait_split(&stage.members(), 2, "nvidia.com/gpu");
    assert_eq!(stage.scheduler.gang_state(gang)["degraded"], Value::Null);
    stage.clear();
    stage.play_to_whole(6);
    assert_eq!(warnings(&stage), of_the_loss);
}
