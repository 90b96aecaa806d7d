//! How much a node can offer to batch pods. It is never below zero, and never above the node's capacity.

use std::collections::HashSet;

use lockstep_apis::colocation::{
    CapacityPolicy, ColocationNode, Consumer, Load, Reclaim, Report, Strategy, Tier,
};

use crate::cluster::BoundPod;

pub(crate) fn batch_capacity(
    strategy: &Strategy,
    node: &ColocationNode,
    report: &Report,
    pods: &[&BoundPod],
) -> Load {
    let needs = Needs::of(node, report, pods);
    let amount = |reclaim: Reclaim, pick: fn(Load) -> i64| {
        let capacity = i128::from(pick(node.capacity));
        let needed = pick(match reclaim.policy {
            CapacityPolicy::Usage => needs.by_usage,
            CapacityPolicy::Request => needs.by_request,
            CapacityPolicy::MaxUsageRequest => needs.by_larger,
        });
        let margin = capacity * (100 - i128::from(reclaim.percent)) / 100;
        let most = capacity * i128::from(reclaim.cap_percent.unwrap_or(100).min(100)) / 100;
        (capacity - margin - i128::from(needed)).clamp(0, most) as i64
    };
    let whole = Load {
        cpu: amount(strategy.cpu, |load| load.cpu),
        memory: amount(strategy.memory, |load| load.memory),
    };
    whole - node.third_party
}

/// What everything above batch priority needs, under each policy.
struct Needs {
    by_usage: Load,
    by_request: Load,
    by_larger: Load,
}

impl Needs {
    fn of(node: &ColocationNode, report: &Report, pods: &[&BoundPod]) -> Self {
        let counts = |own: &&Consumer| own.tier.is_none_or(Tier::is_above_batch);
        let applications: Load = report.applications.iter().filter(counts).map(|own| own.usage.load).sum();
        // A pod that has gone since the report may have a successor that no report shows yet.
        let present: HashSet<_> = pods.iter().map(|pod| &pod.key).collect();
        let gone = report.pods.iter().filter(counts).filter(|own| !present.contains(&own.key));
        let base =
            (report.system.load + applications).max(node.reserved) + gone.map(|own| own.usage.load).sum();

        let mut needs = Self { by_usage: base, by_request: node.reserved, by_larger: base };
        for pod in pods.iter().filter(|pod| pod.is_above_batch) {
            let used =
                report.pod(&pod.key.namespace, &pod.key.name).map_or(pod.request, |own| own.usage.load);
            let cpu = if pod.has_exclusive_cpus { pod.request.cpu } else { used.cpu };
            needs.by_usage = needs.by_usage + Load { cpu, ..used };
            needs.by_request = needs.by_request + pod.request;
            needs.by_larger = needs.by_larger + used.max(pod.request);
        }
        needs
    }
}

#[cfg(test)]
mod tests {
    use lockstep_apis::{colocation::Section, koordlet::Qos, meta::Key};
    use serde_json::{Value, json};

    use super::*;

    /// So many cores, and as many thousand bytes.
    fn load(amount: i64) -> Load {
        Load { cpu: amount.saturating_mul(1000), memory: amount.saturating_mul(1000) }
    }

    fn key(name: &str) -> Key {
        Key { namespace: "ml".into(), name: name.into() }
    }

    /// A node of 100, whose system uses 7.
    #[derive(Default)]
    struct Case {
        config: Value,
        annotations: Value,
        report: Report,
        pods: Vec<BoundPod>,
    }

    impl Case {
        fn new(config: Value) -> Self {
            let mut case = Self { config, ..Self::default() };
            case.report.system = load(7).into();
            case
        }

        fn pod(mut self, name: &str, tier: Tier, request: Option<i64>, used: Option<i64>) -> Self {
            self.report
                .pods
                .extend(used.map(|used| Consumer::new(key(name), Some(tier), Qos::None, load(used))));
            self.pods.extend(request.map(|request| BoundPod {
                key: key(name),
                is_above_batch: tier.is_above_batch(),
                has_exclusive_cpus: name == "lse",
                request: load(request),
            }));
            self
        }

        fn application(mut self, tier: Tier, used: i64) -> Self {
            self.report.applications.push(Consumer::new(key("yarn"), Some(tier), Qos::None, load(used)));
            self
        }

