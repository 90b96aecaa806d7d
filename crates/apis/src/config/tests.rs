use std::path::PathBuf;
use std::time::Duration;

use super::*;
use crate::gang::MatchPolicy;

const HEADER: &str = "apiVersion: kubescheduler.config.k8s.io/v1\nkind: KubeSchedulerConfiguration\n";

fn parse(body: &str) -> Result<SchedulerConfig, ConfigError> {
    SchedulerConfig::parse(format!("{HEADER}{body}").as_bytes())
}

fn with_args(plugin: &str, args: &str) -> String {
    format!("profiles: [{{pluginConfig: [{{name: Other}}, {{name: {plugin}, args: {{{args}}}}}]}}]")
}

fn profile(body: &str) -> Profile {
    parse(body).unwrap().profiles.remove(0)
}

fn coscheduling(args: &str) -> CoschedulingArgs {
    profile(&with_args("Coscheduling", args)).coscheduling
}

fn with_plugins(plugins: &str) -> Profile {
    profile(&format!("profiles: [{{plugins: {{{plugins}}}}}]"))
}

#[track_caller]
fn assert_refused(body: &str, path: &str, words: &str) {
    let message = parse(body).expect_err(body).to_string();
    assert!(message.starts_with(&format!("{path}: ")) && message.contains(words), "{body}\n{message}");
}

#[track_caller]
fn assert_args_refused(plugin: &str, args: &str, path: &str, words: &str) {
    assert_refused(&with_args(plugin, args), &format!("profiles[0].pluginConfig[1].args.{path}"), words);
}

#[test]
fn what_is_left_out_or_null_takes_its_default() {
    for body in [
        "",
        "profiles: []\nextenders: []",
        "profiles: [{}]",
        "profiles:\nleaderElection: ~\nclientConnection: {qps: null, kubeconfig: ''}",
        "profiles: [{schedulerName: null, plugins: {score: {enabled: null}}, pluginConfig: null}]",
        "leaderElection: {leaseDuration: 0s, resourceName: ''}",
    ] {
        assert_eq!(parse(body), Ok(SchedulerConfig::default()), "{body}");
    }
    let config = SchedulerConfig::default();
    assert_eq!(config.profiles[0].scheduler_name, "koord-scheduler");
    assert_eq!(config.profiles[0].coscheduling.default_timeout, Duration::from_secs(600));
    assert_eq!(config.leader_election.resource_namespace, "koordinator-system");
    assert_eq!(coscheduling("defaultTimeout: null"), CoschedulingArgs::default());
}

#[test]
fn the_wrong_sort_of_file_is_called_that() {
    let error = |text: &str| SchedulerConfig::parse(text.as_bytes()).unwrap_err().to_string();
    assert_eq!(error("# nothing\n"), "expected one KubeSchedulerConfiguration document, found 0");
    assert!(error(&format!("{HEADER}---\n{HEADER}")).ends_with("found 2"));
    assert_eq!(error("- a"), "top level: expected an object, found a list");
    assert_eq!(
        error("apiVersion: v1\nkind: ConfigMap\ndata: {}"),
        "kind: expected KubeSchedulerConfiguration, found \"ConfigMap\""
    );
    assert!(error(&HEADER.replace("/v1", "/v1beta1")).contains("kubescheduler.config.k8s.io/v1beta3"));
    for version in ["/v1beta2", "/v1beta3"] {
        SchedulerConfig::parse(HEADER.replace("/v1", version).as_bytes()).unwrap();
    }
}

