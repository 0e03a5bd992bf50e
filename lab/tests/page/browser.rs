//! Drives a headless Chromium by the DevTools protocol, over a pipe.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};

use base64::Engine as _;
use serde_json::{Value, json};

/// Chromium reads descriptor 3 and writes 4. `timeout` ends a test that would otherwise hang.
const LAUNCH: &str = r#"
    browser=$(command -v "${CHROMIUM:-chromium}" || command -v chromium-browser || command -v google-chrome) &&
    exec timeout 600 "$browser" "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1"#;
const FLAGS: &str = "--headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run \
    --disable-background-networking --disable-component-update --disable-sync --disable-dev-shm-usage";

pub(crate) struct Browser {
    process: Child,
    replies: BufReader<ChildStdout>,
    calls: u64,
    tab: Value,
    events: Vec<Value>,
    _profile: tempfile::TempDir,
}

impl Browser {
    pub(crate) fn open(page: &Path) -> Self {
        let profile = tempfile::tempdir().unwrap();
        let is_root = profile.path().metadata().unwrap().uid() == 0;
        let mut process = Command::new("sh")
            .args(["-c", LAUNCH, "sh", &format!("--user-data-dir={}", profile.path().display())])
            .args(FLAGS.split_whitespace().chain(is_root.then_some("--no-sandbox")))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let replies = BufReader::new(process.stdout.take().unwrap());
        let mut browser = Self {
            process,
            replies,
            calls: 0,
            tab: Value::Null,
            events: Vec::new(),
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({ "url": "about:blank" }));
        let attach = json!({ "targetId": target["targetId"], "flatten": true });
        browser.tab = browser.call("Target.attachToTarget", attach)["sessionId"].clone();
        for domain in ["Page", "Runtime", "Network", "Log"] {
            browser.call(&format!("{domain}.enable"), json!({}));
        }
        browser.resize(1300);
        browser.events.clear();
        browser.call("Page.navigate", json!({ "url": format!("file://{}", page.display()) }));
        while browser.events("Page.loadEventFired").is_empty() {
            let event = browser.receive();
            browser.events.push(event);
        }
        browser
    }

    fn receive(&mut self) -> Value {
        let mut message = Vec::new();
        self.replies.read_until(0, &mut message).unwrap();
        assert_eq!(
            message.pop(),
            Some(0),
            "Chromium is not installed, or has ended; see `scripts/need browser`"
        );
        serde_json::from_slice(&message).unwrap()
    }

    fn call(&mut self, method: &str, params: Value) -> Value {
        self.calls += 1;
        let mut request = json!({ "id": self.calls, "method": method, "params": params });
        if !self.tab.is_null() {
            request["sessionId"] = self.tab.clone();
        }
        _ = write!(self.process.stdin.as_ref().unwrap(), "{request}\0");
        loop {
            let message = self.receive();
            if message["id"] == self.calls {
                assert!(message["error"].is_null(), "{message}");
                return message["result"].clone();
            }
            self.events.push(message);
        }
    }

    pub(crate) fn events(&self, method: &str) -> Vec<&Value> {
        self.events.iter().filter(|event| event["method"] == method).collect()
    }

    /// The value of a script, once the page has drawn whatever is due.
    pub(crate) fn eval(&mut self, script: &str) -> Value {
        let expression = format!("new Promise(requestAnimationFrame).then(() => {script})");
        let params =
            json!({ "expression": expression, "awaitPromise": true, "returnByValue": true });
        let reply = self.call("Runtime.evaluate", params);
        assert!(reply["exceptionDetails"].is_null(), "{reply}");
        reply["result"]["value"].clone()
    }

    /// Where a point of the timeline is.
    fn on_screen(&mut self, [x, y]: [f64; 2]) -> [f64; 2] {
        let corner = self.eval("timeline.getBoundingClientRect().toJSON()");
        let [left, top] = ["x", "y"].map(|axis| corner[axis].as_f64().unwrap());
        [left + x, top + y]
    }

    /// A mouse event at a point of the timeline. `more` has the event's other parameters.
    pub(crate) fn mouse(&mut self, kind: &str, point: [f64; 2], mut more: Value) {
        let [x, y] = self.on_screen(point);
        more["type"] = json!(kind);
        more["x"] = json!(x);
        more["y"] = json!(y);
        self.call("Input.dispatchMouseEvent", more);
        self.eval("0");
    }

    pub(crate) fn resize(&mut self, width: u32) {
        let size =
            json!({ "width": width, "height": 1000, "deviceScaleFactor": 1, "mobile": false });
        self.call("Emulation.setDeviceMetricsOverride", size);
    }

    pub(crate) fn click(&mut self, point: [f64; 2]) {
        for kind in ["mousePressed", "mouseReleased"] {
            self.mouse(kind, point, json!({ "button": "left", "clickCount": 1 }));
        }
    }

    pub(crate) fn tap(&mut self, point: [f64; 2]) {
        let [x, y] = self.on_screen(point);
        for (kind, points) in [("touchStart", json!([{ "x": x, "y": y }])), ("touchEnd", json!([]))]
        {
            self.call("Input.dispatchTouchEvent", json!({ "type": kind, "touchPoints": points }));
        }
        self.eval("0");
    }

    /// Presses some keys in turn, on the timeline.
    pub(crate) fn press(&mut self, keys: &[&str]) {
        self.eval("timeline.focus({ preventScroll: true })");
        for key in keys {
            for kind in ["keyDown", "keyUp"] {
                self.call("Input.dispatchKeyEvent", json!({ "type": kind, "key": key }));
            }
        }
        self.eval("0");
    }

    /// The text that the page has in the elements of a selector, one to a line.
    pub(crate) fn text(&mut self, selector: &str) -> String {
        let all = format!(
            "[...document.querySelectorAll('{selector}')].map((e) => e.textContent).join('\\n')"
        );
        self.eval(&all).as_str().unwrap().to_owned()
    }

    /// Leaves a picture in the build folder's `tmp`, for people to look at.
    pub(crate) fn screenshot(&mut self, name: &str) {
        let picture = self.call("Page.captureScreenshot", json!({ "captureBeyondViewport": true }));
        let png =
            base64::engine::general_purpose::STANDARD.decode(picture["data"].as_str().unwrap());
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(name), png.unwrap()).unwrap();
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // Chromium leaves when its pipe closes.
        drop(self.process.stdin.take());
        _ = self.process.wait();
    }
}
