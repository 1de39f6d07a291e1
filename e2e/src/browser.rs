//! Headless Chromium, driven through WebDriver.

use std::path::{Path, PathBuf};
use std::process::Stdio;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::tools::{Daemon, cache, tool};
use crate::{Slipway, eventually, until};

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
pub const ESCAPE: &str = "\u{e00c}";
/// In the test's own network.
const DRIVER: &str = "http://127.0.0.1:9515";
const FLAGS: &str = "--headless --no-sandbox --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --disable-dev-shm-usage --hide-scrollbars --no-proxy-server";
const WIDE: u32 = 1360;
const NARROW: u32 = 390;
const HEIGHT: u32 = 760;

pub struct Browser {
    client: Client,
    session: String,
    _driver: Daemon,
}

impl Browser {
    /// It saves downloads among the installation's [paths](Slipway::path).
    pub fn start(host: &Slipway) -> Self {
        slipway_programs::tls_provider();
        let mut driver = tool("chromedriver");
        driver.arg("--port=9515").env("HOME", host.path("browser")).stdout(Stdio::null()).stderr(Stdio::null());
        let client = Client::builder().no_proxy().timeout(crate::PATIENCE).build().unwrap();
        let mut browser = Self { client, session: DRIVER.to_owned(), _driver: Daemon(driver.spawn().unwrap()) };
        let profile = format!("--user-data-dir={}", host.path("browser/profile").display());
        let options = json!({
            "binary": slipway_programs::system_program("chromium").unwrap(),
            "args": Vec::from_iter(FLAGS.split(' ').chain([&*profile])),
            "prefs": {"download.default_directory": host.path("")},
        });
        let wishes = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "ALL"}});
        let made = eventually("Chromium starts", || {
            browser.send("/session", json!({"capabilities": {"alwaysMatch": wishes}}))
        });
        browser.session = format!("{DRIVER}/session/{}", made["sessionId"].as_str().unwrap());
        browser.resize(WIDE, HEIGHT);
        browser
    }

    #[track_caller]
    pub fn open(&self, url: &str) {
        self.send("/url", json!({"url": url})).unwrap();
    }

    /// The value of an expression in the page.
    #[track_caller]
    pub fn evaluate(&self, expression: &str) -> Value {
        self.try_evaluate(expression).unwrap()
    }

    /// What a person would read in the elements, with single spaces.
    pub fn text(&self, selector: &str) -> String {
        let read = format!("[...document.querySelectorAll({})].map((one) => one.innerText).join(' ')", json!(selector));
        let text = self.try_evaluate(&read).unwrap_or_default();
        Vec::from_iter(text.as_str().unwrap_or_default().split_whitespace()).join(" ")
    }

    #[track_caller]
    pub fn wait_for(&self, selector: &str, wanted: &str) -> String {
        let look = || (self.text(selector), self.text("body"));
        until(&format!("{selector} says {wanted:?}"), look, |(text, _)| text.contains(wanted)).0
    }

    /// Wherever the focus is.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.send("/actions", json!({"actions": [keyboard]})).unwrap();
    }

    /// Presses Tab until the focus is on this text, and then Enter.
    #[track_caller]
    pub fn choose(&self, text: &str) {
        let next = || (self.press(TAB), self.evaluate("document.activeElement.innerText")).1;
        assert!((0..100).any(|_| next() == text), "Tab does not reach {text}: {}", self.text("body"));
        self.press(ENTER);
    }

    /// Errors of scripts, and what the security policy has blocked. The console's own refusals are none.
    pub fn complaints(&self) -> Vec<Value> {
        let log = self.send("/se/log", json!({"type": "browser"})).unwrap();
        log.as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["level"] != "INFO" && entry["source"] != "network")
            .cloned()
            .collect()
    }

    /// Saves the page under `target/screenshots`, wide and narrow, light and dark. It must fit each width.
    #[track_caller]
    pub fn photograph(&self, name: &str) {
        for (width, scheme) in [(NARROW, "dark"), (NARROW, "light"), (WIDE, "dark"), (WIDE, "light")] {
            self.order(
                "Emulation.setEmulatedMedia",
                json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]}),
            );
            self.resize(width, HEIGHT);
            let [needed, height] =
                ["Width", "Height"].map(|side| self.evaluate(&format!("document.documentElement.scroll{side}")));
            let is_modal = self.evaluate("document.querySelector(':modal') != null") == true;
            self.resize(width, if is_modal { HEIGHT } else { height.as_u64().unwrap().min(2400) as u32 });
            let picture = STANDARD.decode(self.order("Page.captureScreenshot", json!({}))["data"].as_str().unwrap());
            save(&screenshots().join(format!("{name}-{width}-{scheme}.png")), &picture.unwrap());
            assert_eq!(needed, width, "{name} is wider than its window");
        }
        self.resize(WIDE, HEIGHT);
    }

    fn resize(&self, width: u32, height: u32) {
        let window = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.order("Emulation.setDeviceMetricsOverride", window);
    }

    fn order(&self, command: &str, parameters: Value) -> Value {
        self.send("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).unwrap()
    }

    fn try_evaluate(&self, expression: &str) -> Result<Value, String> {
        self.send("/execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    fn send(&self, path: &str, body: Value) -> Result<Value, String> {
        let reply = self.client.post(format!("{}{path}", self.session)).body(body.to_string()).send();
        let reply = reply.map_err(|error| error.to_string())?;
        let is_done = reply.status().is_success();
        let value = serde_json::from_slice::<Value>(&reply.bytes().unwrap()).unwrap()["value"].take();
        if is_done { Ok(value) } else { Err(value["message"].to_string()) }
    }
}

impl Drop for Browser {
    /// Chromium would outlive its driver.
    fn drop(&mut self) {
        let _ = self.client.delete(&self.session).send();
    }
}

fn screenshots() -> PathBuf {
    cache().cache_dir.with_file_name("screenshots")
}

fn save(file: &Path, content: &[u8]) {
    std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(file, content)).unwrap();
}
