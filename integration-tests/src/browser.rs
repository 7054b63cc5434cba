//! Headless Chromium, driven through WebDriver as a user would drive it: by clicks and keys.

use std::process::Command;

use reqwest::blocking::Client;
use serde_json::{Value, json};

use crate::process::{Daemon, Scratch, free_port, tool, wait_for};

/// WebDriver's codes for keys that print nothing.
pub mod keys {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";
    pub const END: &str = "\u{e010}";
    /// Control and A, and then Control is let go.
    pub const SELECT_ALL: &str = "\u{e009}a\u{e000}";
}

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

#[rustfmt::skip]
const FLAGS: [&str; 10] = [
    "--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking",
    "--disable-component-update", "--disable-sync", "--disable-dev-shm-usage", "--window-size=1280,1400",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
];

/// A client for servers on loopback, with no limit on their time.
pub fn http_client() -> Client {
    Client::builder().no_proxy().timeout(None).build().unwrap()
}

pub struct Browser {
    client: Client,
    session: String,
    _driver: Daemon,
    folder: Scratch,
}

impl Browser {
    /// In English, with a profile of its own.
    pub fn open(url: &str) -> Self {
        let (folder, port, client) = (Scratch::default(), free_port(), http_client());
        let mut command = Command::new(tool("chromedriver"));
        command.arg(format!("--port={port}")).env("TMPDIR", &*folder);
        let mut driver = Daemon::start(&mut command, &folder.join("chromedriver.log"));
        driver.wait_until(|| client.get(format!("http://127.0.0.1:{port}/status")).send().is_ok());
        let mut flags = FLAGS.map(str::to_owned).to_vec();
        flags.push(format!("--user-data-dir={}", folder.join("profile").display()));
        // Chromium refuses to run its sandbox as root.
        flags.extend(rustix::process::geteuid().is_root().then(|| "--no-sandbox".to_owned()));
        let preferences = json!({"download.default_directory": &*folder, "intl.accept_languages": "en-US"});
        let options = json!({"binary": tool("chromium"), "args": flags, "prefs": preferences});
        let wishes = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let mut browser = Self { client, session: format!("http://127.0.0.1:{port}/session"), _driver: driver, folder };
        let started = browser.post("", json!({"capabilities": {"alwaysMatch": wishes}})).unwrap();
        browser.session += &format!("/{}", started["sessionId"].as_str().unwrap());
        browser.visit(url);
        browser
    }

    fn post(&self, path: &str, body: Value) -> Result<Value, String> {
        let response = self.client.post(format!("{}{path}", self.session)).body(body.to_string()).send().unwrap();
        let is_success = response.status().is_success();
        let value = serde_json::from_str::<Value>(&response.text().unwrap()).unwrap()["value"].take();
        if is_success { Ok(value) } else { Err(value["message"].to_string()) }
    }

    pub fn visit(&self, url: &str) {
        self.post("/url", json!({"url": url})).unwrap();
    }

    /// A window cannot be made as narrow as a phone, so the page is told that it is.
    pub fn set_width(&self, pixels: u32) {
        let params = json!({"width": pixels, "height": 1400, "deviceScaleFactor": 1, "mobile": false});
        self.post("/goog/cdp/execute", json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": params})).unwrap();
    }

    /// Whether the page needs no scrolling sideways.
    pub fn fits_its_width(&self) -> bool {
        self.evaluate("(page => page.scrollWidth <= page.clientWidth)(document.documentElement)", "") == true
    }

    pub fn reload(&self) {
        self.post("/refresh", json!({})).unwrap();
    }

    /// The value of a JavaScript expression, in which `arguments[0]` is `argument`.
    pub fn evaluate(&self, expression: &str, argument: &str) -> Value {
        self.post("/execute/sync", json!({"script": format!("return {expression}"), "args": [argument]})).unwrap()
    }

    /// Waits until an enabled element matches the selector and takes the action.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: Value) {
        let query = json!({"using": "css selector", "value": format!("{selector}:not(:disabled)")});
        wait_for(&format!("a {action} at {selector}"), || {
            let element = self.post("/element", query.clone()).ok()?;
            self.post(&format!("/element/{}/{action}", element[ELEMENT].as_str()?), body.clone()).ok()
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", json!({"text": text}));
    }

    /// Sends keys to whatever has the focus.
    #[track_caller]
    pub fn press(&self, keys: &str) {
        self.type_into(":focus", keys);
    }

    #[track_caller]
    pub fn choose(&self, select: &str, value: &str) {
        self.click(&format!("select{select} option[value='{value}']"));
    }

    /// What the first element that matches shows, or holds if it is a field. Empty if there is none.
    pub fn text(&self, selector: &str) -> String {
        let text = self
            .evaluate("(found => found?.value ?? found?.innerText)(document.querySelector(arguments[0]))", selector);
        text.as_str().unwrap_or_default().to_owned()
    }

    pub fn count(&self, selector: &str) -> u64 {
        self.evaluate("document.querySelectorAll(arguments[0]).length", selector).as_u64().unwrap()
    }

    #[track_caller]
    pub fn wait_for_text(&self, selector: &str, text: &str) {
        wait_for(&format!("{text:?} in {selector}"), || self.text(selector).contains(text).then_some(()));
    }

    /// Waits for the download whose name ends so.
    #[track_caller]
    pub fn downloaded(&self, ending: &str) -> String {
        wait_for(&format!("a download of {ending}"), || {
            let mut files = std::fs::read_dir(&*self.folder).unwrap().map(|entry| entry.unwrap().path());
            let text = std::fs::read_to_string(files.find(|file| file.to_string_lossy().ends_with(ending))?).ok();
            text.filter(|text| !text.is_empty())
        })
    }

    /// Uncaught errors, breaches of the content security policy and missing files. A refused call is none.
    pub fn faults(&self) -> Vec<String> {
        let log = self.post("/se/log", json!({"type": "browser"})).unwrap();
        let entries = log.as_array().unwrap().iter().map(|entry| entry["message"].as_str().unwrap().to_owned());
        entries.filter(|message| !(message.contains("/api/") && message.contains("Failed to load"))).collect()
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let script = json!({"script": "return document.body.innerText", "args": []});
            let page = self.client.post(format!("{}/execute/sync", self.session)).body(script.to_string()).send();
            eprintln!("--- the page showed\n{:?}", page.and_then(|response| response.text()));
        }
        let _ = self.client.delete(&self.session).send();
    }
}
