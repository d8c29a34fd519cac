//! All that one test needs, shared with no other.

use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;

use crate::cluster::cluster;
use crate::docker::Docker;
use crate::home::Home;
use crate::images::Image;
use crate::kubeconfig::Kubeconfig;
use crate::namespace::Namespace;
use crate::process::{Outcome, Text, run};
use crate::proxy::Proxy;
use crate::repo::Repo;
use crate::wait::wait_within;

/// Under a Job's 30 s time to live, so that the cluster's own tidying cannot pass for the runner's.
const CLEANUP_LIMIT: Duration = Duration::from_secs(25);

/// A repository (whose methods it lends), a host for runners, and a place for runs.
///
/// Dropping it asserts that no run left anything behind, and that no runner panicked or logged a token.
/// When a test fails, it prints what every runner logged.
pub struct World {
    /// The account that runners run as.
    pub host: Home,
    repo: Repo,
    executor: Executor,
    folder: TempDir,
}

pub(crate) enum Executor {
    Kubernetes(Namespace),
    Docker(Docker),
    Shell,
}

impl World {
    /// With a namespace, and a scoped kubeconfig from `knotless-refresh`.
    pub fn on_kubernetes() -> Self {
        Self::in_namespace(Namespace::reserve())
    }

    /// For a test that breaks the whole cluster. It waits for every other to finish, so put it in `whole_cluster`,
    /// the module that sorts last.
    pub fn alone_on_kubernetes() -> Self {
        Self::in_namespace(Namespace::reserve_alone())
    }

    pub fn on_docker() -> Self {
        let mut world = Self::on_shell();
        let docker = Docker::start(&world.root().join("docker"));
        world.host.set("DOCKER_HOST", &docker.host);
        world.executor = Executor::Docker(docker);
        world
    }

    /// Needs no cluster.
    pub fn on_shell() -> Self {
        // Under /tmp whatever $TMPDIR says, since a gate has the same path inside a container.
        let folder = tempfile::Builder::new().prefix("knotless-e2e-").tempdir_in("/tmp").unwrap();
        let root = folder.path();
        std::fs::create_dir(root.join("logs")).unwrap();
        let repo = Repo::new(root, "app", Home::new(root.join("user")));
        let world = Self { host: Home::new(root.join("host")), repo, executor: Executor::Shell, folder };
        for file in [world.secrets_file(), world.hosts_file()] {
            std::fs::write(&file, "{}").unwrap();
            std::fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
        }
        world
    }

    fn in_namespace(namespace: Namespace) -> Self {
        let mut world = Self::on_shell();
        world.executor = Executor::Kubernetes(namespace);
        std::fs::create_dir(world.kubeconfig().parent().unwrap()).unwrap();
        world.refresh(&[]).exits(0);
        world
    }

    /// Pushes a workflow to `main`. A runner that starts later checks it at first sight.
    #[track_caller]
    pub fn with_workflow(self, name: &str, text: &str) -> Self {
        self.push_workflow(name, text);
        self
    }

    /// Makes the developer a maintainer, with a key that git signs with, and lists these runners. Pushes to `main`.
    #[track_caller]
    pub fn with_trust(self, runners: &[&str]) -> Self {
        let key = self.user.ssh_key("maintainer");
        self.git(&["config", "--global", "gpg.format", "ssh"]);
        self.git(&["config", "--global", "user.signingkey", &key]);
        self.switch("main");
        self.knotless_in_clone(&["trust", "add", "maintainer", "ada", &format!("{key}.pub")]).exits(0);
        for name in runners {
            let key = self.host.knotless(&["key", "--state-dir", &self.state_dir(name).display().to_string()]).read();
            self.knotless_in_clone(&["trust", "add", "runner", name, &key]).exits(0);
        }
        self.push("main", []);
        self
    }

    /// A second repository, for a runner that watches several.
    pub fn another_repo(&self, name: &str) -> Repo {
        Repo::new(self.root(), name, self.user.clone())
    }

    /// Runs `knotless-run` as the developer, outside the clone.
    #[track_caller]
    pub fn knotless(&self, arguments: &[&str]) -> Outcome {
        self.user.knotless(arguments)
    }