#[test]
fn bad_fields_are_named_with_what_is_allowed() {
    for (body, path, words) in [
        ("profile: []", "profile", "unknown field; allowed fields: apiVersion, kind,"),
        ("\"a\\nb\": 1", "a\\nb", "unknown field"),
        ("profiles: {}", "profiles", "expected a list, found an object"),
        ("leaderElection: [false]", "leaderElection", "expected an object, found a list"),
        ("leaderElection: {typo: null}", "leaderElection.typo", "unknown field"),
        ("profiles: [a]", "profiles[0]", "expected an object"),
        ("profiles: [{schedulername: a}]", "profiles[0].schedulername", "schedulerName"),
        ("profiles: [{}, {schedulerName: koord-scheduler}]", "profiles[1].schedulerName", "also named"),
        ("profiles: [{plugins: {scores: {}}}]", "profiles[0].plugins.scores", "preScore, score"),
        ("profiles: [{plugins: {bind: {enable: []}}}]", "profiles[0].plugins.bind.enable", "enabled"),
        ("profiles: [{pluginConfig: [{args: {}}]}]", "profiles[0].pluginConfig[0].name", "found nothing"),
        ("profiles: [{pluginConfig: [{name: A}, {name: A}]}]", "profiles[0].pluginConfig[1].name", "already"),
        ("extenders: [{urlPrefix: x}]", "extenders", "not supported"),
        ("percentageOfNodesToScore: 101", "percentageOfNodesToScore", "from 0 to 100, found 101"),
        ("clientConnection: {qps: fast}", "clientConnection.qps", "a number"),
        ("clientConnection: {burst: -1}", "clientConnection.burst", "from 0"),
        ("leaderElection: {leaderElect: 'false'}", "leaderElection.leaderElect", "true or false"),
        ("leaderElection: {resourceLock: endpoints}", "leaderElection.resourceLock", "leases"),
        ("leaderElection: {resourceName: a/b}", "leaderElection.resourceName", "lower-case"),
        ("leaderElection: {resourceNamespace: a.b}", "leaderElection.resourceNamespace", "lower-case"),
        (
            "leaderElection: {leaseDuration: 5s}",
            "leaderElection.leaseDuration",
            "renewDeadline, which is 10s",
        ),
        ("leaderElection: {retryPeriod: 10s}", "leaderElection.renewDeadline", "retryPeriod"),
    ] {
        assert_refused(body, path, words);
    }
    for (enabled, path, words) in [
        ("{name: A, weight: -1}", "[0].weight", "from 0"),
        ("{name: '*'}", "[0].name", "only under disabled"),
        ("{name: A}, {name: A}", "[1].name", "already"),
    ] {
        let body = format!("profiles: [{{plugins: {{score: {{enabled: [{enabled}]}}}}}}]");
        assert_refused(&body, &format!("profiles[0].plugins.score.enabled{path}"), words);
    }
}

#[test]
fn settings_without_effect_load_with_a_warning_each() {
    let config = parse(
        "parallelism: 16\npercentageOfNodesToScore: 50\npodInitialBackoffSeconds: 1\npodMaxBackoffSeconds: 10\n\
         delayCacheUntilActive: true\nenableProfiling: true\nenableContentionProfiling: false\n\
         healthzBindAddress: 0.0.0.0:10251\nmetricsBindAddress: ''\n\
         leaderElection: {resourceLock: endpointsleases}\n\
         clientConnection: {contentType: application/vnd.kubernetes.protobuf, acceptContentTypes: ''}\n\
         profiles: [{percentageOfNodesToScore: 100, plugins: {permit: {disabled: [{name: Coscheduling}]}}}]",
    )
    .unwrap();
    assert_eq!(config.warnings.len(), 10, "{:#?}", config.warnings);
    assert_eq!(config.warnings[0], "percentageOfNodesToScore has no effect: every node is scored");

    let args = "podGroupBackoffSeconds: 1, podGroupRejectPercentage: 10, deniedPGExpirationTimeSeconds: 3, \
        podGroupGCIntervalSeconds: 1, podGroupExpirationTimeSeconds: 1, kubeMaster: m, kubeConfigPath: p";
    assert_eq!(parse(&with_args("Coscheduling", args)).unwrap().warnings.len(), 7);
}

#[test]
fn coscheduling_reads_every_spelling() {
    let expected = CoschedulingArgs {
        default_timeout: Duration::from_secs(90),
        controller_workers: 4,
        skip_check_schedule_cycle: true,
        ..CoschedulingArgs::default()
    };
    let current = "defaultTimeout: 1m30s, controllerWorkers: 4, skipCheckScheduleCycle: true";
    let early = "defaultTimeoutSeconds: 90s, ControllerWorkers: 4, SkipCheckScheduleCycle: true";
    for args in [current, early, &format!("{current}, {early}, permitWaitingTimeSeconds: 90")] {
        assert_eq!(coscheduling(args), expected, "{args}");
    }
    assert_eq!(coscheduling("permitWaitingTimeSeconds: 10").default_timeout, Duration::from_secs(10));
    assert_eq!(coscheduling("permitWaitingTimeSeconds: 0"), CoschedulingArgs::default());
    assert_eq!(coscheduling("defaultTimeout: 0s").default_timeout, Duration::ZERO);
    assert_eq!(
        coscheduling("defaultMatchPolicy: only-waiting").default_match_policy,
        Some(MatchPolicy::OnlyWaiting)
    );
}

