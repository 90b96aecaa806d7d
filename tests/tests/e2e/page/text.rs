//! Whatever users write stays text.

use super::*;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

#[test]
fn names_and_messages_stay_text() {
    let lab = Lab::new();
    let Some(browser) = Browser::start_or_skip() else { return };
    // The API server lets no markup into labels or the names of objects, but it does into these.
    let mut layers = network_topology();
    layers["spec"]["networkTopologySpec"][0]["topologyLayer"] = MARKUP.into();
    layers["spec"]["networkTopologySpec"][1]["parentTopologyLayer"] = MARKUP.into();
    lab.create(&layers);
    lab.create(&nodes("constructor", 1).label(SPINE, "constructor").label(BLOCK, &"b".repeat(63)));
    let name = "<b>\"&amp;'?#%2F\\\u{202e}é";
    let long = "w".repeat(250);
    lab.create(&[
        gang(name, 2).named("odd").gpus(1),
        gang("illegal", 1).setting("min-available", MARKUP),
        pod(&long).gpus(1),
    ]);
    let scheduler = lab.scheduler();
    lab.catch_up();
    browser.open(&scheduler.url());

    browser.wait_text("#layers", MARKUP);
    browser.wait_text("#map .label", "constructor");
    refresh_until(&browser, "#jobs .reason", MARKUP);
    let links = browser.attributes(NAMES, "href");
    let mut seen = String::new();
    for (link, job) in links.iter().zip(browser.texts(NAMES)) {
        browser.click(&format!("#jobs a[href=\"{link}\"]"));
        browser.wait_text("#job h2", &job);
        browser.wait_text("#why .verdict h3", "");
        seen += &browser.texts("#job")[0];
        assert_eq!(browser.texts("main :is(img, script, [onerror]), #jobs b, .title b"), [""; 0]);
        assert_eq!(browser.value("document.documentElement.scrollWidth <= innerWidth"), true);
    }
    for text in [MARKUP, "<b>", "&amp;'?#%2F", &long] {
        assert!(seen.contains(text), "{text} is not in {seen}");
    }
    browser.screenshot("markup");
    assert_clean(&browser, &scheduler.url(), &[]);

    let script = "return fetch('js/main.js').then((file) => file.headers.get('X-Content-Type-Options'))";
    assert_eq!(browser.run::<String>(script, json!([])), "nosniff");
    // The policy would stop a slip, and the console would show it.
    let script = "try { document.body.innerHTML = 'slip' } catch (error) { return error.name }";
    assert_eq!(browser.run::<String>(script, json!([])), "TypeError");
    assert!(browser.take_console().concat().contains("TrustedHTML"));
}
