//! Finding or making the cluster. The ambient kubeconfig is never used.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use crate::api::Api;
use crate::binaries::workspace;
use crate::lab::Lab;
use crate::process::{Outcome, Text, run};

/// Speaks as `cluster.sh lease` does: prints the kubeconfig's path, and cleans up once its input closes.
const KIND_LEASE: &str = r#"
folder=$(mktemp -d) name=knotless-e2e-$$
export KUBECONFIG="$folder/admin.kubeconfig"
trap 'kind delete cluster --name "$name" >&2; rm -r "$folder"' EXIT
kind create cluster --name "$name" --wait 5m >&2 && echo "$KUBECONFIG" && cat >/dev/null
"#;

const INSTRUCTIONS: &str = "the live tests need a cluster; do one of these:
  set KNOTLESS_E2E_KUBECONFIG to an admin kubeconfig (the tests make and delete namespaces of their own)
  install kind
  on Debian or Ubuntu, as root: scripts/cluster.sh install";

/// The cluster that all the tests of this process share.
pub fn cluster() -> &'static Cluster {
    static CLUSTER: LazyLock<Result<Cluster, String>> = LazyLock::new(Cluster::find);
    CLUSTER.as_ref().unwrap_or_else(|cause| panic!("{cause}\n{INSTRUCTIONS}"))
}

pub(crate) fn api() -> &'static Api {
    static API: LazyLock<Api> = LazyLock::new(|| Api::new(&cluster().admin_kubeconfig, cluster().lab.is_some()));
    &API
}

pub struct Cluster {
    pub admin_kubeconfig: PathBuf,
    pub kubectl: PathBuf,
    pub(crate) lab: Option<Lab>,
    /// Its standard input closes when this process ends, however that comes, and it then takes the cluster down.
    _keeper: Option<Child>,
}

#[derive(Clone, Copy)]
pub enum Image {
    Busybox,
    /// Its user is not root.
    NonRoot,
    /// With git, make, bash and curl.
    Debian,
    NoShell,
}

impl Image {
    pub(crate) fn local_name(self) -> &'static str {
        match self {
            Self::Busybox => "lab.invalid/busybox:1",
            Self::NonRoot => "lab.invalid/busybox-nonroot:1",
            Self::Debian => "lab.invalid/debian:1",
            Self::NoShell => "lab.invalid/no-shell:1",
        }
    }

    fn public_name(self) -> &'static str {
        match self {
            Self::Busybox => "busybox:1.37",
            Self::NonRoot => "curlimages/curl:8.10.1",
            Self::Debian => "buildpack-deps:bookworm",
            Self::NoShell => "hello-world:linux",
        }
    }
}

impl Cluster {
    /// Runs kubectl as the admin.
    #[track_caller]
    pub fn kubectl(&self, arguments: &[&str]) -> Outcome {
        run(self.kubectl_as(&self.admin_kubeconfig).args(arguments), b"")
    }

    pub fn kubectl_as(&self, kubeconfig: &Path) -> Command {
        let mut command = Command::new(&self.kubectl);
        command.arg("--kubeconfig").arg(kubeconfig);
        // Its default is in the real user's home.
        let cache = self.lab.as_ref().map_or_else(|| workspace().join("target"), |lab| lab.folder().to_owned());
        command.env("KUBECACHEDIR", cache.join("kubectl-cache"));
        if self.lab.is_some() {
            command.env("NO_PROXY", "*");
        }
        command
    }

    /// The name by which the nodes can get `image`.
    pub fn image(&self, image: Image) -> &'static str {
        let Some(lab) = &self.lab else { return image.public_name() };
        if let Image::Debian = image {
            lab.script(&["debian"]);
        }
        image.local_name()
    }

    fn find() -> Result<Self, String> {
        let kubectl = || on_path("kubectl").ok_or("kubectl is not on the PATH");
        if let Some(named) = std::env::var_os("KNOTLESS_E2E_KUBECONFIG").filter(|path| !path.is_empty()) {
            let cluster =
                Self { admin_kubeconfig: workspace().join(named), kubectl: kubectl()?, lab: None, _keeper: None };
            // kubectl's own words are left out, since a parse error can quote the file.
            let answers = cluster.kubectl(&["get", "--request-timeout=20s", "--raw", "/version"]).code == Some(0);
            return answers.then_some(cluster).ok_or("the cluster of KNOTLESS_E2E_KUBECONFIG does not answer".into());
        }
        if on_path("kind").is_some() && std::env::var_os("KNOTLESS_CLUSTER").is_none() {
            let kubectl = kubectl()?;
            let (admin_kubeconfig, keeper) = lease(Command::new("sh").args(["-c", KIND_LEASE]))?;
            return Ok(Self { admin_kubeconfig, kubectl, lab: None, _keeper: Some(keeper) });
        }
        let (admin_kubeconfig, keeper) = lease(Command::new(workspace().join("scripts/cluster.sh")).arg("lease"))?;
        let folder = admin_kubeconfig.parent().expect("the path is absolute").to_owned();
        Ok(Self {
            admin_kubeconfig,
            kubectl: folder.join("kubectl"),
            lab: Some(Lab::new(folder)),
            _keeper: Some(keeper),
        })
    }
}

fn lease(command: &mut Command) -> Result<(PathBuf, Child), String> {
    let errors = tempfile::NamedTempFile::new().unwrap();
    // In a group of its own, so that Ctrl-C does not end it before it has cleaned up.
    command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(errors.reopen().unwrap());
    let mut keeper = command.spawn().map_err(|error| format!("cannot run {:?}: {error}", command.get_program()))?;
    match BufReader::new(keeper.stdout.take().expect("it is piped")).lines().next() {
        Some(Ok(path)) => Ok((path.into(), keeper)),
        _ => Err(Text::from_file(errors.path()).0),
    }
}

pub(crate) fn on_path(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&std::env::var_os("PATH")?).map(|folder| folder.join(program)).find(|path| path.is_file())
}
