use anstream::adapter::strip_str;
use jiff::Timestamp;
use lockstep_apis::explain::{Description, Explanation, Forecast, Listing};
use serde::de::DeserializeOwned;
use serde_json::json;

use super::*;

const TEXT: Style = Style { format: None, shows_namespace: false };

fn read<T: DeserializeOwned>(value: Value) -> T {
    serde_json::from_value(value).unwrap()
}

fn listing(time: &str, items: Value) -> Listing {
    read(json!({"time": time, "items": items}))
}

#[test]
fn a_listing_is_aligned_and_a_watch_adds_only_the_rows_that_changed() {
    let train = json!({
        "namespace": "ml", "name": "训练", "position": 1, "minimum": 4, "pods": 4, "gpus": 32,
        "waitingSince": "2027-01-01T00:00:00Z", "reason": "gang ml/训练 needs 4 pods, 2 fit",
    });
    let web = json!({"namespace": "ml", "name": "web", "kind": "Pod", "minimum": 1, "pods": 1});
    let first = listing("2027-01-01T01:02:03Z", json!([train, web]));
    assert_eq!(
        strip_str(&TEXT.render(&first).unwrap()).to_string(),
        "NAME      PHASE     QUEUE   BOUND   MIN   GPUS   WAITED   REASON\n\
         训练      Waiting   1       0/4     4     32     1h2m     needs 4 pods, 2 fit\n\
         pod/web   Waiting   -       0/1     1     0      -\n"
    );
    let change = |items| TEXT.render_change(&first, &listing("2027-01-02T00:00:00Z", items)).unwrap();
    assert_eq!(change(json!([train, web])), "");
    assert_eq!(strip_str(&change(json!([train]))).to_string(), "pod/web   Left\n");
}

#[test]
fn a_span_has_its_two_largest_units() {
    for (seconds, text) in [(-5, "0s"), (59, "59s"), (60, "1m"), (61, "1m1s"), (3659, "1h"), (90_061, "1d1h")]
    {
        assert_eq!(words::span(Timestamp::UNIX_EPOCH, Timestamp::constant(seconds, 0)), text);
    }
}

#[test]
fn no_text_from_the_cluster_can_steer_the_terminal_in_any_format() {
    fn check<A: Answer + DeserializeOwned>(value: &Value) {
        let answer: A = read(value.clone());
        for format in [None, Some(Format::Wide), Some(Format::Json), Some(Format::Yaml)] {
            let style = Style { format, shows_namespace: true };
            let text = style.render(&answer).unwrap();
            assert!(text.contains("evil"), "{text}");
            assert!(
                !text.contains("\u{1b}]") && !text.contains(['\u{7}', '\u{9b}', '\u{202e}', '\r']),
                "{text:?}"
            );
            if style.is_for_programs() {
                let back: Value = serde_saphyr::from_str(&text).unwrap();
                assert_eq!(back, serde_json::to_value(&answer).unwrap());
            }
        }
    }
    let bad = "evil\u{1b}]0;title\u{7}\u{9b}2J\u{202e}\r";
    let job = json!({"namespace": bad, "name": bad, "reason": bad});
    let placement = json!({"namespace": bad, "name": bad, "node": bad});
    let all = json!({
        "namespace": bad, "name": bad, "reason": bad, "text": bad, "obstacles": [bad], "notes": [bad],
        "items": [job], "ahead": [job], "holds": [{"owner": bad}], "shortage": {"text": bad},
        "shapes": [{"example": bad, "role": bad, "requests": {bad: bad}, "removals": [{"filter": bad, "text": bad}]}],
        "remedies": [{"text": bad, "change": {"type": "EndJobs", "jobs": [job]}}],
        "settings": [[bad, bad]], "hold": {"nodes": {bad: {bad: bad}}},
        "members": [{"name": bad, "role": bad, "node": bad, "reason": bad}],
        "jobs": [job, {"name": bad, "outcome": "Starts", "placed": [placement], "victims": [placement]}],
    });
    check::<Listing>(&all);
    check::<Description>(&all);
    check::<Explanation>(&all);
    check::<Forecast>(&all);
}
