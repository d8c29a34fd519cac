//! A runner host under real systemd, and its operator.

use std::path::PathBuf;
use std::process::Command;

use e2e::{Image, Kubeconfig, Outcome, Text, World, cluster, patience, run, wait_within};

use super::container::{Container, bind};
use super::forge::Forge;
use super::guide::Section;
use super::release::{FIRST, Release};

/// It has the quotes, `$` and `\` that an env file could lose on the way to the shell.
const ADMIN_COMMAND: &str = r#"file='admin.kubeconfig'; test "a\\b c" = 'a\b c' && cat "$HOME/$file""#;

pub struct Host {
    container: Container,
    init: String,
    /// Its `/root`, as the test sees it.
    pub home: PathBuf,
    variables: Vec<String>,
}

impl Host {
    /// Installed from the .deb as the guide says, and watching the world's repository over ssh.
    pub fn running(world: &World, forge: &Forge) -> Self {
        Self::fresh(world, "first", &forge.url(), &[]).started(forge)
    }

    /// Nothing is installed. The first release and an admin kubeconfig lie in `/root`.
    pub fn fresh(world: &World, name: &str, repository: &str, mounts: &[&str]) -> Self {
        let home = world.root().join(format!("{name}-root"));
        std::os::unix::fs::DirBuilderExt::mode(&mut std::fs::DirBuilder::new(), 0o700).create(&home).unwrap();
        Kubeconfig::read(&cluster().admin_kubeconfig).write(&home.join("admin.kubeconfig"));
        let mut container = Container::start(world, name, &[&[&bind(&home, "/root"), "--boot"], mounts].concat());
        let variables = vec![
            format!("REPO={repository}"),
            "NAME=ci-1".into(),
            format!("NAMESPACE={}", world.namespace().name),
            format!("ADMIN_COMMAND={ADMIN_COMMAND}"),
            format!("IMAGE={}", world.image(Image::Busybox)),
        ];
        let host = Self { init: container.booted(), container, home, variables };
        host.receive(&FIRST);
        host
    }

    pub fn started(self, forge: &Forge) -> Self {
        self.follow(Section::Deb);
        // The guide's settings, with quicker sweeps.
        self.sh(&format!("{} --sweep 1", Section::InstallWithCommand.commands().trim_end()));
        forge.admit(&self.follow(Section::SshKey));
        self.wait_for_log(&["watching"]);
        self
    }

    /// Puts a release's files in `/root`, in place of the last one's.
    pub fn receive(&self, release: &Release) {
        self.sh("rm -rf knotless-run[-_]* SHA256SUMS");
        run(Command::new("cp").arg("-R").arg(release.folder.join(".")).arg(&self.home), b"").exits(0);
        self.sh("chmod 700 /root");
    }

    /// Runs a section's commands as they are written, and gives what they printed.
    #[track_caller]
    pub fn follow(&self, section: Section) -> Text {
        self.sh(section.commands())
    }

    #[track_caller]
    pub fn sh(&self, script: &str) -> Text {
        Text(self.attempt(script).read())
    }

    #[track_caller]
    pub fn attempt(&self, script: &str) -> Outcome {
        self.container.bash(&self.init, &self.variables, script, b"")
    }

    pub fn add_program(&self, path: &str, content: &[u8]) {
        self.container.bash(&self.init, &[], &format!("install -D /dev/stdin {path}"), content).exits(0);
    }

    /// A property of the runner's unit.
    pub fn unit(&self, property: &str) -> String {
        self.sh(&format!("systemctl show --value --property {property} knotless-run.service")).0
    }

    /// What every start of the runner has logged.
    pub fn log(&self) -> Text {
        self.sh("journalctl --sync; journalctl --quiet --output cat --identifier knotless-run")
    }

    /// What the runner has logged since it last started.
    pub fn current_log(&self) -> Text {
        self.sh(&format!("journalctl --quiet --output cat _SYSTEMD_INVOCATION_ID={}", self.unit("InvocationID")))
    }

    #[track_caller]
    pub fn wait_for_log(&self, words: &[&str]) {
        wait_within(patience(), &format!("the runner to log {words:?}"), || {
            if self.current_log().lines_with(words) > 0 { Ok(()) } else { Err(String::new()) }
        });
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("--- journal\n{}", self.attempt("journalctl --no-hostname --lines 80").output());
        } else {
            // A runner that was killed just after its last check could leave that run's Job behind.
            self.attempt("systemctl stop knotless-run.service");
            self.sh("journalctl --output export").lacks("eyJhbGciO").lacks("panicked at");
        }
    }
}
