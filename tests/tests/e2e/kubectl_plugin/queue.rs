//! `list`, `describe` and `why`.

use super::*;

#[test]
fn a_waiting_gang_is_listed_described_and_explained() {
    let lab = Lab::new();
    let (scheduler, _) = fragmented(&lab);
    let ask = |line| gang_says(&lab, &scheduler, line, "");

    assert_has(
        ask("list -A").success(),
        &["NAMESPACE NAME PHASE", "ml train Waiting 1 0/2 2 16", "needs 2 pods"],
    );
    assert_has(ask("list -n ml -o wide").success(), &["WAITED PRIORITY AGE QUOTA REASON"]);
    let elsewhere = ask("list");
    assert_eq!(
        (elsewhere.success(), &*elsewhere.err),
        ("", "No gangs or waiting pods in namespace default.\n")
    );
    assert_has(ask("describe ml/train").success(), &["Phase: Waiting", "train-0 Waiting train-1 Waiting"]);

    let why = ask("why pod/train-1 -n ml");
    assert_has(
        why.success(),
        &["gang ml/train", "3 nodes lack nvidia.com/gpu", "no node has 8", "add 2 nodes like n-"],
    );
    assert!(!why.out.contains('\u{1b}'));
    let yaml: Value = serde_saphyr::from_str(ask("why train-0 -A -o yaml").success()).unwrap();
    assert_eq!(yaml["shortage"]["scarcity"], "Fragmented");

    // The namespace is that of the chosen context, in whichever file of KUBECONFIG that is.
    let folder = scratch_dir();
    let context = json!({"name": "team", "context": {"cluster": "lab", "user": "admin", "namespace": "ml"}});
    std::fs::write(folder.path().join("more"), json!({"contexts": [context]}).to_string()).unwrap();
    let files =
        std::env::join_paths([&folder.path().join("absent"), lab.kubeconfig(), &folder.path().join("more")]);
    let plugin = lab.kubectl_gang(&scheduler).env("KUBECONFIG", files.unwrap());
    assert_eq!(
        plugin.args(["--context=team", "list", "-ojson"]).run(b"").json()["items"][0]["name"],
        "train"
    );

    let link = folder.path().join("kubectl_complete-gang");
    std::os::unix::fs::symlink(workspace_binary("kubectl-gang"), &link).unwrap();
    let path =
        std::env::join_paths([folder.path(), workspace_binary("kubectl-gang").parent().unwrap()]).unwrap();
    let kubectl =
        Launch::kubernetes("kubectl").env("PATH", path).env("LOCKSTEP_SCHEDULER_URL", scheduler.url());
    assert_eq!(
        kubectl.args(["__complete", "gang", "why", "-n", "ml", "tr"]).run(b"").success(),
        "train\n:4\n"
    );
}

#[test]
fn a_watch_follows_a_gang_from_waiting_to_gone() {
    let lab = Lab::new();
    let (scheduler, train) = fragmented(&lab);
    let watch = |line: &str| lab.kubectl_gang(&scheduler).args(line.split(' ')).start();
    let (listing, description) = (watch("list -n ml -w"), watch("describe train -n ml --watch"));
    let wait_shown =
        |watch: &Daemon, text| wait_for(text, || require(watch.log().contains(text), watch.log()));
    wait_shown(&listing, "Waiting");
    wait_shown(&description, "0 of 2 bound");

    lab.create(&nodes("new", 2).gpus(8));
    wait_shown(&listing, "Started");
    wait_shown(&description, "2 of 2 bound");

    lab.delete(&train);
    lab.delete(&train.pod_group());
    wait_shown(&listing, "Left");
    assert!(description.wait_exit().success() && description.log().ends_with("The job is gone.\n"));
    assert_eq!(listing.log().matches("PHASE").count(), 1);
}

#[test]
fn a_reader_that_has_gone_is_no_error() {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut plugin = std::process::Command::new(workspace_binary("kubectl-gang"));
    let output = plugin.args(["completion", "bash"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
