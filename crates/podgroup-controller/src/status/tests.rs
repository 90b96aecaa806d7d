use k8s_openapi::api::scheduling::v1beta1 as native;
use lockstep_apis::{pod::Phase, podgroup::Dialect::*};
use serde_json::json;

use super::*;

const CREATED: Timestamp = Timestamp::constant(1_800_000_000, 0);
const LATER: Timestamp = Timestamp::constant(1_800_000_020, 0);

/// A PodGroup whose status follows its pods.
struct Job {
    group: PodGroup,
    status: Value,
    stage: Option<Stage>,
    milestones: Vec<&'static str>,
}

impl Job {
    fn new(dialect: Dialect, minimum: i32) -> Self {
        let spec = json!({"minMember": minimum, "schedulingPolicy": {"gang": {"minCount": minimum}}});
        let object = json!({"metadata": {"namespace": "ml", "name": "g", "uid": "now", "creationTimestamp": CREATED}, "spec": spec});
        Self {
            group: PodGroup::from_json(dialect, &object.to_string()).unwrap(),
            status: Value::Null,
            stage: None,
            milestones: Vec::new(),
        }
    }

    /// Stores the patch, checks that a second look would write nothing, and returns the phase.
    fn see(&mut self, members: &[Member]) -> &str {
        let derived = derive((&self.group, None), &self.status, self.stage, members, LATER);
        self.stage = derived.stage;
        self.milestones.extend(derived.milestone.map(|milestone| milestone.reason));
        if let Some(Value::Object(fields)) = derived.patch {
            let mut status = self.status.as_object().cloned().unwrap_or_default();
            status.extend(fields);
            status.retain(|_, value| !value.is_null());
            self.status = status.into();
        }
        let again =
            derive((&self.group, None), &self.status, self.stage, members, LATER + Duration::from_secs(10));
        assert_eq!((again.patch, again.milestone), (None, None));
        self.status["phase"].as_str().unwrap_or_default()
    }

    fn phases(&mut self, steps: &[&str]) -> Vec<String> {
        steps.iter().map(|step| self.see(&pods(step)).to_owned()).collect()
    }
}

/// One letter per pod: waiting, unschedulable, bound, Running, Succeeded, Failed, failed under a controller, terminating, killed.
fn pods(letters: &str) -> Vec<Member> {
    let pod = |letter| Member {
        is_ours: true,
        created: CREATED,
        is_bound: !"wu".contains(letter),
        phase: match letter {
            'R' | 't' => Phase::Running,
            'S' => Phase::Succeeded,
            'F' | 'f' | 'k' => Phase::Failed,
            _ => Phase::Pending,
        },
        terminating: "tk".contains(letter),
        has_controller: letter == 'f',
        reason: (letter == 'u').then(|| "no room".into()),
        ..Member::default()
    };
    letters.chars().map(pod).collect()
}

#[test]
fn a_job_goes_through_each_dialects_phases() {
    let life = ["", "w", "ww", "bb", "RR", "RS", "SS", ""];
    for (dialect, phases) in [
        (
            Koordinator,
            ["Pending", "Pending", "Scheduling", "Scheduled", "Running", "Running", "Finished", "Finished"],
        ),
        (
            SchedulerPlugins,
            ["Pending", "Pending", "Scheduling", "Scheduling", "Running", "Running", "Finished", "Finished"],
        ),
        (
            Volcano,
            ["Inqueue", "Inqueue", "Inqueue", "Running", "Running", "Running", "Completed", "Completed"],
        ),
    ] {
        let mut job = Job::new(dialect, 2);
        assert_eq!(job.phases(&life), phases);
        assert_eq!(job.milestones, ["Scheduled", "Finished"], "{dialect}");
    }
}

#[test]
fn the_start_is_announced_at_the_last_bind_even_where_no_phase_shows_it() {
    let mut job = Job::new(SchedulerPlugins, 2);
    assert_eq!(job.phases(&["ww", "bb"]), ["Scheduling", "Scheduling"]);
    assert_eq!(job.milestones, ["Scheduled"]);
}

