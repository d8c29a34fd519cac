//! What only the local cluster of `scripts/cluster.sh` allows: control of its nodes, its API server and its keys.

use std::fs::File;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use jiff::Timestamp;
use serde_json::{Value, json};
use xshell::{Shell, cmd};

use crate::binaries::workspace;
use crate::cluster::cluster;
use crate::kubeconfig::Kubeconfig;
use crate::needs;
use crate::process::Text;

/// The local cluster. On any other this names the calling test as not run, and the test must return.
pub fn lab() -> Option<&'static Lab> {
    let lab = cluster().lab.as_ref();
    if lab.is_none() {
        needs::lacks("the local cluster of scripts/cluster.sh");
    }
    lab
}

pub struct Lab {
    folder: PathBuf,
}

impl Lab {
    pub(crate) fn new(folder: PathBuf) -> Self {
        Self { folder }
    }

    pub fn folder(&self) -> &Path {
        &self.folder
    }

    /// Adds a node on which only a runner given [`Node::flags`] can land.
    pub fn own_node(&'static self) -> Node {
        self.add_node(&[])
    }

    /// One whose pods reach the API's service, as they do until a network policy binds.
    pub fn own_node_with_no_enforcer(&'static self) -> Node {
        self.add_node(&["--route", "api"])
    }

    fn add_node(&'static self, options: &'static [&'static str]) -> Node {
        let free = |number| {
            Some((number, self.lock_file(&format!("{number}.lock")))).filter(|(_, file)| file.try_lock().is_ok())
        };
        let (number, lock) = (10..100).find_map(free).expect("a node number is free");
        let node = Node { lab: self, number, label: format!("e2e=node{number}"), options, lock: Some(lock) };
        node.start();
        node
    }

    /// The node that all tests share, for a world that is alone. Dropping it puts it back in order.
    pub fn shared_node(&'static self) -> Node {
        Node { lab: self, number: 1, label: "kubernetes.io/hostname=node1".into(), options: &[], lock: None }
    }

    /// For a world that is alone.
    pub fn restart_api(&self) {
        self.script(&["api-restart"]);
    }

    /// An image name that its registry does not have.
    pub fn missing_image(&self) -> String {
        format!("{}:15000/absent:1", self.address())
    }

    /// Puts busybox in the registry under a name that no node has, and gives that name.
    pub fn publish(&self, name: &str) -> String {
        self.script(&["publish", &format!("{name}:1")])
    }

    /// Sends SIGKILL to process 1 of `pod`'s first container, from its node.
    pub fn kill_container(&self, pod: &Value) {
        let socket = self.folder.join(pod["spec"]["nodeName"].as_str().unwrap()).join("containerd.sock");
        let id = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
        let (sh, id) = (Shell::new().unwrap(), id.trim_start_matches("containerd://"));
        cmd!(sh, "ctr -a {socket} -n k8s.io tasks kill --signal KILL {id}").quiet().run().unwrap();
    }

    /// An image name that its registry refuses to serve.
    pub fn denied_image(&self) -> String {
        format!("{}:15001/private:1", self.address())
    }

    /// Every request that a service account made, bodies included, as JSON lines.
    pub fn audit_log(&self) -> Text {
        Text::from_file(&self.folder.join("log/audit.jsonl"))
    }

    /// `kubeconfig` with its token signed afresh for another life, in seconds from now. The server would issue none
    /// under ten minutes. It takes a token for a minute past its end, and remembers one that it took for 10 s more.
    pub fn with_token_life(&self, kubeconfig: &Kubeconfig, issued: i64, expires: i64) -> Kubeconfig {
        let (now, mut claims) = (Timestamp::now().as_second(), kubeconfig.claims());
        for (claim, offset) in [("iat", issued), ("nbf", issued), ("exp", expires)] {
            claims[claim] = json!(now + offset);
        }
        let body = [json!({"alg": "RS256"}), claims].map(|part| URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let (sh, key) = (Shell::new().unwrap(), self.folder.join("pki/sa.key"));
        let signature = cmd!(sh, "openssl dgst -sha256 -sign {key}").stdin(&body).output().unwrap().stdout;
        kubeconfig.with_token(&format!("{body}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }

    /// Runs `scripts/cluster.sh` on this cluster.
    pub fn script(&self, arguments: &[&str]) -> String {
        script(arguments)
    }

    /// A file to lock, since other test processes may share the cluster.
    pub(crate) fn lock_file(&self, name: &str) -> File {
        File::create(self.folder.join(name)).unwrap()
    }

    fn address(&self) -> String {
        let server = Kubeconfig::read(&cluster().admin_kubeconfig).server();
        server.trim_start_matches("https://").split(':').next().unwrap().to_owned()
    }
}

pub(crate) fn script(arguments: &[&str]) -> String {
    try_script(arguments).unwrap_or_else(|errors| panic!("scripts/cluster.sh {arguments:?} failed:\n{errors}"))
}

fn try_script(arguments: &[&str]) -> Result<String, String> {
    let (sh, script) = (Shell::new().unwrap(), workspace().join("scripts/cluster.sh"));
    let output = cmd!(sh, "{script} {arguments...}").ignore_status().output().map_err(|error| error.to_string())?;
    let text = |bytes| String::from_utf8_lossy(bytes).trim().to_owned();
    if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
}

pub struct Node {
    lab: &'static Lab,
    number: u8,
    label: String,
    options: &'static [&'static str],
    /// Reserves the number of a test's own node.
    lock: Option<File>,
}

impl Node {
    /// The runner's flags that send its pods here.
    pub fn flags(&self) -> [&str; 4] {
        ["--node-selector", &self.label, "--toleration", &self.label]
    }

    pub fn name(&self) -> String {
        format!("node{}", self.number)
    }

    /// Starts it, or starts it afresh, and waits until it is ready.
    pub fn start(&self) {
        let (number, taint) = (self.number.to_string(), format!("{}:NoSchedule", self.label));
        let own: &[&str] = if self.lock.is_some() { &["--label", &self.label, "--taint", &taint] } else { &[] };
        self.lab.script(&[&["node-up", &number], own, self.options].concat());
    }

    /// Runs `iptables` in its own network namespace.
    pub fn firewall(&self, arguments: &str) {
        let number = self.number.to_string();
        self.lab.script(&["node-firewall", &number].into_iter().chain(arguments.split(' ')).collect::<Vec<_>>());
    }

    /// For all its pods together. The scheduler is not told.
    pub fn limit_memory(&self, mebibytes: u64) {
        self.lab.script(&["node-memory", &self.number.to_string(), &(mebibytes << 20).to_string()]);
    }

    /// Pulls its plug. The cluster is not told.
    pub fn kill(&self) {
        self.lab.script(&["node-kill", &self.number.to_string()]);
    }

    pub fn remove(&self) {
        self.lab.script(&["node-remove", &self.number.to_string()]);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let number = self.number.to_string();
        let mut result = try_script(&["node-remove", &number]);
        if self.lock.is_none() {
            result = result.and_then(|_| try_script(&["node-up", &number]));
        }
        assert!(result.is_ok() || std::thread::panicking(), "{result:?}");
    }
}
