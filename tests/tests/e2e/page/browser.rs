//! A headless Chromium, driven over WebDriver.

use std::path::PathBuf;
use std::{env, fs};

use fantoccini::actions::{InputSource, KeyAction, KeyActions, MouseActions, PointerAction};
use fantoccini::elements::Element;
use fantoccini::wd::WebDriverCompatibleCommand;
use fantoccini::{ClientBuilder, Locator};
use hyper_util::client::legacy::connect::HttpConnector;
use lockstep_tests::*;
use serde::de::DeserializeOwned;
use tempfile::TempDir;
use url::Url;

/// Chromium resolves no name, so it can reach nothing but the lab.
const FLAGS: [&str; 10] = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    // With a pipe in place of a port, it ends when the driver does.
    "--remote-debugging-pipe",
];

/// One window. Elements are named by CSS selectors.
pub(super) struct Browser {
    client: fantoccini::Client,
    _driver: Daemon,
    _files: TempDir,
}

impl Browser {
    /// Starts the `chromium` on `PATH`. Without one it says that the test is skipped, or fails if
    /// `LOCKSTEP_REQUIRE_BROWSER` is set.
    pub(super) fn start_or_skip() -> Option<Self> {
        let (Some(chromium), Some(driver)) = (on_path("chromium"), on_path("chromedriver")) else {
            let cause = "chromium and chromedriver are not both on PATH (see docs/testing.md)";
            assert!(env::var_os("LOCKSTEP_REQUIRE_BROWSER").is_none(), "{cause}");
            skip(cause);
            return None;
        };
        let files = scratch_dir();
        let driver = Launch::new(driver).env("TMPDIR", files.path()).serving_locally().quiet().start();
        let probe = Client::plain(&driver.url());
        wait_for("chromedriver to listen", || {
            driver.assert_running();
            probe.try_send("GET", "/status", &Value::Null)
        });

        let mut flags = FLAGS.to_vec();
        // Chromium refuses to start as root otherwise.
        if rustix::process::geteuid().is_root() {
            flags.push("--no-sandbox");
        }
        let capabilities = json!({
            "goog:chromeOptions": {"binary": chromium, "args": flags},
            "timeouts": {"script": 100_000},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        });
        let mut builder = ClientBuilder::new(HttpConnector::new());
        builder.capabilities(serde_json::from_value(capabilities).unwrap());
        let client = block_on(builder.connect(&driver.url())).expect("start Chromium");
        let browser = Self { client, _driver: driver, _files: files };
        browser.resize(1440, 790);
        browser.prefer("light");
        Some(browser)
    }

    /// Goes to a URL, and waits for it to load.
    #[track_caller]
    pub(super) fn open(&self, url: &str) {
        block_on(self.client.goto(url)).unwrap();
    }

