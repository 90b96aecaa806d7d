//! A headless Chromium, driven over WebDriver.

use std::path::PathBuf;
use std::{env, fs};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::{Client, Daemon, Launch, require, scratch_dir, skip, wait_for};

/// It resolves no name, so it can reach nothing but the lab.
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

/// WebDriver's codes of keys that have no character.
pub struct Key;

#[expect(missing_docs, reason = "each is named after its key")]
impl Key {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const ESCAPE: &str = "\u{e00c}";
    pub const END: &str = "\u{e010}";
    pub const RIGHT: &str = "\u{e014}";
    pub const DOWN: &str = "\u{e015}";
}

/// One window. Elements are named by CSS selectors.
pub struct Browser {
    client: Client,
    session: String,
    _driver: Daemon,
    _files: TempDir,
}

impl Browser {
    /// Starts the `chromium` on `PATH`. Without one it says that the test is skipped, or fails if
    /// `LOCKSTEP_REQUIRE_BROWSER` is set.
    pub fn start_or_skip() -> Option<Self> {
        let (Some(chromium), Some(driver)) = (on_path("chromium"), on_path("chromedriver")) else {
            let cause = "chromium and chromedriver are not both on PATH (see docs/testing.md)";
            assert!(env::var_os("LOCKSTEP_REQUIRE_BROWSER").is_none(), "{cause}");
            skip(cause);
            return None;
        };
        let files = scratch_dir();
        let driver = Launch::new(driver).env("TMPDIR", files.path()).serving_locally().quiet().start();
        let client = Client::plain(&driver.url());
        wait_for("chromedriver to listen", || {
            driver.assert_running();
            client.try_send("GET", "/status", &Value::Null)
        });

        let mut flags = FLAGS.to_vec();
        // It refuses to start as root otherwise.
        flags.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let wishes = json!({"capabilities": {"alwaysMatch": {
            "goog:chromeOptions": {"binary": chromium, "args": flags},
            "timeouts": {"script": 100_000},
            "goog:loggingPrefs": {"browser": "ALL", "performance": "ALL"},
        }}});
        let id = client.send("POST", "/session", &wishes).json()["value"]["sessionId"].take();
        let session = format!("/session/{}", id.as_str().expect("a session's id"));
        let browser = Self { client, session, _driver: driver, _files: files };
        browser.resize(1440, 790);
        browser.prefer("light");
        Some(browser)
    }

    /// Goes to a URL, and waits for it to load.
    #[track_caller]
    pub fn open(&self, url: &str) {
        self.post("url", json!({"url": url}));
    }

    /// Runs the body of a function in the page, and returns its result. A promise is awaited.
    #[track_caller]
    pub fn run<T: DeserializeOwned>(&self, script: &str, arguments: Value) -> T {
        let result = self.post("execute/sync", json!({"script": script, "args": arguments}));
        T::deserialize(&result).unwrap_or_else(|error| panic!("{script} gave {result}: {error}"))
    }

    /// The value of a JavaScript expression.
    #[track_caller]
    pub fn value(&self, expression: &str) -> Value {
        self.run(&format!("return {expression}"), json!([]))
    }

    /// The text of each visible match, with single spaces between words.
    #[track_caller]
    pub fn texts(&self, selector: &str) -> Vec<String> {
        let script = r"return [...document.querySelectorAll(arguments[0])]
            .filter((match) => match.checkVisibility())
            .map((match) => match.innerText.replace(/\s+/g, ' ').trim())";
        self.run(script, json!([selector]))
    }

    /// An attribute of each match.
    #[track_caller]
    pub fn attributes(&self, selector: &str, name: &str) -> Vec<String> {
        let script = "return [...document.querySelectorAll(arguments[0])].map((match) => match.getAttribute(arguments[1]))";
        self.run(script, json!([selector, name]))
    }

    /// Waits until a visible match contains `text`.
    #[track_caller]
    pub fn wait_text(&self, selector: &str, text: &str) {
        wait_for(&format!("{selector} to show {text:?}"), || {
            let texts = self.texts(selector);
            require(texts.iter().any(|seen| seen.contains(text)), texts)
        });
    }

    /// Clicks the first match.
    #[track_caller]
    pub fn click(&self, selector: &str) {
        let element = self.element(selector);
        let id = element.as_object().and_then(|fields| fields.values().next()?.as_str()).expect("an id");
        self.post(&format!("element/{id}/click"), json!({}));
    }

    /// Moves the pointer to the first match.
    #[track_caller]
    pub fn hover(&self, selector: &str) {
        let motion = json!({"type": "pointerMove", "origin": self.element(selector), "x": 0, "y": 0});
        self.post("actions", json!({"actions": [{"type": "pointer", "id": "mouse", "actions": [motion]}]}));
    }

    /// Presses characters and [`Key`]s, one after another, wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: &[&str]) {
        let stroke = |key: char| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}));
        let strokes: Vec<_> = keys.concat().chars().flat_map(stroke).collect();
        self.post("actions", json!({"actions": [{"type": "key", "id": "keyboard", "actions": strokes}]}));
    }

    /// Sets the size of the page's area.
    pub fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Sets the user's colour scheme: `light` or `dark`.
    pub fn prefer(&self, scheme: &str) {
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features}));
    }

    /// Minimizes the window, or restores it.
    pub fn set_hidden(&self, is_hidden: bool) {
        self.post(if is_hidden { "window/minimize" } else { "window/maximize" }, json!({}));
        wait_for("the page's visibility to change", || {
            let seen = self.value("document.hidden");
            require(seen == is_hidden, seen)
        });
    }

    /// Saves `NAME.png` in the folder `LOCKSTEP_SCREENSHOTS`, if that is set.
    pub fn screenshot(&self, name: &str) {
        let Some(folder) = env::var_os("LOCKSTEP_SCREENSHOTS").map(PathBuf::from) else { return };
        let shot = self.devtools("Page.captureScreenshot", json!({}));
        let png = BASE64_STANDARD.decode(shot["data"].as_str().expect("an image")).expect("base64");
        fs::create_dir_all(&folder)
            .and_then(|()| fs::write(folder.join(format!("{name}.png")), png))
            .unwrap_or_else(|error| panic!("write to {}: {error}", folder.display()));
    }

    /// What the console has shown since the last call, violations of the CSP and failed requests included.
    pub fn take_console(&self) -> Vec<String> {
        self.take_log("browser")
    }

    /// The URLs that have been requested since the last call.
    pub fn take_requests(&self) -> Vec<String> {
        let url = |line: &String| {
            let event = serde_json::from_str::<Value>(line).ok()?["message"].take();
            let url = event["params"]["request"]["url"].as_str()?;
            (event["method"] == "Network.requestWillBeSent").then(|| url.to_owned())
        };
        self.take_log("performance").iter().filter_map(url).collect()
    }

    fn take_log(&self, kind: &str) -> Vec<String> {
        let entries = self.post("se/log", json!({"type": kind}));
        let entries = entries.as_array().expect("a log's entries");
        entries.iter().map(|entry| entry["message"].as_str().expect("a message").to_owned()).collect()
    }

    #[track_caller]
    fn element(&self, selector: &str) -> Value {
        self.post("element", json!({"using": "css selector", "value": selector}))
    }

    fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": parameters}))
    }

    #[track_caller]
    fn post(&self, command: &str, body: Value) -> Value {
        self.client.send("POST", &format!("{}/{command}", self.session), &body).json()["value"].take()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = self.client.try_send("DELETE", &self.session, &Value::Null);
    }
}

fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?).map(|folder| folder.join(name)).find(|program| program.is_file())
}
