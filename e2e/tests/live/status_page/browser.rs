//! Headless Chromium, driven by its DevTools protocol over a pair of pipes.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, channel};

use e2e::{World, patience, wait_within};
use serde_json::{Value, json};

const FLAGS: &str = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
    --disable-component-update --disable-sync --disable-dev-shm-usage --no-proxy-server --remote-debugging-pipe";

pub struct Browser {
    child: Child,
    messages: Receiver<Value>,
    session: Option<Value>,
    calls: u64,
    /// Uncaught exceptions, and whatever the page's policy blocked.
    pub complaints: Vec<String>,
}

impl Browser {
    pub fn start(world: &World) -> Self {
        let program = e2e::browser();
        let mut command = world.user.command("sh");
        command.args(["-c", r#"exec "$@" 3<&0 4>&1 </dev/null >chromium.log 2>&1"#, "sh", &program]);
        command.args(FLAGS.split_whitespace()).arg("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        command.arg(format!("--user-data-dir={}/chromium", world.root().display()));
        command.args(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        let (output, (sender, messages)) = (BufReader::new(child.stdout.take().unwrap()), channel());
        std::thread::spawn(move || {
            let mut received = output.split(0).map_while(|bytes| serde_json::from_slice(&bytes.ok()?).ok());
            received.try_for_each(|message| sender.send(message))
        });
        let mut browser = Self { child, messages, session: None, calls: 0, complaints: Vec::new() };
        let target = browser.call("Target.createTarget", json!({"url": "about:blank"}))["targetId"].take();
        let mut attached = browser.call("Target.attachToTarget", json!({"targetId": target, "flatten": true}));
        browser.session = Some(attached["sessionId"].take());
        ["Runtime.enable", "Log.enable"].into_iter().for_each(|method| _ = browser.call(method, json!({})));
        browser
    }

    #[track_caller]
    pub fn open(&mut self, address: &str, path: &str) {
        self.eval("window.left = true");
        self.call("Page.navigate", json!({"url": format!("http://{address}{path}")}));
        self.wait_until("!window.left && document.readyState == 'complete'");
    }

    pub fn resize(&mut self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.call("Emulation.setDeviceMetricsOverride", screen);
    }

    /// The expression's value, or null if it throws.
    #[track_caller]
    pub fn eval(&mut self, expression: &str) -> Value {
        let expression = format!("var $ = (selector) => document.querySelector(selector); {expression}");
        self.call("Runtime.evaluate", json!({"expression": expression, "returnByValue": true}))["result"]["value"]
            .take()
    }

    #[track_caller]
    pub fn wait_until(&mut self, condition: &str) {
        wait_within(patience(), condition, || match self.eval(condition) {
            Value::Bool(true) => Ok(()),
            _ => Err(self.eval("document.body.innerText").to_string()),
        });
    }

    #[track_caller]
    pub fn call(&mut self, method: &str, params: Value) -> Value {
        const ADVICE: &str = "Chromium does not answer: install `chromium`, or set KNOTLESS_E2E_CHROMIUM";
        self.calls += 1;
        let mut call = json!({"id": self.calls, "method": method, "params": params});
        if let Some(session) = &self.session {
            call["sessionId"] = session.clone();
        }
        self.child.stdin.as_ref().unwrap().write_all(format!("{call}\0").as_bytes()).expect(ADVICE);
        loop {
            let mut message = self.messages.recv_timeout(patience()).expect(ADVICE);
            if message["id"] == self.calls {
                // A page that is being replaced cannot evaluate anything.
                assert!(message["error"].is_null() || method == "Runtime.evaluate", "{method}: {message}");
                return message["result"].take();
            }
            if message["method"] == "Runtime.exceptionThrown" || message["params"]["entry"]["source"] == "security" {
                self.complaints.push(message.to_string());
            }
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        // At the pipe's end it closes, with its helpers, before the world's folder is removed.
        drop(self.child.stdin.take());
        while self.messages.recv_timeout(patience()).is_ok() {}
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
