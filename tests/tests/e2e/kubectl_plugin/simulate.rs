//! `simulate`, on what the real kubectl prints.

use super::*;

#[test]
fn a_dump_gives_the_live_answer_and_its_remedy_works() {
    let lab = Lab::new();
    let (scheduler, _) = fragmented(&lab);
    lab.create(&pod("stray").scheduler("default-scheduler"));
    let dump_of = |kinds, format| {
        let get = ["get", kinds, "-A", "-o", format];
        Launch::kubernetes("kubectl")
            .env("KUBECONFIG", lab.kubeconfig())
            .args(get)
            .run(b"")
            .success()
            .to_owned()
    };
    let (yaml, json) =
        ["yaml", "json"].map(|format| dump_of("nodes,pods,podgroups.scheduling.x-k8s.io", format)).into();
    let simulate = |dump: &str, line: &str| {
        kubectl_gang().args(["simulate", "--cluster", "-"]).args(line.split_whitespace()).run(dump.as_bytes())
    };

    let live = gang_says(&lab, &scheduler, "why train -n ml -o json", "").json();
    let now = live["time"].as_str().unwrap();
    assert_eq!(simulate(&yaml, &format!("--now {now} why train -o json")).json(), live);
    assert_eq!(simulate(&yaml, "why train"), simulate(&json, "why train"));
    assert_has(simulate(&yaml, "").success(), &["ml train Waits 0/2", "0 of 1 job would start"]);

    let remedies = live["remedies"].as_array().unwrap();
    let change = &remedies.iter().find(|remedy| remedy["change"]["type"] == "AddNodes").unwrap()["change"];
    let add = format!("--add-nodes {}={}", change["like"].as_str().unwrap(), change["count"]);
    assert_has(simulate(&yaml, &add).success(), &["ml train Starts 2/2 2"]);
    assert_has(simulate(&yaml, "--add-nodes n-0=1").success(), &["Waits", "1 fit"]);
    assert_has(simulate(&yaml, "--remove-node n-0 list").success(), &["2 nodes lack"]);

    let fit = |dump: &str, config: &str, pods: &Pods| {
        let plugin = kubectl_gang().args(["simulate"]).file("cluster", dump).file("config", config);
        plugin.args(["fit", "-f-"]).run(list(pods).to_string().as_bytes())
    };
    let urgent = gang("urgent", 1).gpus(8).priority(Priority::Urgent).spec(json!({"priority": 2000}));
    let preempting = |on| coscheduling_config(json!({"enablePreemption": on}));
    assert_eq!(fit(&yaml, &preempting(false), &urgent).code, Some(1));
    assert_has(fit(&yaml, &preempting(true), &urgent).success(), &["It would evict 1 pod"]);

    simulate(&yaml, "--remove-node n-9").assert_error(&["--remove-node", "no node \"n-9\""]);
    simulate(&yaml, "why nothing").assert_error(&["no gang or pod \"nothing\""]);
    simulate(&yaml, "why stray-0 -n ml").assert_error(&["pod ml/stray-0", "\"default-scheduler\""]);
    lab.create(&gang("grouped", 1).dialect(Dialect::SchedulerPlugins));
    let partial = simulate(&dump_of("nodes,pods", "yaml"), "");
    assert_has(&partial.err, &["add podgroups.scheduling.x-k8s.io to kubectl get"]);
    simulate("NAME STATUS\nn-0 Ready\n", "").assert_error(&["standard input", "-o yaml"]);
    simulate("", "").assert_error(&["no nodes", "kubectl get"]);
    fit(&yaml, "kind: Pod", &urgent).assert_error(&["config.yaml", "KubeSchedulerConfiguration"]);
}
