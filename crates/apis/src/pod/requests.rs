//! The resources that a pod takes on its node, computed as the kubelet and kube-scheduler do.

use std::collections::BTreeMap;

use super::{
    HostPort, Needs,
    wire::{Container, ContainerStatus, Spec, Status},
};
use crate::{
    meta::StringMap,
    quantity::Quantity,
    resources::{CPU, MEMORY, Resources},
    text::quoted,
};

type Amounts<'a> = BTreeMap<&'a str, Quantity>;

/// What scoring assumes of a container that requests none, so that such pods still spread.
const SCORING_DEFAULTS: [(&str, Quantity); 2] =
    [(CPU, Quantity::from_millis(100)), (MEMORY, Quantity::from_millis((200 << 20) * 1000))];

/// A pod's requests and host ports, and a description of the first request that is unreadable.
pub(super) fn needs(spec: &Spec, status: &Status) -> (Needs, Option<String>) {
    let mut reader = Reader { fault: None };
    let refused = status.resize_refused();
    let main: Vec<_> =
        spec.containers.iter().map(|c| reader.container(c, &status.container_statuses, refused)).collect();
    let init: Vec<_> = (spec.init_containers.iter())
        .map(|c| {
            // Of init containers, only sidecars can be resized.
            let statuses = if c.is_sidecar() { &status.init_container_statuses[..] } else { &[] };
            (c.is_sidecar(), reader.container(c, statuses, refused))
        })
        .collect();
    let pod_level = reader.pod_level(spec, status);
    let overhead = reader.amounts(&spec.overhead);

    let total = |defaults: &[(&'static str, Quantity)], with_pod_level: bool| {
        let mut total = peak(&main, &init, defaults);
        if with_pod_level {
            total.extend(&pod_level);
        }
        add(&mut total, &overhead);
        total
    };
    let requests = total(&[], true);
    let mut scored = total(&SCORING_DEFAULTS, true);
    // With any pod-level request, only a resource that the pod lacks altogether gets the defaults.
    if !pod_level.is_empty() {
        scored.extend(&requests);
    }
    let cpu_and_memory = |amounts: &Amounts| {
        [
            amounts.get(CPU).map_or(0, |cpu| cpu.millis()),
            amounts.get(MEMORY).map_or(0, |memory| memory.units()),
        ]
    };
    let [scored_cpu, scored_memory] = cpu_and_memory(&scored);
    let needs = Needs {
        requests: Resources::from_quantities(requests),
        scored_cpu,
        scored_memory,
        scored_on_arrival: cpu_and_memory(&total(&SCORING_DEFAULTS, false)),
        host_ports: host_ports(spec),
        ..Needs::default()
    };
    (needs, reader.fault)
}

/// The sum of the limits that there are, or the pod's own, with its overhead.
pub(super) fn limits(spec: &Spec) -> Resources {
    let mut reader = Reader { fault: None };
    let main: Vec<_> = spec.containers.iter().map(|c| reader.amounts(&c.resources.limits)).collect();
    let init: Vec<_> =
        spec.init_containers.iter().map(|c| (c.is_sidecar(), reader.amounts(&c.resources.limits))).collect();
    let mut total = peak(&main, &init, &[]);
    total.extend(reader.amounts(&spec.resources.limits));
    let mut overhead = reader.amounts(&spec.overhead);
    overhead.retain(|name, _| total.contains_key(name));
    add(&mut total, &overhead);
    Resources::from_quantities(total)
}

/// The most that the containers request at once. Each init container runs beside the sidecars before it.
fn peak<'a>(
    main: &[Amounts<'a>],
    init: &[(bool, Amounts<'a>)],
    defaults: &[(&'a str, Quantity)],
) -> Amounts<'a> {
    let with_defaults = |amounts: &Amounts<'a>| defaults.iter().copied().chain(amounts.clone()).collect();
    let mut running = Amounts::new();
    let mut peak = Amounts::new();
    for (is_sidecar, amounts) in init {
        let mut at_once = with_defaults(amounts);
        add(&mut at_once, &running);
        raise(&mut peak, &at_once);
        if *is_sidecar {
            running = at_once;
        }
    }
    for amounts in main {
        add(&mut running, &with_defaults(amounts));
    }
    raise(&mut peak, &running);
    peak
}

fn add<'a>(total: &mut Amounts<'a>, more: &Amounts<'a>) {
    for (name, amount) in more {
        total.entry(name).and_modify(|own| *own = *own + *amount).or_insert(*amount);
    }
}

fn raise<'a>(total: &mut Amounts<'a>, floor: &Amounts<'a>) {
    for (name, amount) in floor {
        total.entry(name).and_modify(|own| *own = (*own).max(*amount)).or_insert(*amount);
    }
}

struct Reader {
    fault: Option<String>,
}

impl Reader {
    fn amounts<'a>(&mut self, texts: &'a StringMap) -> Amounts<'a> {
        let mut amounts = Amounts::new();
        for (name, text) in texts {
            match text.parse() {
                Ok(amount) => _ = amounts.insert(name, amount),
                Err(error) => {
                    self.fault.get_or_insert_with(|| {
                        format!("the request for {name} is {}, but {error}", quoted(text))
                    });
                }
            }
        }
        amounts
    }

    /// During an in-place resize, each pod-level request is the larger of what the pod asks for and what it has. The
    /// status also sums up resources that only containers request, and those count by their containers.
    fn pod_level<'a>(&mut self, spec: &'a Spec, status: &'a Status) -> Amounts<'a> {
        let mut amounts = self.amounts(&spec.resources.requests);
        if !amounts.is_empty()
            && let Some(actual) = &status.resources
        {
            let mut granted = self.amounts(&actual.requests);
            raise(&mut granted, &self.amounts(&status.allocated_resources));
            granted.retain(|name, _| amounts.contains_key(name));
            if status.resize_refused() {
                amounts.extend(granted);
            } else {
                raise(&mut amounts, &granted);
            }
        }
        amounts
    }

    /// During an in-place resize, a container takes the larger of what it asks for and what it has.
    fn container<'a>(
        &mut self,
        container: &'a Container,
        statuses: &'a [ContainerStatus],
        refused: bool,
    ) -> Amounts<'a> {
        let mut amounts = self.amounts(&container.resources.requests);
        if let Some(status) = statuses.iter().find(|status| status.name == container.name)
            && let Some(actual) = &status.resources
        {
            if refused {
                amounts.clear();
            }
            raise(&mut amounts, &self.amounts(&actual.requests));
            raise(&mut amounts, &self.amounts(&status.allocated_resources));
        }
        amounts
    }
}

fn host_ports(spec: &Spec) -> Vec<HostPort> {
    let or = |value: &str, default: &str| if value.is_empty() { default.into() } else { value.into() };
    let lasting =
        spec.init_containers.iter().filter(|container| container.is_sidecar()).chain(&spec.containers);
    let mut ports: Vec<_> = lasting
        .flat_map(|container| &container.ports)
        .filter(|port| port.host_port > 0)
        .map(|port| HostPort {
            ip: or(&port.host_ip, HostPort::ANY_IP),
            protocol: or(&port.protocol, "TCP"),
            port: port.host_port,
        })
        .collect();
    ports.sort();
    ports.dedup();
    ports
}
