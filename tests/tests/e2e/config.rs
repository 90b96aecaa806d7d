//! The config file and the command line.

use lockstep_tests::*;

/// A profile with Coscheduling enabled, and with arguments for one plugin.
pub(crate) fn profile(name: &str, plugin: &str, args: Value) -> Value {
    json!({
        "schedulerName": name,
        "plugins": {"multiPoint": {"enabled": [{"name": "Coscheduling"}]}},
        "pluginConfig": [{"name": plugin, "args": args}],
    })
}

fn with_args(plugin: &str, args: Value) -> String {
    scheduler_config(json!({"profiles": [profile(SCHEDULER_NAME, plugin, args)]}))
}

/// Shows that gangs are scheduled as gangs: one that is short waits, and a whole one binds.
#[track_caller]
fn assert_schedules_gangs(lab: &Lab, name: &str) {
    let pair = gang(name, 2);
    lab.create(&pair.numbered(0..1));
    lab.wait_pending(&pair.numbered(0..1), "needs 2 pods");
    lab.create(&pair.numbered(1..2));
    lab.wait_bound(&pair);
}

fn runs_as_the_chart_does(release: &str, extra_flags: &[&str]) {
    let Some(data) = data_or_skip() else { return };
    let lab = Lab::new();
    lab.ensure_namespace("koordinator-system");
    lab.create(&nodes("n", 1));
    let launch = lab
        .daemon("koord-scheduler")
        .args(["--authentication-skip-lookup=true", "--v=4", "--feature-gates="])
        .flag("config", data.join(format!("config/koord-scheduler-{release}.yaml")).display())
        .args(extra_flags);
    let _scheduler = Scheduler::start(launch);

    assert_schedules_gangs(&lab, "train");
    assert!(crate::leadership::holder(&lab).is_some());
}

#[test]
fn the_config_of_chart_1_0_loads_unchanged() {
    runs_as_the_chart_does("v1.0.0", &["--logtostderr=true"]);
}

#[test]
fn the_config_of_chart_1_5_loads_unchanged() {
    runs_as_the_chart_does("v1.5.0", &[]);
}

#[test]
fn the_config_of_chart_1_8_loads_unchanged() {
    runs_as_the_chart_does("v1.8.0", &["--enable-network-topology-manager=true"]);
}

#[test]
fn profiles_share_the_cluster_and_keep_their_own_settings() {
    let lab = Lab::new();
    lab.create(&nodes("n", 2));
    let scoring =
        |name, strategy| profile(name, "NodeResourcesFit", json!({"scoringStrategy": {"type": strategy}}));
    let profiles = [
        scoring("packer", "MostAllocated"),
        scoring("spreader", "LeastAllocated"),
        scoring(SCHEDULER_NAME, "LeastAllocated"),
    ];
    let _scheduler = lab.scheduler_with(&scheduler_config(json!({"profiles": profiles})));
    let pair = |name| gang(name, 2).scheduler(name).request("cpu", 4).request("memory", "16Gi");

    let (spread, packed, stranger) = (pair("spreader"), pair("packer"), pair("stranger"));
    lab.create(&[&stranger, &spread]);
    let nodes = lab.wait_bound(&spread);
    assert_ne!(nodes[0], nodes[1]);
    lab.create(&packed);
    let nodes = lab.wait_bound(&packed);
    assert_eq!(nodes[0], nodes[1]);

    let too_big = gang("big", 2).request("cpu", 24);
    lab.create(&too_big);
    lab.wait_pending(&too_big, "needs 2 pods, 1 fit");
    assert!(lab.states(&stranger).iter().all(|pod| pod.scheduled.is_none()));
}

#[test]
fn a_label_overrides_the_scheduler_name() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    let pod = pod("p").scheduler("other").label("scheduling.koordinator.sh/scheduler-name", SCHEDULER_NAME);
    lab.create(&pod);
    lab.wait_bound(&pod);
}

/// The waiting time that a scheduler with this config gives a gang by default, in seconds.
fn default_timeout(lab: &Lab, config: &str) -> u64 {
    let scheduler = lab.scheduler_with(config);
    let gang = scheduler.wait_status("/apis/v1/plugins/Coscheduling/gang/ml/train", 200).json();
    gang["waitTime"].as_u64().unwrap() / 1_000_000_000
}

#[test]
fn arguments_load_in_every_version_and_spelling() {
    let lab = Lab::new();
    lab.create(&gang("train", 1));
    let current = with_args("Coscheduling", json!({"defaultTimeout": "90s", "controllerWorkers": 2}));
    let early = with_args("Coscheduling", json!({"defaultTimeoutSeconds": "90s", "ControllerWorkers": 2}));
    for version in ["v1", "v1beta3", "v1beta2"] {
        for config in [&current, &early] {
            assert_eq!(default_timeout(&lab, &config.replace("k8s.io/v1", &format!("k8s.io/{version}"))), 90);
        }
    }
    assert_eq!(default_timeout(&lab, &scheduler_config(json!({}))), 600);
}