/// koordinator-sh/koordinator#2030.
#[test]
fn counts_come_from_the_pods_whatever_was_stored() {
    let mut job = Job::new(Koordinator, 4);
    job.status = json!({"phase": "Scheduling", "scheduled": 3, "running": 4, "failed": 7, "other": 1});
    job.see(&pods("RRRRt"));
    assert_eq!(
        job.status,
        json!({"phase": "Running", "scheduled": 4, "running": 4, "scheduleStartTime": CREATED, "other": 1})
    );
}

#[test]
fn a_failed_pod_that_is_replaced_does_not_fail_the_group() {
    let mut job = Job::new(SchedulerPlugins, 2);
    assert_eq!(
        job.phases(&["RR", "Rf", "Rfw", "RfR", "SfS"]),
        ["Running", "Pending", "Scheduling", "Running", "Finished"]
    );
    assert!(!job.milestones.contains(&"Failed"));
    assert_eq!(Job::new(SchedulerPlugins, 2).see(&pods("RRF")), "Running");
}

#[test]
fn a_group_fails_when_its_minimum_is_out_of_reach_and_stays_failed_through_clean_up() {
    assert_eq!(
        Job::new(Koordinator, 2).phases(&["RR", "RF", "SF", "S", ""]),
        ["Running", "Failed", "Failed", "Failed", "Failed"]
    );
    assert_eq!(Job::new(Koordinator, 2).phases(&["Rf", "tf"]), ["Pending", "Failed"]);
    let mut job = Job::new(Volcano, 2);
    assert_eq!(job.phases(&["RR", "Rf", "ff"]), ["Running", "Unknown", "Completed"]);
    assert_eq!(job.milestones, ["Scheduled", "Failed"]);
}

#[test]
fn a_driver_that_outlives_its_executors_keeps_the_group_running() {
    assert_eq!(
        Job::new(SchedulerPlugins, 1).phases(&["R", "RSS", "SSS"]),
        ["Running", "Running", "Finished"]
    );
}

#[test]
fn a_reused_group_starts_over() {
    assert_eq!(
        Job::new(Koordinator, 2).phases(&["SS", "SSw", "SSww"]),
        ["Finished", "Pending", "Scheduling"]
    );
}

#[test]
fn pods_that_ended_under_an_earlier_pod_group_do_not_count() {
    let mut earlier = pods("SF");
    earlier[0].bound_under = Some("earlier".into());
    earlier[1].bound_at = Some(Timestamp::UNIX_EPOCH);
    let mut job = Job::new(Koordinator, 1);
    job.see(&earlier);
    assert_eq!(job.status, json!({"phase": "Pending"}));
}

#[test]
fn a_minimum_of_zero_runs_with_its_first_pod() {
    assert_eq!(
        Job::new(Koordinator, 0).phases(&["", "w", "R", "S"]),
        ["Pending", "Scheduling", "Running", "Finished"]
    );
}

#[test]
fn the_owner_and_start_time_outlast_the_pods() {
    let mut job = Job::new(SchedulerPlugins, 2);
    let mut members = pods("ww");
    (members[0].created, members[0].owners, members[1].owners) =
        (LATER, Some("ml/b".into()), Some("ml/a".into()));
    job.see(&members);
    job.see(&[]);
    assert_eq!(job.status, json!({"phase": "Pending", "occupiedBy": "ml/a", "scheduleStartTime": LATER}));
}

#[test]
fn a_group_that_is_short_of_pods_complains_only_after_a_while() {
    let job = Job::new(Koordinator, 3);
    let early = derive((&job.group, None), &Value::Null, None, &pods("w"), CREATED);
    assert_eq!((early.warning, early.requeue_after), (None, Some(Duration::from_secs(5))));
    let late = derive((&job.group, None), &Value::Null, None, &pods("w"), LATER).warning.unwrap();
    assert_eq!(&*late.message, "the group has 1 of the 3 pods that it needs");
}

#[test]
fn volcanos_conditions_follow_the_job_and_leave_others_alone() {
    let mut job = Job::new(Volcano, 2);
    job.status = json!({"conditions": [{"type": "Other"}]});
    for (members, kind, reason) in [
        ("u", "Unschedulable", "NotEnoughTasks"),
        ("uu", "Unschedulable", "NotEnoughResources"),
        ("bb", "Scheduled", "MinimumBound"),
    ] {
        job.see(&pods(members));
        let [other, ours] = &job.status["conditions"].as_array().unwrap()[..] else {
            panic!("{}", job.status)
        };
        assert_eq!([&other["type"], &ours["type"], &ours["reason"]], ["Other", kind, reason]);
    }
}

