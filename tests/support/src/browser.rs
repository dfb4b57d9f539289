//! Headless Chromium, driven by WebDriver.

use crate::http::CLIENT;
use crate::{Process, eventually};
use serde_json::{Value, json};
use std::process::Command;
use tempfile::TempDir;

pub struct Browser {
    session: String,
    _driver: Process,
    _profile: TempDir,
}

fn post(url: &str, body: &Value) -> Result<Value, String> {
    let mut answer: Value = CLIENT.post(url).json(body).send().unwrap().json().unwrap();
    let value = answer["value"].take();
    if value.get("error").is_some() { Err(value["message"].to_string()) } else { Ok(value) }
}

impl Browser {
    pub fn start() -> Self {
        let mut driver = Process::start(Command::new("chromedriver").arg("--port=0"), None);
        let profile = TempDir::new().unwrap();
        let port = driver.word_after("started successfully on port ");
        let root = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        let arguments = [
            "--headless",
            "--no-sandbox",
            "--disable-gpu",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--no-proxy-server",
            // So that its own services reach nothing.
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            &format!("--user-data-dir={}", profile.path().display()),
        ];
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = post(&root, &json!({"capabilities": {"alwaysMatch": wanted}})).unwrap();
        Self {
            session: format!("{root}/{}", session["sessionId"].as_str().unwrap()),
            _driver: driver,
            _profile: profile,
        }
    }

    fn send(&self, command: &str, body: &Value) -> Result<Value, String> {
        post(&format!("{}/{command}", self.session), body)
    }

    pub fn open(&self, url: &str) {
        self.send("url", &json!({"url": url})).unwrap();
    }

    pub fn resize(&self, width: u32, height: u32) {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.send("goog/cdp/execute", &json!({"cmd": "Emulation.setDeviceMetricsOverride", "params": size})).unwrap();
    }

    #[track_caller]
    pub fn value_of(&self, expression: &str) -> Value {
        self.send("execute/sync", &json!({"script": format!("return {expression}"), "args": []})).unwrap()
    }

    /// Of all that match and are shown. None if there is none.
    pub fn text(&self, selector: &str) -> Option<String> {
        let all = format!("[...document.querySelectorAll({})].filter((e) => e.checkVisibility())", json!(selector));
        let texts = self.value_of(&format!("{all}.map((e) => e.innerText ?? '')"));
        let texts: Vec<_> = texts.as_array().unwrap().iter().map(|text| text.as_str().unwrap()).collect();
        (!texts.is_empty()).then(|| texts.join("\n"))
    }

    #[track_caller]
    pub fn await_text(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} shows {text:?}"), || self.text(selector).is_some_and(|all| all.contains(text)));
    }

    /// The page redraws, so an element may be gone between finding and using it.
    #[track_caller]
    fn act(&self, selector: &str, action: &str, body: &Value) {
        eventually(&format!("{selector} takes a {action}"), || {
            let found = self.send("element", &json!({"using": "css selector", "value": selector}));
            let id = found.ok().and_then(|found| Some(found.as_object()?.values().next()?.as_str()?.to_owned()));
            id.is_some_and(|id| self.send(&format!("element/{id}/{action}"), body).is_ok())
        });
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.act(selector, "click", &json!({}));
    }

    #[track_caller]
    pub fn type_into(&self, selector: &str, text: &str) {
        self.act(selector, "value", &json!({"text": text}));
    }

    /// What its console has shown as errors since the last call.
    pub fn errors(&self) -> Vec<Value> {
        self.send("se/log", &json!({"type": "browser"})).unwrap().as_array().unwrap().clone()
    }

    /// Into the folder in `STRAIT_TEST_SCREENSHOTS`, if that is set.
    pub fn keep_screenshot(&self, name: &str) {
        let Ok(folder) = std::env::var("STRAIT_TEST_SCREENSHOTS") else { return };
        let picture = crate::get_json(&format!("{}/screenshot", self.session));
        let mut decode = Command::new("sh");
        decode.args(["-c", "base64 -d >\"$0\"", &format!("{folder}/{name}.png")]);
        Process::start(&mut decode, picture["value"].as_str()).finish().expect_status(0);
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let page = self.send("execute/sync", &json!({"script": "return document.body.innerText", "args": []}));
            eprintln!("---- the page ----\n{}", page.unwrap_or_default().as_str().unwrap_or_default());
        }
        let _ = CLIENT.delete(&self.session).send();
    }
}
