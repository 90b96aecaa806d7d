//! Refreshing must not disturb the reader, or crowd the scheduler.

use super::*;

const JOBS: usize = 80;
const STANCE: &str =
    "[document.activeElement.textContent, String(getSelection()), document.querySelector('#jobs').scrollTop]";
const FETCHES: &str =
    "performance.getEntriesByType('resource').filter((entry) => entry.initiatorType === 'fetch')";

#[test]
fn a_refresh_keeps_the_readers_place_and_rests_while_hidden() {
    let lab = Lab::new();
    let Some(browser) = Browser::start_or_skip() else { return };
    lab.create_concurrently(&pods("job", JOBS).gpus(1), 8);
    let scheduler = lab.scheduler();
    lab.catch_up();
    browser.open(&scheduler.url());
    refresh_until(&browser, "#totals", &format!("{JOBS} waiting"));
    assert!(browser.texts(NAMES).len() < JOBS / 2, "rows exist that are far out of view");

    browser.press(&["/", &Key::Down, &Key::End, &Key::Enter]);
    browser.wait_text("#job .figures", &format!("In queue #{JOBS}"));
    let last = browser.texts("#job h2").remove(0);
    browser.value("getSelection().selectAllChildren(document.activeElement)");
    let stance = browser.value(STANCE);
    assert!(stance[0] == last && stance[1] == last && stance[2] != 0, "{stance}");

    // These push the row far out of view.
    let ahead = pods("ahead", 30).gpus(1).priority(Priority::High);
    lab.create_concurrently(&ahead, 8);
    // Nobody presses Refresh here.
    browser.wait_text("#jobs [aria-current]", &format!("{} {last}", JOBS + 30));
    assert_eq!(browser.value(STANCE), stance);

    // The page's own requests are counted from now on, as they start.
    let count = "const real = fetch; window.asked = 0; window.fetch = (...it) => (asked++, real(...it))";
    browser.set_hidden(true);
    browser.run::<()>(count, json!([]));
    lab.delete(&ahead);
    refresh(&browser);
    lab.catch_up();
    assert_eq!(browser.value("asked"), 0);
    browser.set_hidden(false);
    browser.wait_text("#totals", &format!("{JOBS} waiting"));
    assert_ne!(browser.value("asked"), 0);

    let script = format!("return {FETCHES}.map((entry) => [entry.startTime, entry.responseEnd])");
    let spans: Vec<(f64, f64)> = browser.run(&script, json!([]));
    // The browser blurs its clock.
    assert!(spans.len() > 6 && spans.windows(2).all(|pair| pair[0].1 <= pair[1].0 + 1.0), "{spans:?}");
    assert_clean(&browser, &scheduler.url(), &[]);
}