        fn annotated(self, name: &str, value: Value) -> Self {
            Self { annotations: json!({format!("node.koordinator.sh/{name}"): value.to_string()}), ..self }
        }

        fn offer(&self) -> (i64, i64) {
            let status = json!({"capacity": {"cpu": "100", "memory": "100k"}, "allocatable": {"cpu": "98", "memory": "98k"}});
            let node = json!({"metadata": {"annotations": self.annotations}, "status": status});
            let node = ColocationNode::from_json(&node.to_string()).unwrap();
            let (config, _) = Section::Colocation.parse(&self.config.to_string()).unwrap();
            let pods: Vec<_> = self.pods.iter().collect();
            let offer = batch_capacity(&Strategy::for_node(&config, &node).0, &node, &self.report, &pods);
            (offer.cpu / 1000, offer.memory / 1000)
        }
    }

    #[test]
    fn each_policy_follows_its_formula() {
        let plain = || Case::new(json!({}));
        let larger = || {
            Case::new(
                json!({"cpuCalculatePolicy": "maxUsageRequest", "memoryCalculatePolicy": "maxUsageRequest"}),
            )
        };
        let third_party = |priority| {
            let resources = json!({"kubernetes.io/batch-cpu": "3000", "kubernetes.io/batch-memory": "90k"});
            json!({"allocations": [{"name": "yarn", "priority": priority, "resources": resources}]})
        };
        for (what, case, expected) in [
            ("usage", plain().pod("a", Tier::Prod, Some(40), Some(25)), (28, 33)),
            ("mid pods count", plain().pod("a", Tier::Mid, Some(40), Some(25)), (28, 33)),
            (
                "batch and free do not",
                plain().pod("a", Tier::Batch, Some(9), Some(9)).pod("b", Tier::Free, None, Some(9)),
                (53, 58),
            ),
            ("an unreported pod", plain().pod("a", Tier::Prod, Some(40), None), (13, 18)),
            ("a pod that has gone", plain().pod("a", Tier::Prod, None, Some(25)), (28, 33)),
            ("exclusive CPUs", plain().pod("lse", Tier::Prod, Some(40), Some(25)), (13, 33)),
            ("host applications", plain().application(Tier::Prod, 3).application(Tier::Batch, 30), (50, 55)),
            (
                "a reservation",
                plain().annotated("reservation", json!({"resources": {"cpu": "10", "memory": "5k"}})),
                (50, 58),
            ),
            (
                "the larger",
                larger().pod("a", Tier::Prod, Some(10), Some(2)).pod("b", Tier::Prod, Some(1), Some(5)),
                (38, 43),
            ),
            ("the larger, unreported", larger().pod("a", Tier::Prod, Some(10), None), (43, 48)),
            (
                "request",
                Case::new(json!({"memoryCalculatePolicy": "request"})).pod(
                    "a",
                    Tier::Prod,
                    Some(40),
                    Some(1),
                ),
                (52, 23),
            ),
            (
                "a cap",
                Case::new(json!({"batchCPUThresholdPercent": 20, "batchMemoryThresholdPercent": 90})),
                (20, 58),
            ),
            (
                "others' allocations",
                plain().annotated("thirdPartyAllocations", third_party("koord-batch")),
                (50, 0),
            ),
            (
                "of another tier",
                plain().annotated("thirdPartyAllocations", third_party("koord-mid")),
                (53, 58),
            ),
            ("the floor", plain().pod("a", Tier::Prod, Some(1), Some(90)), (0, 0)),
        ] {
            assert_eq!(case.offer(), expected, "{what}");
        }
    }

    #[test]
    fn no_figure_and_no_setting_yields_more_than_the_node_has() {
        for percent in [0, 100, 10_000] {
            for used in [0, 1, i64::MAX] {
                let config = json!({"cpuReclaimThresholdPercent": percent, "memoryReclaimThresholdPercent": percent, "batchCPUThresholdPercent": 500});
                let mut case = Case::new(config).pod("a", Tier::Prod, Some(used), Some(used)).pod(
                    "b",
                    Tier::Prod,
                    None,
                    Some(used),
                );
                case.report.system = load(used).into();
                let (cpu, memory) = case.offer();
                assert!((0..=100).contains(&cpu) && (0..=100).contains(&memory), "{percent} {used}");
            }
        }
    }
}
