//! KubeRay.

use super::*;

#[test]
fn ray_cluster() {
    let Some(site) = Site::with_gpus(2) else { return };
    let group = X_K8S.pod_group("ray", 3, 3);
    let workers = with_init_container(X_K8S.members("ray", "worker", 2));
    let cluster = [X_K8S.members("ray", "head", 1), workers.clone()];
    site.create(&group);
    site.create(&cluster);
    site.wait_pending(&cluster, "needs 3 pods, 2 fit");
    site.add_gpu();
    site.start(&group, &cluster, 3);

    // The operator never updates this group, and the autoscaler's workers follow as they fit.
    let extra = workers.numbered(2..3);
    site.create(&extra);
    site.wait_pending(&extra, "no node fits");
    site.delete(&workers.numbered(0..1));
    site.start(&group, &extra, 3);
    site.delete(&[&cluster[0], &workers.numbered(1..3)]);
    site.wait_group_status(&group, json!({"phase": "Pending", "running": null}));
}

#[test]
fn ray_job_on_volcano() {
    let Some(site) = Site::with_gpus(2) else { return };
    // The submitter counts in minResources, but not in minMember.
    let mut group = VOLCANO.pod_group("ray-job-pg", 2, 3);
    group["spec"]["queue"] = "research".into();
    let member = |role| VOLCANO.members("ray-job-pg", role, 1).label("volcano.sh/queue-name", "research");
    let (cluster, submitter) = ([member("head"), with_init_container(member("worker"))], member("submitter"));
    site.create(&volcano_queue("research", json!({})));
    site.create(&group);
    site.create(&cluster);
    site.wait_pending(&cluster, "needs 3 nvidia.com/gpu for its minResources, 2 free");

    site.add_gpu();
    site.start(&group, &cluster, 2);
    wait_for("its queue to count it", || {
        let status = site.read(&volcano_queue("research", json!({})))[0]["status"].take();
        require(status["allocated"][GPU] == "2", status)
    });
    site.create(&submitter);
    site.start(&group, &submitter, 3);
    site.delete(&cluster);
    site.finish(VOLCANO, &group, &submitter);
}