#[test]
fn editors_habits_do_not_change_a_config() {
    let lab = Lab::new();
    lab.create(&gang("train", 1));
    let clean = std::fs::read_to_string(repository().join("examples/scheduler-config.yaml")).unwrap();
    let messy = format!("\u{feff}---\n# A comment.\n{clean}").replace('\n', "\r\n");
    assert_eq!(default_timeout(&lab, &messy), 300);
}

#[test]
fn a_bad_config_stops_the_start_and_says_what_is_wrong() {
    let lab = Lab::new();
    let twice = profile("twin", "Coscheduling", json!({}));
    let cases: [(String, &[&str]); 11] = [
        (with_args("Coscheduling", json!({"defaultTimeout": "-1s"})), &["defaultTimeout"]),
        (with_args("Coscheduling", json!({"defaultTimeout": "soon"})), &["defaultTimeout", "soon"]),
        (with_args("Coscheduling", json!({"controllerWorkers": 0})), &["controllerWorkers"]),
        (with_args("Coscheduling", json!({"defaultTimeuot": "1s"})), &["defaultTimeuot"]),
        (
            with_args("NodeResourcesFit", json!({"scoringStrategy": {"type": "Fullest"}})),
            &["scoringStrategy", "LeastAllocated", "MostAllocated"],
        ),
        (scheduler_config(json!({"extenders": [{"urlPrefix": "http://127.0.0.1:1"}]})), &["extenders"]),
        (scheduler_config(json!({"profiels": []})), &["profiels"]),
        (scheduler_config(json!({"profiles": [twice, twice]})), &["schedulerName", "twin"]),
        (scheduler_config(json!({})).replace("k8s.io/v1", "k8s.io/v9"), &["apiVersion", "v1beta3"]),
        ("profiles: [unclosed".into(), &[]),
        (String::new(), &[]),
    ];
    for (config, fragments) in cases {
        let scheduler = lab.sole_scheduler().file("config", &config).start();
        assert!(matches!(scheduler.wait_exit().code(), Some(1 | 2)), "{config}");
        for fragment in fragments.iter().chain(&["config.yaml"]) {
            assert!(scheduler.log().contains(fragment), "no {fragment:?} in the complaint about {config}");
        }
    }
}

#[test]
fn a_missing_file_is_named() {
    let lab = Lab::new();
    let no_config = lab.sole_scheduler().flag("config", "absent.yaml");
    let no_kubeconfig = Launch::workspace("koord-scheduler").serving().flag("kubeconfig", "absent.yaml");
    for scheduler in [no_config, no_kubeconfig].map(Launch::start) {
        assert!(!scheduler.wait_exit().success());
        assert!(scheduler.log().contains("absent.yaml"));
    }
}

#[test]
fn an_unknown_plugin_loads_with_one_warning() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let mut profile = profile(SCHEDULER_NAME, "Homemade", json!({"any": "thing"}));
    for point in ["filter", "score"] {
        profile["plugins"][point] = json!({"enabled": [{"name": "Homemade"}]});
    }
    let scheduler = lab.scheduler_with(&scheduler_config(json!({"profiles": [profile]})));

    assert_schedules_gangs(&lab, "train");
    assert_eq!(scheduler.log().lines().filter(|line| line.contains("Homemade")).count(), 1);
}

#[test]
fn flags_override_the_file() {
    let lab = Lab::new();
    lab.ensure_namespace("koordinator-system");
    lab.create(&nodes("n", 1));
    let config =
        json!({"leaderElection": {"leaderElect": true}, "clientConnection": {"kubeconfig": "absent.yaml"}});
    let _scheduler = lab.scheduler_with(&scheduler_config(config));

    assert_schedules_gangs(&lab, "train");
    assert_eq!(crate::leadership::holder(&lab), None);
}

#[test]
fn the_kubeconfig_comes_from_the_file_or_else_the_environment() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let bare = || Launch::workspace("koord-scheduler").serving().flag("leader-elect", false);
    let config = scheduler_config(json!({"clientConnection": {"kubeconfig": lab.kubeconfig()}}));
    let from_file = bare().file("config", config).env("KUBECONFIG", "absent.yaml");
    let from_environment = bare().env("KUBECONFIG", lab.kubeconfig());
    for (name, launch) in [("file", from_file), ("environment", from_environment)] {
        let _scheduler = Scheduler::start(launch);
        assert_schedules_gangs(&lab, name);
    }
}

#[test]
fn port_zero_schedules_without_http() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let launch = Launch::workspace("koord-scheduler").flag("kubeconfig", lab.kubeconfig().display());
    let _scheduler = launch.args(["--leader-elect=false", "--address=127.0.0.1", "--port=0"]).start();
    assert_schedules_gangs(&lab, "train");
}

#[test]
fn configz_shows_the_config_in_force() {
    let lab = Lab::new();
    let config = json!({"leaderElection": {"leaderElect": true}, "profiles": [profile("batch", "Coscheduling", json!({}))]});
    let scheduler = lab.scheduler_with(&scheduler_config(config));

    let shown = &scheduler.get("/configz").json()["componentconfig"];
    assert_eq!(shown["profiles"][0]["schedulerName"], "batch", "{shown}");
    assert_eq!(shown["leaderElection"]["leaderElect"], false, "{shown}");
}