    #[track_caller]
    pub fn knotless_in_clone(&self, arguments: &[&str]) -> Outcome {
        run(self.user.command(crate::binary("knotless-run")).current_dir(&self.clone).args(arguments), b"")
    }

    /// Runs `knotless-refresh` on the world's kubeconfig.
    #[track_caller]
    pub fn refresh(&self, flags: &[&str]) -> Outcome {
        run(self.namespace().refresh_command(&self.host, &self.kubeconfig()).args(flags), b"")
    }

    /// Puts a proxy between the runners and the cluster, by rewriting the world's kubeconfig.
    pub fn behind_proxy(&self) -> Proxy {
        let proxy = Proxy::start(&Kubeconfig::read(&self.kubeconfig()), "/clusters/root:acme:ci", Duration::ZERO);
        proxy.kubeconfig.write(&self.kubeconfig());
        proxy
    }

    /// Makes `image` available to this world's runs, and gives its name.
    pub fn image(&self, image: Image) -> &'static str {
        match &self.executor {
            Executor::Docker(docker) => docker.image(image),
            _ => cluster().image(image),
        }
    }

    /// A folder for the test's own files.
    pub fn root(&self) -> &Path {
        self.folder.path()
    }

    /// The scoped kubeconfig that runners are given.
    pub fn kubeconfig(&self) -> PathBuf {
        self.root().join("etc/tenant.kubeconfig")
    }

    pub fn is_on_kubernetes(&self) -> bool {
        matches!(self.executor, Executor::Kubernetes(_))
    }

    #[track_caller]
    pub fn namespace(&self) -> &Namespace {
        let Executor::Kubernetes(namespace) = &self.executor else { panic!("this world is not on Kubernetes") };
        namespace
    }

    #[track_caller]
    pub fn docker(&self) -> &Docker {
        let Executor::Docker(docker) = &self.executor else { panic!("this world is not on Docker") };
        docker
    }

    /// Runs kubectl as the admin, in the world's namespace; gives its output, trimmed.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> String {
        self.namespace().kubectl(arguments).read()
    }

    /// Every Job, pod, Secret and NetworkPolicy, or container, one a line.
    pub fn leftovers(&self) -> String {
        match &self.executor {
            Executor::Kubernetes(namespace) => namespace.leftovers(),
            Executor::Docker(docker) => docker.leftovers(),
            Executor::Shell => String::new(),
        }
    }

    /// Call it while the runner lives, to show that the run cleaned up and not the runner's exit.
    #[track_caller]
    pub fn assert_nothing_left(&self) {
        wait_within(CLEANUP_LIMIT, "the runs' leftovers to go", || match self.leftovers() {
            left if left.is_empty() => Ok(()),
            left => Err(left),
        });
    }

    pub(crate) fn executor(&self) -> &Executor {
        &self.executor
    }

    /// Of each process that it has started.
    pub fn logs(&self) -> Vec<Text> {
        let mut paths: Vec<_> =
            self.root().join("logs").read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
        paths.sort();
        paths.iter().map(|path| Text::from_file(path)).collect()
    }
}

impl Deref for World {
    type Target = Repo;

    fn deref(&self) -> &Repo {
        &self.repo
    }
}

impl Drop for World {
    fn drop(&mut self) {
        let _report = ReportOnPanic(self);
        if !std::thread::panicking() {
            self.assert_nothing_left();
            for log in self.logs() {
                assert!(!log.contains("panicked at"), "a runner panicked");
                assert!(!log.contains(TOKEN_START), "a runner logged a token");
            }
        }
    }
}

/// `{"alg":` in base64, with which every service account token starts.
const TOKEN_START: &str = "eyJhbGciO";

struct ReportOnPanic<'a>(&'a World);

impl Drop for ReportOnPanic<'_> {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for (number, log) in self.0.logs().iter().enumerate() {
            let safe: Vec<_> =
                log.lines().map(|line| if line.contains(TOKEN_START) { "[a token]" } else { line }).collect();
            eprintln!("--- log of process {number}\n{}", Text(safe.join("\n")));
        }
        if let Executor::Kubernetes(namespace) = &self.0.executor {
            eprintln!("--- {}\n{}", namespace.name, namespace.kubectl(&["get", "jobs,pods,events"]).output());
        }
    }
}
