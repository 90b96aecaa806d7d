//! The cluster that a recording is played on: six nodes in two racks, full but for the gang's room, with a queue.

use std::sync::{Mutex, MutexGuard, PoisonError};

use lockstep_tests::*;

use super::player::{Player, RACK};

const NODES: [&str; 6] = ["a-0", "a-1", "a-2", "b-0", "b-1", "b-2"];
/// The namespace of every pod that is not the recording's.
const OTHERS: &str = "others";

/// A cluster with the operators' CRDs, and the turn to use it, so that these tests start only one.
pub(super) fn lab_or_skip() -> Option<(Lab, MutexGuard<'static, ()>)> {
    static TURN: Mutex<()> = Mutex::new(());
    let crds = Crds::WithOperators(data_or_skip()?.join("crds"));
    let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    Some((Lab::with(crds), turn))
}

/// Its fields drop in this order.
pub(super) struct Stage {
    pub(super) scheduler: Scheduler,
    pub(super) lab: Lab,
    pub(super) player: Player,
    /// How many queued pods may have nodes by now.
    pub(super) released: usize,
    _turn: MutexGuard<'static, ()>,
}

impl Stage {
    /// With only these nodes free, or `None` without the recordings.
    pub(super) fn new(recording: &str, free: &[&str]) -> Option<Self> {
        let profiles = [SCHEDULER_NAME, "scheduler-plugins-scheduler", "volcano"];
        let config = json!({"profiles": profiles.map(|name| json!({"schedulerName": name}))});
        Self::with_config(recording, free, &scheduler_config(config))
    }

    /// The same with this config for the scheduler.
    pub(super) fn with_config(recording: &str, free: &[&str], config: &str) -> Option<Self> {
        let (lab, turn) = lab_or_skip()?;
        let player = Player::open(&data_or_skip()?.join(format!("operators/{recording}.jsonl")));
        lab.create(&["a", "b"].map(|rack| nodes(rack, 3).gpus(8).label(RACK, rack)));
        for node in NODES.iter().filter(|node| !free.contains(node)) {
            lab.create(&filler(node));
        }
        let scheduler = lab.scheduler_with(config);
        Some(Self { scheduler, lab, player, released: 0, _turn: turn })
    }

    /// Plays up to the next step that was taken from outside, or to the end.
    #[track_caller]
    pub(super) fn play(&mut self) {
        self.play_while(|event| event["step"].is_null());
    }

    /// Plays up to the next event about an object of this kind whose name begins so.
    #[track_caller]
    pub(super) fn play_until(&mut self, kind: &str, prefix: &str) {
        let is_it =
            |event: &Value| event["kind"] == kind && event["name"].as_str().unwrap().starts_with(prefix);
        self.play_while(|event| !is_it(event));
        assert!(!self.player.events.is_empty(), "the recording has no more of {kind} {prefix}");
    }

    /// Moves a pod's next creation, and all that follows about it, to the end of the recording.
    pub(super) fn postpone(&mut self, pod: &str) {
        let mut is_created = false;
        let (late, others): (Vec<_>, Vec<_>) = self.player.events.drain(..).partition(|event| {
            is_created |= event["name"] == pod && event["type"] == "ADDED";
            is_created && event["name"] == pod
        });
        self.player.events.extend(others.into_iter().chain(late));
    }

    /// Checks that no pod starts in too little room. Then frees these nodes too, and queues pods once some have started.
    #[track_caller]
    pub(super) fn start(&mut self, freed: &[&str]) {
        let members = self.members();
        self.lab.wait_pending(&members, "gang ml/");
        self.lab.catch_up();
        assert_eq!(self.lab.bound(&members), 0, "{:#?}", self.lab.pods());
        for node in freed {
            self.lab.delete(&filler(node));
        }
        self.lab.wait_bound(&members);
        self.lab.create(&queue());
        self.wait_for_binds();
    }

    /// Passes the next step, which must have this text.
    #[track_caller]
    pub(super) fn step(&mut self, text: &str) {
        assert_eq!(self.player.events.pop_front().unwrap_or_default()["step"], text);
    }

    /// Plays a step that gives up so many nodes, and waits until the queue has them.
    #[track_caller]
    pub(super) fn play_release(&mut self, step: &str, nodes: usize) {
        self.step(step);
        self.released += 8 * nodes;
        self.play();
        self.lab.wait_split(&queue(), self.released, "no node fits");
    }

    /// Waits as an operator does until the pods that exist run.
    #[track_caller]
    pub(super) fn wait_for_binds(&mut self) {
        self.lab.wait_bound(&self.members());
        self.player.start_pods(&self.lab);
        self.assert_room_is_kept(&json!("the binds"));
    }

    /// Plays up to the next step, after which so many pods must run, in gangs that have all started.
    #[track_caller]
    pub(super) fn play_to_whole(&mut self, pods: usize) {
        self.play();
        self.wait_for_binds();
        assert_eq!(self.members().len(), pods);
        wait_for("every gang to be whole, with nothing held", || {
            let holds = self.scheduler.holds();
            require(holds.is_empty(), holds)
        });
        self.scheduler.wait_metric("lockstep_scheduler_degraded_gangs", &[], 0.0);
    }

    /// Deletes every pod that is not the recording's.
    pub(super) fn clear(&self) {
        let path = format!("/api/v1/namespaces/{OTHERS}/pods?gracePeriodSeconds=0");
        self.lab.client().send("DELETE", &path, &Value::Null);
    }

    /// The recording's pods that have not ended and are not being deleted.
    pub(super) fn members(&self) -> Vec<Value> {
        let mut pods = self.lab.client().list::<Value>(&format!("/api/v1/namespaces/{NAMESPACE}/pods"));
        pods.retain(|pod| {
            let phase = &pod["status"]["phase"];
            (phase == "Pending" || phase == "Running") && pod["metadata"]["deletionTimestamp"].is_null()
        });
        pods
    }

    /// Plays up to the first event for which `goes_on` is false.
    #[track_caller]
    pub(super) fn play_while(&mut self, goes_on: impl Fn(&Value) -> bool) {
        while let Some(event) = self.player.events.pop_front_if(|event| goes_on(event)) {
            self.player.play(&self.lab, &event);
            // The scheduler gets the time to give away whatever an event may have freed.
            if event["type"] != "MODIFIED" || event["patch"]["status"]["phase"] == "Failed" {
                self.assert_room_is_kept(&json!([event["at"], event["type"], event["kind"], event["name"]]));
            }
        }
    }

    #[track_caller]
    fn assert_room_is_kept(&self, after: &Value) {
        // It is bound after the older pods have had their turn, and far sooner than `catch_up` would hear a reason.
        let sentinel = pod("sentinel").namespace(OTHERS);
        self.lab.create(&sentinel);
        self.lab.wait_bound(&sentinel);
        self.lab.delete(&sentinel);
        let pods = self.lab.pods();
        let bound = pods.iter().filter(|pod| pod.name.starts_with("queued") && pod.node.is_some()).count();
        assert!(bound <= self.released, "queued pods took the gang's room after {after}: {pods:#?}");
    }
}

fn filler(node: &str) -> Pods {
    pod(&format!("filler-{node}")).namespace(OTHERS).gpus(8).on(node)
}

/// More than three nodes can take.
pub(super) fn queue() -> Pods {
    pods("queued", 25).namespace(OTHERS).gpus(1)
}