#[test]
fn coscheduling_refuses_bad_values() {
    for (args, path, words) in [
        ("defaultTimeout: -1s", "defaultTimeout", "coeSchedulingArgs DefaultTimeoutSeconds invalid"),
        ("defaultTimeoutSeconds: 600", "defaultTimeoutSeconds", "with a unit"),
        ("defaultTimeout: ''", "defaultTimeout", "with a unit"),
        ("controllerWorkers: 0", "controllerWorkers", "coeSchedulingArgs ControllerWorkers invalid"),
        ("ControllerWorkers: 1.5", "ControllerWorkers", "found 1.5"),
        ("controllerWorkers: 1, ControllerWorkers: 2", "ControllerWorkers", "contradicts controllerWorkers"),
        ("defaultTimeout: 1m, permitWaitingTimeSeconds: 5", "permitWaitingTimeSeconds", "says \"1m\""),
        ("permitWaitingTimeSeconds: -1", "permitWaitingTimeSeconds", "from 0"),
        ("podGroupRejectPercentage: 101", "podGroupRejectPercentage", "to 100"),
        ("defaultMatchPolicy: always", "defaultMatchPolicy", MatchPolicy::ALLOWED),
        ("defaultTimeOut: 1s", "defaultTimeOut", "defaultTimeout"),
        ("kind: NodeAffinityArgs", "kind", "expected CoschedulingArgs"),
    ] {
        assert_args_refused("Coscheduling", args, path, words);
    }
}

#[test]
fn scoring_strategies_are_defaulted_and_validated() {
    let read = |args| profile(&with_args("NodeResourcesFit", args)).node_resources_fit.scoring_strategy;
    let most = read("scoringStrategy: {type: MostAllocated}");
    assert_eq!(most.kind, ScoringStrategyType::MostAllocated);
    assert_eq!(most.resources, ScoringStrategy::default().resources);
    let gpus = read("scoringStrategy: {resources: [{name: nvidia.com/gpu}]}");
    assert_eq!(gpus.resources, [ResourceWeight { name: "nvidia.com/gpu".into(), weight: 1 }]);

    assert_args_refused(
        "NodeResourcesFit",
        "ignoredResourceGroups: [a/b]",
        "ignoredResourceGroups[0]",
        "'/'",
    );
    assert_args_refused(
        "NodeResourcesFit",
        "ignoredResources: [a b]",
        "ignoredResources[0]",
        "resource name",
    );
    for (strategy, path, words) in [
        ("type: Packed", "type", "LeastAllocated, MostAllocated, RequestedToCapacityRatio"),
        ("resources: [{name: cpu, weight: 101}]", "resources[0].weight", "to 100"),
        ("type: RequestedToCapacityRatio", "requestedToCapacityRatio.shape", "at least one"),
        (
            "requestedToCapacityRatio: {shape: [{score: 11}]}",
            "requestedToCapacityRatio.shape[0].score",
            "to 10",
        ),
        (
            "requestedToCapacityRatio: {shape: [{utilization: 5}, {utilization: 5}]}",
            "requestedToCapacityRatio.shape[1].utilization",
            "previous",
        ),
    ] {
        let args = format!("scoringStrategy: {{{strategy}}}");
        assert_args_refused("NodeResourcesFit", &args, &format!("scoringStrategy.{path}"), words);
    }
}

#[test]
fn added_affinity_is_read_strictly() {
    const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";
    assert_args_refused("NodeAffinity", "addedAffinity: {required: {}}", "addedAffinity.required", REQUIRED);
    for (term, path, words) in [
        ("matchExpression: []", "matchExpression", "matchExpressions"),
        ("matchExpressions: [{key: a, operator: in}]", "matchExpressions[0].operator", "In, NotIn"),
        ("matchExpressions: [{key: a, operator: In, value: b}]", "matchExpressions[0].value", "values"),
        ("matchExpressions: [{key: a, operator: In}]", "matchExpressions[0].values", "at least one"),
        (
            "matchExpressions: [{key: a, operator: Gt, values: [1]}]",
            "matchExpressions[0].values[0]",
            "string",
        ),
        ("matchExpressions: [{key: a, operator: Gt, values: [b]}]", "matchExpressions[0].values", "integer"),
        ("matchFields: [{key: a, operator: In, values: [b]}]", "matchFields[0].key", "metadata.name"),
    ] {
        let args = format!("addedAffinity: {{{REQUIRED}: {{nodeSelectorTerms: [{{{term}}}]}}}}");
        let path = format!("addedAffinity.{REQUIRED}.nodeSelectorTerms[0].{path}");
        assert_args_refused("NodeAffinity", &args, &path, words);
    }
}