#[test]
fn volcanos_condition_tells_a_missing_role_from_missing_room() {
    let mut job = Job::new(Volcano, 2);
    job.group.spec.as_mut().unwrap().role_minimums.insert("ps".into(), 1);
    job.see(&pods("uu"));
    assert_eq!(job.status["conditions"][0]["reason"], "NotEnoughPodsOfTask");
}

#[test]
fn an_illegal_spec_stays_pending_and_says_why() {
    for dialect in [Koordinator, Volcano] {
        let mut job = Job::new(dialect, -1);
        assert_eq!(job.phases(&["", "ww"]), ["Pending", "Pending"]);
        let warning = derive((&job.group, None), &job.status, None, &[], CREATED).warning.unwrap();
        assert!(warning.reason == "InvalidGangSetting" && warning.message.contains("spec.minMember is -1"));
    }
}

#[test]
fn the_native_condition_is_kubernetes_own_type_and_never_reverts() {
    let mut job = Job::new(Native, 2);
    for (members, status) in [("uu", "False"), ("bb", "True"), ("u", "True")] {
        job.see(&pods(members));
        let typed: native::PodGroupStatus = serde_json::from_value(job.status.clone()).unwrap();
        assert_eq!(serde_json::to_value(&typed).unwrap(), job.status);
        let condition = &typed.conditions.unwrap()[0];
        assert_eq!((&*condition.type_, &*condition.status), ("PodGroupInitiallyScheduled", status));
    }
    let anothers = [Member { is_ours: false, ..pods("u").remove(0) }];
    assert_eq!(derive((&job.group, None), &Value::Null, None, &anothers, LATER), Derived::default());
}

#[test]
fn a_status_of_any_shape_is_replaced() {
    for stored in [json!("text"), json!([1]), json!({"phase": 3, "conditions": "none", "running": "x"})] {
        let mut job = Job::new(Volcano, 1);
        job.status = stored;
        assert_eq!(job.see(&pods("R")), "Running");
    }
}

#[test]
fn pods_that_are_killed_by_their_deletion_do_not_fail_the_group() {
    assert_eq!(Job::new(Koordinator, 2).phases(&["RR", "kk", ""]), ["Running", "Pending", "Pending"]);
    assert_eq!(
        Job::new(Koordinator, 3).phases(&["SRR", "SkR", "Sk", "S"]),
        ["Running", "Pending", "Finished", "Finished"]
    );
}

#[test]
fn a_failed_driver_fails_the_group_although_an_executor_succeeded() {
    let mut members = pods("fS");
    (members[0].name, members[1].owners) = ("driver".into(), Some("ml/driver".into()));
    assert_eq!(Job::new(SchedulerPlugins, 1).see(&members), "Failed");
}

#[test]
fn pods_that_outlive_a_pod_group_finish_its_successor() {
    let mut ended = Member { bound_under: Some("earlier".into()), ..pods("S").remove(0) };
    ended.follow(&pods("R")[0], || Some("now".into()));
    assert_eq!(Job::new(Koordinator, 1).see(&[ended]), "Finished");
}

#[test]
fn a_status_copied_from_an_earlier_group_is_not_this_ones_history() {
    let mut job = Job::new(Koordinator, 1);
    job.status =
        json!({"phase": "Finished", "occupiedBy": "ml/old", "scheduleStartTime": Timestamp::UNIX_EPOCH});
    job.see(&[]);
    assert_eq!(job.status, json!({"phase": "Pending"}));
}

#[test]
fn pods_that_no_scheduler_tries_are_reported_with_the_name_that_they_ask_for() {
    let members = [Member { scheduler_name: "volcan".into(), ..pods("w").remove(0) }];
    let warning =
        derive((&Job::new(Volcano, 1).group, None), &Value::Null, None, &members, Timestamp::MAX).warning;
    assert!(warning.unwrap().message.ends_with(r#"serves the name "volcan""#));
}

#[test]
fn volcanos_condition_does_not_claim_a_start_that_never_was() {
    let mut job = Job::new(Volcano, 4);
    job.see(&[Member { is_bound: false, ..pods("F").remove(0) }]);
    assert_eq!(job.status["conditions"], Value::Null);
}
