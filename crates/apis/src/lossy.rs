//! Cuts the unreadable fields out of an object, so that the rest of it still counts.

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::value::{RawValue, to_raw_value};

use crate::{meta::Unreadable, text::clip};

type Fields = BTreeMap<String, Box<RawValue>>;

pub(crate) struct ReadablePart {
    /// The object without those fields.
    pub json: String,
    /// Each field that was cut or lost entries, such as `status.startTime`, and why.
    faults: Vec<(String, String)>,
}

impl ReadablePart {
    /// Keeps each field of `metadata`, `spec` and `status` that `Wire` can read, and of a list each such entry.
    pub(crate) fn of<Wire: DeserializeOwned>(json: &str) -> Result<Self, Unreadable> {
        let (mut object, mut faults): (Fields, _) = (serde_json::from_str(json)?, Vec::new());
        for name in ["metadata", "spec", "status"] {
            let Some(section) = object.remove(name) else { continue };
            let Ok(fields) = serde_json::from_str::<Fields>(section.get()) else {
                faults.push((name.to_owned(), "it is not an object".to_owned()));
                continue;
            };
            let mut kept = Fields::new();
            for (field, value) in fields {
                let key = to_raw_value(&field)?;
                let read =
                    |value: &str| serde_json::from_str::<Wire>(&format!(r#"{{"{name}":{{{key}:{value}}}}}"#));
                let Err(error) = read(value.get()) else {
                    kept.insert(field, value);
                    continue;
                };
                faults.push((format!("{name}.{field}"), without_position(&error)));
                let mut entries: Vec<&RawValue> = serde_json::from_str(value.get()).unwrap_or_default();
                entries.retain(|entry| read(&format!("[{entry}]")).is_ok());
                if !entries.is_empty() {
                    kept.insert(field, to_raw_value(&entries)?);
                }
            }
            object.insert(name.to_owned(), to_raw_value(&kept)?);
        }
        Ok(Self { json: serde_json::to_string(&object)?, faults })
    }

    /// Whether a field was cut whose path is `wanted`.
    pub(crate) fn lost(&self, wanted: impl Fn(&str) -> bool) -> bool {
        self.faults.iter().any(|(path, _)| wanted(path))
    }

    /// Names the first field that was cut, and why.
    pub(crate) fn fault(&self) -> Option<String> {
        self.faults.first().map(|(path, cause)| format!("{path} is unreadable: {cause}"))
    }
}

/// The position is one in our own fragment, and would only mislead.
fn without_position(error: &serde_json::Error) -> String {
    let text = error.to_string();
    clip(text.rsplit_once(" at line ").map_or(&text, |(cause, _)| cause), 200)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{
        node::Node,
        pod::{Phase, Pod, Scheduled},
    };

    const TOO_LATE: &str = "9999-12-31T23:59:59Z";

    fn read_lossy(mut spec: Value, status: Value) -> Pod {
        spec["containers"] = json!([{"resources": {"requests": {"cpu": "2"}}}]);
        let json = json!({"metadata": {"uid": "u"}, "spec": spec, "status": status}).to_string();
        assert!(Pod::from_json(&json).is_err());
        Pod::from_json_lossy(&json).unwrap()
    }

    #[test]
    fn a_bound_pod_keeps_all_but_the_unreadable_field_or_entry() {
        let conditions =
            json!([{"lastTransitionTime": TOO_LATE}, {"type": "PodScheduled", "status": "True"}]);
        let status = json!({"phase": "Running", "startTime": TOO_LATE, "conditions": conditions});
        let pod = read_lossy(json!({"nodeName": "n"}), status);
        assert_eq!(pod.needs.requests.iter().collect::<Vec<_>>(), [("cpu", 2000)]);
        assert_eq!((pod.phase, pod.scheduled), (Phase::Running, Scheduled::Yes(None)));
        assert_eq!((pod.node_name.as_deref(), pod.has_partial_spec), (Some("n"), false));
    }

    #[test]
    fn a_waiting_pod_names_the_field() {
        let unresolvable = read_lossy(json!({"affinity": 7}), json!({})).unresolvable.unwrap();
        assert!(
            unresolvable.starts_with("the pod's spec.affinity is unreadable: invalid type"),
            "{unresolvable}"
        );
    }

    #[test]
    fn only_unknown_requests_make_a_pod_take_its_whole_node() {
        for (field, takes_all) in [("initContainers", true), ("overhead", true), ("tolerations", false)] {
            let pod = read_lossy(json!({"nodeName": "n", field: 7}), json!({}));
            assert_eq!((pod.needs.requests.get("pods") > 0, pod.has_partial_spec), (takes_all, true));
        }
    }

    #[test]
    fn a_node_names_the_field() {
        let node = json!({"spec": {"taints": [{}]}, "status": {"allocatable": {"cpu": "1"}}});
        let node = Node::from_json_lossy(&node.to_string()).unwrap();
        assert!(node.unresolvable.unwrap().starts_with("spec.taints is unreadable: missing field"));
        assert_eq!(node.allocatable.get("cpu"), 1000);
    }
}
