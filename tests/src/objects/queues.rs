//! Queues, in each dialect.

use serde_json::{Value, json};

use super::{GPU, Pods, With};

/// The prefix of Koordinator's labels and annotations for quotas.
pub const QUOTA: &str = "quota.scheduling.koordinator.sh";

/// One of Koordinator's ElasticQuotas, with these GPUs.
pub fn elastic_quota(name: &str, min: u64, max: u64) -> Value {
    json!({
        "apiVersion": "scheduling.sigs.k8s.io/v1alpha1",
        "kind": "ElasticQuota",
        "metadata": {"name": name, "namespace": "quotas"},
        "spec": {"min": {GPU: min.to_string()}, "max": {GPU: max.to_string()}},
    })
}

/// The same below a parent.
pub fn child_quota(parent: &str, name: &str, min: u64, max: u64) -> Value {
    elastic_quota(name, min, max).with(json!({"metadata": {"labels": {format!("{QUOTA}/parent"): parent}}}))
}

/// A namespace's ElasticQuota of scheduler-plugins.
pub fn namespace_quota(namespace: &str, min: u64, max: u64) -> Value {
    elastic_quota("quota", min, max)
        .with(json!({"apiVersion": "scheduling.x-k8s.io/v1alpha1", "metadata": {"namespace": namespace}}))
}

/// One of Volcano's Queues.
pub fn volcano_queue(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "scheduling.volcano.sh/v1beta1", "kind": "Queue", "metadata": {"name": name}, "spec": spec})
}

impl Pods {
    /// Puts them in one of Koordinator's ElasticQuotas.
    pub fn in_quota(self, name: &str) -> Self {
        self.label(&format!("{QUOTA}/name"), name)
    }

    /// Puts them in one of Volcano's Queues.
    pub fn in_queue(self, name: &str) -> Self {
        self.annotation("scheduling.volcano.sh/queue-name", name)
    }
}
