//! An empty cluster, an unknown job, a standby, a proxy's prefix, a scheduler that goes away, and a degraded gang.

use super::*;

#[test]
fn it_says_when_there_is_nothing_and_outlasts_the_scheduler() {
    let lab = Lab::new();
    let Some(browser) = Browser::start_or_skip() else { return };
    let scheduler = lab.scheduler();
    let root = scheduler.url();
    browser.open(&root);
    browser.wait_text("#queue-state", "No jobs.");
    browser.wait_text("#map-state", "The cluster has no nodes.");
    assert_eq!(browser.value("location.pathname"), "/ui/");
    assert_eq!(browser.texts("#notices"), [""]);
    browser.screenshot("empty");
    assert_clean(&browser, &root, &[]);

    let illegal =
        ["../..", "ml/%2E%2E", "ml/"].map(|fragment| (fragment, "cannot ask for a job of this name"));
    let unknown = ["%zz", "a/b/why?c", "ml/train"].map(|fragment| (fragment, "knows no such job"));
    for (fragment, text) in [illegal, unknown].concat() {
        browser.open(&format!("{root}/ui/#"));
        browser.wait_text("#job", "Choose a job");
        browser.open(&format!("{root}/ui/#{fragment}"));
        browser.wait_text("#job", text);
    }
    browser.screenshot("unknown");
    lab.create(&gang("train", 2));
    refresh_until(&browser, "#members-count", "2");
    refresh_until(&browser, NAMES, "ml/train");
    assert_clean(&browser, &root, &["404"]);

    scheduler.signal(Signal::KILL);
    refresh_until(&browser, "#notices", "The scheduler cannot be reached.");
    assert_eq!(browser.texts(NAMES), ["ml/train"]);
    browser.screenshot("unreachable");

    lab.create(&nodes("n", 2));
    scheduler.restart();
    // Nobody presses Refresh here.
    browser.wait_text("#totals", "0 waiting 1 started 2 nodes");
    browser.wait_text("#marks", "Placed on");
    wait_texts(&browser, "#notices", &[""]);
    assert_clean(&browser, &root, &["net::ERR_", "503"]);

    lab.kubelet().fail(&gang("train", 1));
    refresh_until(&browser, "#totals", "0 started 1 degraded");
    refresh_until(&browser, "#job .callout", "It is below its minimum: pod train-0 failed on node n-");
    browser.screenshot("degraded");
}

#[test]
fn a_standby_answers_under_a_proxys_prefix_and_says_what_it_is() {
    let lab = Lab::new();
    let Some(browser) = Browser::start_or_skip() else { return };
    lab.ensure_namespace("koordinator-system");
    lab.create(&nodes("n", 1).gpus(1));
    lab.create(&gang("train", 2).gpus(1));
    let leader = Scheduler::start(lab.daemon("koord-scheduler"));
    leader.wait_status("/apis/lockstep/v1/jobs", 200);
    let standby = Scheduler::start(lab.daemon("koord-scheduler"));

    // The API server refuses to proxy to loopback, so kubectl's proxy lends the prefix.
    let prefix = "/k8s/api/v1/namespaces/lockstep-system/services/scheduler:http/proxy";
    let proxy = Launch::kubernetes("kubectl").args(["proxy"]).flag("server", standby.url());
    let proxy = proxy.flag("api-prefix", format!("{prefix}/")).serving().start();
    proxy.wait_status(&format!("{prefix}/readyz"), 200);
    let root = format!("{}{prefix}", proxy.url());

    browser.open(&format!("{root}/#ml/train"));
    browser.wait_text("#notices", "This replica is a standby.");
    browser.wait_text("#why .shape", "1 of 2 fit");
    browser.wait_text("#totals", "1 waiting 0 started 1 node");
    browser.screenshot("standby");

    leader.stop(Signal::TERM);
    standby.wait_status("/apis/lockstep/v1/jobs", 200);
    refresh(&browser);
    wait_texts(&browser, "#notices", &[""]);
    assert_clean(&browser, &root, &[]);
}

#[test]
fn the_tree_of_queues_shows_once_there_is_one() {
    let lab = Lab::new();
    let Some(browser) = Browser::start_or_skip() else { return };
    lab.create(&nodes("n", 1).gpus(8));
    let scheduler = lab.scheduler();
    browser.open(&format!("{}/ui/", scheduler.url()));
    browser.wait_text("#queue-state", "No jobs.");
    assert_eq!(browser.texts("#shares"), [""; 0]);

    lab.create(&[elastic_quota("a", 2, 8), elastic_quota("b", 6, 8)]);
    let (borrower, train) = (pod("borrower").gpus(7).in_quota("a"), gang("train", 2).gpus(2).in_quota("b"));
    lab.create(&borrower);
    lab.wait_bound(&borrower);
    lab.create(&train);
    refresh_until(&browser, "#tree", "a 2 8 4 7 5 0 b 6 8 4 0 0 4 1 job waiting, below its minimum");
    browser.open(&format!("{}/ui/#ml/train", scheduler.url()));
    browser.wait_text("#why", "borrowed: 5 by a");
    browser.screenshot("queues");
    assert_clean(&browser, &scheduler.url(), &[]);
}