    /// Runs the body of a function in the page, and returns its result. A promise is awaited.
    #[track_caller]
    pub(super) fn run<T: DeserializeOwned>(&self, script: &str, arguments: Value) -> T {
        let arguments = serde_json::from_value(arguments).expect("an array of arguments");
        let result = block_on(self.client.execute(script, arguments)).unwrap();
        T::deserialize(&result).unwrap_or_else(|error| panic!("{script} gave {result}: {error}"))
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub(super) fn value(&self, expression: &str) -> Value {
        self.run(&format!("return {expression}"), json!([]))
    }

    /// The text of each visible match, with single spaces between words.
    #[track_caller]
    pub(super) fn texts(&self, selector: &str) -> Vec<String> {
        let script = r"return [...document.querySelectorAll(arguments[0])]
            .filter((match) => match.checkVisibility())
            .map((match) => match.innerText.replace(/\s+/g, ' ').trim())";
        self.run(script, json!([selector]))
    }

    /// An attribute of each match.
    #[track_caller]
    pub(super) fn attributes(&self, selector: &str, name: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((match) => match.getAttribute(arguments[1]))";
        self.run(script, json!([selector, name]))
    }

    /// Waits until a visible match contains `text`.
    #[track_caller]
    pub(super) fn wait_text(&self, selector: &str, text: &str) {
        wait_for(&format!("{selector} to show {text:?}"), || {
            let texts = self.texts(selector);
            require(texts.iter().any(|seen| seen.contains(text)), texts)
        });
    }

    /// Clicks the first match.
    #[track_caller]
    pub(super) fn click(&self, selector: &str) {
        block_on(self.element(selector).click()).unwrap();
    }

    /// Moves the pointer to the first match.
    #[track_caller]
    pub(super) fn hover(&self, selector: &str) {
        let motion =
            PointerAction::MoveToElement { element: self.element(selector), duration: None, x: 0, y: 0 };
        block_on(self.client.perform_actions(MouseActions::new("mouse".into()).then(motion))).unwrap();
    }

    /// Presses characters and named keys, one after another, wherever the focus is.
    #[track_caller]
    pub(super) fn press(&self, keys: &[&str]) {
        let mut strokes = KeyActions::new("keyboard".into());
        for value in keys.concat().chars() {
            strokes = strokes.then(KeyAction::Down { value }).then(KeyAction::Up { value });
        }
        block_on(self.client.perform_actions(strokes)).unwrap();
    }

    /// Sets the size of the page's area.
    pub(super) fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Sets the user's colour scheme: `light` or `dark`.
    pub(super) fn prefer(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// Minimizes the window, or restores it.
    pub(super) fn set_hidden(&self, is_hidden: bool) {
        if is_hidden {
            block_on(self.client.minimize_window()).unwrap();
        } else {
            block_on(self.client.maximize_window()).unwrap();
        }
        wait_for("the page's visibility to change", || {
            let seen = self.value("document.hidden");
            require(seen == is_hidden, seen)
        });
    }

    /// Saves `NAME.png` in the folder `LOCKSTEP_SCREENSHOTS`, if that is set.
    pub(super) fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("LOCKSTEP_SCREENSHOTS").map(PathBuf::from) else { return };
        let png = block_on(self.client.screenshot()).unwrap();
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(format!("{name}.png")), png))
            .unwrap_or_else(|error| panic!("write to {}: {error}", folder.display()));
    }

    /// What the console has shown since the last call, violations of the CSP and failed requests included.
    pub(super) fn take_console(&self) -> Vec<String> {
        self.take_log("browser")
    }

    /// The URLs that have been requested since the last call.
    pub(super) fn take_requests(&self) -> Vec<String> {
        let url = |line: &String| {
            let event = serde_json::from_str::<Value>(line).ok()?["message"].take();
            let url = event["params"]["request"]["url"].as_str()?;
            (event["method"] == "Network.requestWillBeSent").then(|| url.to_owned())
        };
        self.take_log("performance").iter().filter_map(url).collect()
    }

    fn take_log(&self, kind: &str) -> Vec<String> {
        let entries =
            block_on(self.client.issue_cmd(ChromeCommand("se/log", json!({"type": kind})))).unwrap();
        let entries = entries.as_array().expect("a log's entries");
        entries.iter().map(|entry| entry["message"].as_str().expect("a message").to_owned()).collect()
    }

    #[track_caller]
    fn element(&self, selector: &str) -> Element {
        block_on(self.client.find(Locator::Css(selector)))
            .unwrap_or_else(|error| panic!("{selector}: {error}"))
    }

    fn devtools(&self, command: &str, parameters: Value) {
        let body = json!({"cmd": command, "params": parameters});
        block_on(self.client.issue_cmd(ChromeCommand("goog/cdp/execute", body))).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = block_on(self.client.clone().close());
    }
}

/// The path and body of a command that chromedriver has beyond the WebDriver standard.
#[derive(Debug)]
struct ChromeCommand(&'static str, Value);

impl WebDriverCompatibleCommand for ChromeCommand {
    fn endpoint(&self, base: &Url, session: Option<&str>) -> Result<Url, url::ParseError> {
        base.join(&format!("session/{}/{}", session.expect("a session"), self.0))
    }

    fn method_and_body(&self, _: &Url) -> (http::Method, Option<String>) {
        (http::Method::POST, Some(self.1.to_string()))
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|program| program.is_file())
}
