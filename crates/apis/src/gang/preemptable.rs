//! Volcano's way to protect a pod, or the pods of a PodGroup, from preemption.

use crate::meta::Metadata;

const PREEMPTABLE: &str = "volcano.sh/preemptable";

/// `None` if the object does not say. As in Volcano, the annotation wins over the label, and any value that Go would
/// not read as true protects, an empty one included.
pub(crate) fn read(metadata: &Metadata) -> Option<bool> {
    let value = metadata.annotations.get(PREEMPTABLE).or(metadata.labels.get(PREEMPTABLE))?;
    Some(matches!(value.as_str(), "1" | "t" | "T" | "true" | "True" | "TRUE"))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_annotation_wins_and_a_malformed_value_protects() {
        for (annotation, label, expected) in [
            (None, None, None),
            (Some("false"), None, Some(false)),
            (None, Some("false"), Some(false)),
            (Some("True"), Some("false"), Some(true)),
            (Some("0"), Some("true"), Some(false)),
            (Some("yes"), None, Some(false)),
            (Some(""), Some("true"), Some(false)),
        ] {
            let map = |value: Option<&str>| value.map(|value| json!({"volcano.sh/preemptable": value}));
            let metadata = json!({"annotations": map(annotation), "labels": map(label)});
            assert_eq!(
                read(&serde_json::from_value(metadata).unwrap()),
                expected,
                "{annotation:?} {label:?}"
            );
        }
    }
}
