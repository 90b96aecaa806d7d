//! Each way to declare a gang, in each order of arrival, with and without the CRDs.

use lockstep_tests::*;

const POD_GROUPS: [Dialect; 2] = [Dialect::Koordinator, Dialect::SchedulerPlugins];
const ALL: [Dialect; 4] =
    [Dialect::Annotations, Dialect::Labels, Dialect::Koordinator, Dialect::SchedulerPlugins];

fn name(dialect: Dialect) -> String {
    format!("{dialect:?}").to_lowercase()
}

fn trio(dialect: Dialect) -> Pods {
    gang(&name(dialect), 3).dialect(dialect)
}

#[test]
fn a_gang_waits_for_its_last_pod() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    for dialect in ALL {
        let gang = trio(dialect);
        lab.submit(&gang.numbered(0..2));
        lab.wait_pending(&gang.numbered(0..2), &format!("gang ml/{} needs 3 pods, 2 exist", name(dialect)));
        lab.create(&gang.numbered(2..3));
        lab.wait_bound(&gang);
    }
}

#[test]
fn pods_wait_for_their_pod_group() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    for dialect in POD_GROUPS {
        let gang = trio(dialect);
        lab.create(&gang);
        lab.wait_pending(&gang, &format!("waits for PodGroup ml/{}", name(dialect)));
        lab.create(&gang.pod_group());
        lab.wait_bound(&gang);
    }
}

#[test]
fn a_pod_group_may_arrive_between_its_pods() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    for gang in POD_GROUPS.map(trio) {
        lab.create(&gang.numbered(0..2));
        lab.wait_pending(&gang.numbered(0..2), "waits for PodGroup");
        lab.create(&gang.pod_group());
        lab.wait_pending(&gang.numbered(0..2), "needs 3 pods, 2 exist");
        lab.create(&gang.numbered(2..3));
        lab.wait_bound(&gang);
    }
}

#[test]
fn gangs_may_precede_the_scheduler_and_the_nodes() {
    let lab = Lab::new();
    let gangs = ALL.map(trio);
    for gang in &gangs {
        lab.submit(gang);
    }
    let _scheduler = lab.scheduler();
    lab.wait_pending(&gangs, "needs 3 pods");

    lab.create(&nodes("n", 1));
    lab.wait_bound(&gangs);
}

#[test]
fn lowering_a_pod_groups_minimum_releases_its_pods() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    for two in POD_GROUPS.map(|dialect| trio(dialect).numbered(0..2)) {
        lab.submit(&two);
        lab.wait_pending(&two, "needs 3 pods, 2 exist");
        lab.patch(&two.pod_group(), json!({"spec": {"minMember": 2}}));
        lab.wait_bound(&two);
    }
}

#[test]
fn a_recreated_pod_group_finds_its_pods_again() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    let two = trio(Dialect::Koordinator).numbered(0..2);
    lab.submit(&two);
    lab.wait_pending(&two, "needs 3 pods, 2 exist");

    lab.delete(&two.pod_group());
    lab.wait_pending(&two, "waits for PodGroup");
    lab.create(&two.clone().minimum(2).pod_group());
    lab.wait_bound(&two);
}

#[test]
fn a_pod_group_overrides_annotations_of_the_same_name() {
    let lab = Lab::new();
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    let two = gang("train", 3).numbered(0..2);
    lab.create(&two);
    lab.wait_pending(&two, "needs 3 pods, 2 exist");

    lab.create(&gang("train", 2).dialect(Dialect::Koordinator).pod_group());
    lab.wait_bound(&two);
}

#[test]
fn crds_may_be_absent_then_installed_then_removed() {
    let lab = Lab::with(Crds::None);
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();
    let annotated = trio(Dialect::Annotations);
    let grouped = POD_GROUPS.map(trio);
    lab.create(&annotated);
    lab.create(&grouped);
    lab.wait_bound(&annotated);
    lab.wait_pending(&grouped, "waits for PodGroup");

    lab.install_crds(&Crds::Ours);
    lab.create(&grouped.each_ref().map(Pods::pod_group));
    lab.wait_bound(&grouped);

    let short =
        POD_GROUPS.map(|dialect| gang(&format!("short-{}", name(dialect)), 1).dialect(dialect).minimum(2));
    for gang in &short {
        lab.submit(gang);
    }
    lab.wait_pending(&short, "needs 2 pods, 1 exist");
    lab.remove_crds();
    lab.wait_pending(&short, "waits for PodGroup");
    let later = gang("later", 2);
    lab.create(&later);
    lab.wait_bound(&later);
}

#[test]
fn one_crd_works_without_the_other() {
    let lab = Lab::with(Crds::None);
    let folder = scratch_dir();
    let file = "scheduling.x-k8s.io_podgroups.yaml";
    std::fs::copy(repository().join("charts/lockstep/crds").join(file), folder.path().join(file)).unwrap();
    lab.install_crds(&Crds::In(folder.path().into()));
    lab.create(&nodes("n", 1));
    let _scheduler = lab.scheduler();

    let gang = trio(Dialect::SchedulerPlugins);
    lab.submit(&gang);
    lab.wait_bound(&gang);
}
