//! A real Docker engine of one test's own.

use std::path::Path;

use crate::home::Home;
use crate::images::Image;
use crate::lab::script;
use crate::process::{Outcome, Process, Signal, run};
use crate::wait::{patience, wait_within};

/// A fresh `/run` keeps it from finding the machine's own containerd. As process 1, it takes its children with it.
const START: &str = r#"
PATH=$PATH:/usr/sbin:/sbin
mount -t tmpfs tmpfs /run && ip link set lo up && echo '{}' >daemon.json &&
  exec dockerd --config-file daemon.json --host "$DOCKER_HOST" --data-root "$PWD/data" --iptables=false
"#;

/// It has no network but its own bridge. It needs root, and `scripts/cluster.sh install`.
pub struct Docker {
    /// The value for `DOCKER_HOST`.
    pub host: String,
    home: Home,
    engine: Process,
}

impl Docker {
    /// Starts an engine in `folder`, with the busybox image.
    pub fn start(folder: &Path) -> Self {
        let mut home = Home::new(folder.to_owned());
        let host = format!("unix://{}/docker.sock", folder.display());
        home.set("DOCKER_HOST", &host);
        let mut command = home.command("unshare");
        command.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc", "sh", "-c", START]);
        let mut docker = Self { engine: Process::spawn(&mut command, folder.join("dockerd.log")), host, home };
        wait_within(patience(), "dockerd", || {
            let advice = "the Docker tests need root and `scripts/cluster.sh install`";
            assert!(docker.engine.is_running(), "dockerd did not start; {advice}\n{}", docker.engine.log());
            if docker.run(&["version"]).code == Some(0) { Ok(()) } else { Err(docker.engine.log().to_string()) }
        });
        docker.image(Image::Busybox);
        docker
    }

    /// Runs the `docker` command against this engine.
    #[track_caller]
    pub fn run(&self, arguments: &[&str]) -> Outcome {
        run(self.home.command("docker").args(arguments), b"")
    }

    /// Loads `image`, and gives its name.
    pub fn image(&self, image: Image) -> &'static str {
        self.run(&["load", "--input", &script(&["archive", image.local_name()])]).exits(0);
        image.local_name()
    }

    /// The ids of its containers, stopped ones too, and the names of its volumes, one a line.
    pub fn leftovers(&self) -> String {
        self.run(&["ps", "--all", "--quiet"]).read() + &self.run(&["volume", "ls", "--quiet"]).read()
    }
}

impl Drop for Docker {
    fn drop(&mut self) {
        if self.engine.is_running() {
            // A container that dies with the engine leaves its cgroups behind.
            for container in self.run(&["ps", "--all", "--quiet"]).stdout.lines() {
                self.run(&["rm", "--force", container]);
            }
            // `unshare` ignores SIGTERM.
            self.engine.signal(Signal::KILL);
        }
    }
}