#[test]
fn plugins_resolve_as_in_kube_scheduler() {
    // `P` stands for TaintToleration, which filters and has weight 3 by default.
    for (plugins, filters, weight) in [
        ("", true, Some(3)),
        ("multiPoint: {disabled: [{name: P}]}", false, None),
        ("multiPoint: {disabled: [{name: '*'}]}", false, None),
        ("multiPoint: {disabled: [{name: '*'}], enabled: [{name: P, weight: 7}]}", true, Some(7)),
        ("multiPoint: {enabled: [{name: P}]}", true, Some(1)),
        ("score: {disabled: [{name: '*'}]}", true, None),
        ("filter: {disabled: [{name: P}]}", false, Some(3)),
        ("score: {enabled: [{name: P, weight: 0}]}", true, Some(1)),
        ("score: {disabled: [{name: P}], enabled: [{name: P, weight: 9}]}", true, Some(9)),
        (
            "score: {enabled: [{name: P, weight: 9}]}, multiPoint: {enabled: [{name: P, weight: 5}]}",
            true,
            Some(9),
        ),
        ("score: {disabled: [{name: '*'}]}, multiPoint: {enabled: [{name: P, weight: 5}]}", true, None),
        ("filter: {enabled: [{name: P}]}, multiPoint: {disabled: [{name: '*'}]}", true, None),
    ] {
        let profile = with_plugins(&plugins.replace("name: P", "name: TaintToleration"));
        let resolved = (profile.filters("TaintToleration"), profile.score_weight("TaintToleration"));
        assert_eq!(resolved, (filters, weight), "{plugins}");
    }
    let default = Profile::default();
    assert_eq!(default.score_weight("NodePorts"), None);
    assert!(!default.filters("ImageLocality") && !default.filters("Reservation"));
}

#[test]
fn other_plugins_are_named_once_and_their_arguments_unread() {
    let profile = profile(
        "profiles: [{plugins: {filter: {enabled: [{name: B}], disabled: [{name: C}]}, \
         score: {enabled: [{name: B}]}}, pluginConfig: [{name: B, args: 3}, {name: A, args: {any: thing}}]}]",
    );
    assert_eq!(profile.named_plugins().collect::<Vec<_>>(), ["A", "B"]);
    assert_eq!(Profile::default().named_plugins().count(), 0);
}

#[test]
fn the_effective_configuration_reads_back_the_same() {
    let config = parse(
        r#"
leaderElection: {leaderElect: false, leaseDuration: 1m, resourceName: mine}
clientConnection: {kubeconfig: /etc/kubeconfig, qps: 12.5, burst: 20}
profiles:
- &first
  schedulerName: a
  plugins: {multiPoint: {disabled: [{name: NodePorts}]}, score: {enabled: [{name: NodeAffinity, weight: 8}]}}
  pluginConfig:
  - {name: Coscheduling, args: {defaultTimeoutSeconds: 45s, defaultMatchPolicy: waiting-and-running}}
  - name: NodeResourcesFit
    args:
      ignoredResources: [example.com/a]
      ignoredResourceGroups: [example.org]
      scoringStrategy:
        type: RequestedToCapacityRatio
        requestedToCapacityRatio: {shape: [{utilization: 0, score: 0}, {utilization: 100, score: 10}]}
  - name: NodeAffinity
    args:
      addedAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms: [{matchExpressions: [{key: pool, operator: Exists, values: null}]}]
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 5, preference: {matchFields: [{key: metadata.name, operator: In, values: [n1]}]}}
- {<<: *first, schedulerName: b}
"#,
    )
    .unwrap();
    let shown = serde_json::to_value(&config).unwrap();
    let again = SchedulerConfig::parse(shown.to_string().as_bytes()).unwrap();
    assert_eq!(serde_json::to_value(&again).unwrap(), shown);
    assert_eq!(again.leader_election, config.leader_election);
    assert_eq!(again.client_connection.qps, Some(12.5));

    let (before, after) = (&config.profiles[0], &again.profiles[1]);
    assert_eq!(after.scheduler_name, "b");
    assert_eq!(after.coscheduling, before.coscheduling);
    assert_eq!(after.node_resources_fit, before.node_resources_fit);
    assert!(after.added_affinity.is_some() && after.added_affinity == before.added_affinity);
    assert!(!after.filters("NodePorts"));
    assert_eq!(after.score_weight("NodeAffinity"), Some(8));
    assert_eq!(after.score_weight("TaintToleration"), Some(3));
}

