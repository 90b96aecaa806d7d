use lockstep_runtime_hook_api::{FailurePolicy, Stage};

use super::*;

fn parse(line: &str) -> Result<Cli, String> {
    Cli::parse(line.split_whitespace().map(OsString::from)).map_err(|error| error.to_string())
}

#[test]
fn the_charts_command_line_gives_one_warning_per_missing_gate() {
    let cli = parse(
        "-addr=:9316 -cgroup-root-dir=/host-cgroup/ \
         -feature-gates=BECPUEvict=true,BEMemoryEvict=true,CgroupReconcile=true,Accelerators=true \
         -runtime-hooks-host-endpoint=/var/run/koordlet/koordlet.sock --logtostderr=true --v=4",
    )
    .unwrap();
    assert_eq!(cli.warnings.len(), 3, "{:?}", cli.warnings);
    assert!(cli.intervals().suppress.and(cli.intervals().evict).is_some());
    assert_eq!(cli.options.addr.port(), 9316);
    assert!(cli.gates.is_on("BatchResource") && !cli.gates.is_on("GPUEnvInject"));
}

#[test]
fn gos_syntax_is_accepted() {
    let cli = parse(
        "-disable-unset-cpu-quota -addr :1 --addr 127.0.0.1:2 -v 4 -enable-nri-runtime-hook=false \
         -kubelet-insecure-tls -kubelet-sync-interval 5s --kubelet-sync-interval=6s -tsdb-path -x \
         -runtime-hooks-disable-stages PreRunPodSandbox -runtime-hooks-disable-stages=PreCreateContainer",
    )
    .unwrap();
    assert!(cli.options.disable_unset_cpu_quota && !cli.options.enable_nri);
    assert_eq!(cli.options.addr.port(), 2);
    assert_eq!(cli.options.disabled_stages(), [Stage::PreRunPodSandbox, Stage::PreCreateContainer]);
    assert_eq!(cli.warnings.len(), 3, "{:?}", cli.warnings);
}

#[test]
fn a_bad_policy_is_named_with_the_allowed_ones() {
    for flag in ["runtime-hooks-failure-policy", "runtime-hooks-plugin-failure-policy"] {
        for value in ["", "fail", "Retry"] {
            let error = parse(&format!("-{flag}={value}")).unwrap_err();
            let cause =
                format!("failure policy type not supported: {value:?}; allowed values are Fail, Ignore");
            assert!(error.contains(flag) && error.contains(&cause), "{error}");
        }
    }
}

#[test]
fn unknown_names_are_refused() {
    let cases = [
        ("-no-such-flag=1", "no-such-flag"),
        ("-leader-elect", "leader-elect"),
        ("-feature-gates=GpuEnvInject=true", "GPUEnvInject"),
        ("-feature-gates=GPUEnvInject", "NAME=true"),
        ("-runtime-hooks-disable-stages=Create", "PreCreateContainer"),
        ("-runtime-hooks-reconcile-interval=0s", "above zero"),
        ("-addr=9316", ":PORT"),
        ("stray", "stray"),
    ];
    for (line, expected) in cases {
        let error = parse(line).unwrap_err();
        assert!(error.contains(expected), "{line}: {error}");
    }
}

#[test]
fn a_named_gate_beats_its_group_and_an_earlier_value() {
    let cli =
        parse("-feature-gates=OOMScoreAdj=true,AllAlpha=true -feature-gates=OOMScoreAdj=false,AllBeta=false")
            .unwrap();
    assert_eq!(
        ["GPUEnvInject", "OOMScoreAdj", "BatchResource"].map(|gate| cli.gates.is_on(gate)),
        [true, false, false]
    );
}

#[test]
fn an_ignored_flag_does_not_swallow_the_next() {
    let cli =
        parse("--xpu-enforce-collect-from-device-infos --collect-typo --runtime-hooks-failure-policy=Fail")
            .unwrap();
    assert_eq!((cli.options.failure_policy, cli.warnings.len()), (FailurePolicy::Fail, 2));
}

#[test]
fn addresses_and_factors_that_cannot_work_are_refused() {
    for arg in [
        "--runtime-hooks-addr=unix:///a.sock",
        "--runtime-hooks-host-endpoint=",
        "--runtime-hooks-nri-backoff-factor=NaN",
    ] {
        let error = Cli::parse([arg.into()]).unwrap_err().to_string();
        assert!(error.contains(arg.split('=').next().unwrap()), "{error}");
    }
}
