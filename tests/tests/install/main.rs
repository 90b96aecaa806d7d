//! The chart, the images and the alerts, with the real tools and API server. Run them with `hack/test-install`.

#![cfg(target_os = "linux")]

mod accounts;
mod images;
mod policies;
mod proxy_file;
mod releases;
mod rights;
mod values;
mod visibility;

use lockstep_tests::*;

#[test]
#[ignore = "run hack/test-install"]
fn alerts_pass_their_unit_tests() {
    let (alerts, tests) =
        (chart().join("monitoring/alerts.yaml"), repository().join("tests/tests/install/alerts.yaml"));
    tool("promtool").args(["check", "rules"]).args([&alerts]).finish().unwrap();
    tool("promtool").args(["test", "rules"]).args([&tests]).finish().unwrap();

    let read = |path| std::fs::read_to_string(path).unwrap();
    let (alerts, tests, page) =
        (read(alerts), read(tests), read(repository().join("docs/troubleshooting.md")));
    for name in alerts.lines().filter_map(|line| line.trim().strip_prefix("- alert: ")) {
        assert!(tests.contains(&format!("alertname: {name}\n")), "{name} has no test");
        assert!(page.contains(&format!("`{name}`")), "docs/troubleshooting.md lacks {name}");
    }
}