#[test]
fn the_files_of_koordinators_charts_load() {
    let Some(data) = std::env::var_os("LOCKSTEP_DATA").map(PathBuf::from) else {
        // The test harness would swallow `eprintln!`.
        let line = b"SKIPPED Koordinator's configs: the public data is missing; run hack/fetch-data\n";
        return std::io::Write::write_all(&mut std::io::stderr(), line).unwrap();
    };
    for version in ["v1.0.0", "v1.5.0", "v1.8.0"] {
        let path = data.join(format!("config/koord-scheduler-{version}.yaml"));
        let bytes = std::fs::read(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
        let config = SchedulerConfig::parse(&bytes).unwrap_or_else(|error| panic!("{version}: {error}"));
        assert_eq!(config.leader_election, LeaderElection::default());
        let [profile] = config.profiles.as_slice() else { panic!("{version}: expected one profile") };
        assert_eq!(profile.scheduler_name, "koord-scheduler");
        assert_eq!(profile.node_resources_fit.scoring_strategy.resources.len(), 4);
        assert_eq!(profile.coscheduling.enable_preemption, version == "v1.8.0");
        assert_eq!(profile.score_weight("Reservation"), Some(5000));
        assert!(profile.filters("NodeResourcesFit"));
    }
}

#[test]
fn load_aware_arguments_are_checked_as_upstream_checks_them() {
    for (args, path, words) in [
        ("nodeMetricExpirationSeconds: 0", "nodeMetricExpirationSeconds", "from 1"),
        ("resourceWeights: {cpu: 0}", "resourceWeights.cpu", "from 1 to 100"),
        ("resourceWeights: {nvidia.com/gpu: 1}", "estimatedScalingFactors.nvidia.com/gpu", "has a weight"),
        ("dominantResourceWeight: 101", "dominantResourceWeight", "from 0 to 100"),
        ("usageThresholds: {memory: 101}", "usageThresholds.memory", "from 0 to 100"),
        ("usageThresholds: [65]", "usageThresholds", "an object"),
        ("estimatedScalingFactors: {cpu: 0}", "estimatedScalingFactors.cpu", "from 1 to 100"),
        ("estimator: oracle", "estimator", "defaultEstimator"),
        ("aggregated: {usageAggregationType: p75}", "aggregated.usageAggregationType", "p95"),
        ("aggregated: {scoreAggregatedDuration: -1m}", "aggregated.scoreAggregatedDuration", "not negative"),
    ] {
        assert_args_refused("LoadAwareScheduling", args, path, words);
    }
}

#[test]
fn load_aware_defaults_fill_factors_by_key_and_weights_only_without_a_dominant_one() {
    let read = |args: &str| {
        let plugin = "name: LoadAwareScheduling";
        let body = format!(
            "profiles: [{{plugins: {{score: {{enabled: [{{{plugin}}}]}}}}, pluginConfig: [{{{plugin}, args: {args}}}]}}]"
        );
        profile(&body).load_aware().unwrap().clone()
    };
    assert_eq!(read("{}"), LoadAwareArgs::default());
    let args =
        read("{estimatedScalingFactors: {cpu: 50}, dominantResourceWeight: 1, usageThresholds: {cpu: 40}}");
    assert_eq!(["cpu", "memory"].map(|name| args.factors.get(name)), [Some(50), Some(70)]);
    assert_eq!(
        (args.weights.has_any(), args.thresholds.plain.as_ref().unwrap().get("memory")),
        (false, None)
    );
    assert_eq!(read(&args.to_json().to_string()), args);
    assert_eq!(profile(&with_args("LoadAwareScheduling", "")).load_aware(), None);
}

#[test]
fn default_spread_constraints_are_checked() {
    let list = |constraints: &str| format!("defaultingType: List, defaultConstraints: [{constraints}]");
    let zone = "maxSkew: 2, topologyKey: zone, whenUnsatisfiable: DoNotSchedule";
    let args = list(&format!("{{{zone}, nodeAffinityPolicy: '', nodeTaintsPolicy: Honor}}"));
    let read = &profile(&with_args("PodTopologySpread", &args)).pod_topology_spread.default_constraints[0];
    assert!(read.max_skew == 2 && read.is_required && read.honors_node_affinity && read.honors_taints);
    for (args, path, words) in [
        (format!("defaultConstraints: [{{{zone}}}]"), "defaultingType", "expected List"),
        (list(&format!("{{{zone}}}, {{{zone}}}")), "defaultConstraints[1]", "earlier"),
        (list("{topologyKey: zone}"), "defaultConstraints[0].maxSkew", "found nothing"),
        (list("{nodeTaintsPolicy: honor}"), "defaultConstraints[0].nodeTaintsPolicy", "Honor, Ignore, found"),
    ] {
        assert_args_refused("PodTopologySpread", &args, path, words);
    }
}
