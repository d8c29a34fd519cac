//! Finding or making the cluster. The ambient kubeconfig is never used.

use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use crate::api::Api;
use crate::binaries::workspace;
use crate::images::{self, Image};
use crate::lab::Lab;
use crate::needs::variable;
use crate::process::{Outcome, Text, run};
use crate::wait::set_patience;

/// Speaks as `cluster.sh lease` does: prints the kubeconfig's path, and cleans up once its input closes.
/// Of the images in its arguments, the node is given those that Docker has, and pulls the rest.
const KIND_LEASE: &str = r#"
folder=$(mktemp -d) name=knotless-e2e-$$
export KUBECONFIG="$folder/admin.kubeconfig"
trap 'kind delete cluster --name "$name" >&2; rm -r "$folder"' EXIT
kind create cluster --name "$name" --wait 5m ${KNOTLESS_E2E_KIND_IMAGE:+--image "$KNOTLESS_E2E_KIND_IMAGE"} >&2 || exit
for image; do kind load docker-image --name "$name" "$image" >&2; done
trap '' PIPE
echo "$KUBECONFIG" && cat >/dev/null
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
        let cache = self.lab.as_ref().map_or_else(own_cache, |lab| lab.folder().to_owned());
        command.env("KUBECACHEDIR", cache.join("kubectl-cache"));
        if self.lab.is_some() {
            command.env("NO_PROXY", "*");
        }
        command
    }

    /// The name by which the nodes can get `image`.
    pub fn image(&self, image: Image) -> &'static str {
        let Some(lab) = &self.lab else { return image.public_name() };
        match image {
            Image::Debian => drop(lab.script(&["debian"])),
            Image::Redis => drop(lab.script(&["redis"])),
            _ => {}
        }
        image.local_name()
    }

    fn find() -> Result<Self, String> {
        let kubectl = || on_path("kubectl").ok_or("kubectl is not on the PATH");
        if let Some(named) = variable("KNOTLESS_E2E_KUBECONFIG") {
            // Its nodes may have yet to be made.
            set_patience(Duration::from_secs(900));
            let cluster =
                Self { admin_kubeconfig: workspace().join(named), kubectl: kubectl()?, lab: None, _keeper: None };
            // kubectl's own words are left out, since a parse error can quote the file.
            let answers = cluster.kubectl(&["get", "--request-timeout=20s", "--raw", "/version"]).code == Some(0);
            answers.then_some(()).ok_or("the cluster of KNOTLESS_E2E_KUBECONFIG does not answer")?;
            return images::pull(&cluster).map(|()| cluster);
        }
        if on_path("kind").is_some() && variable("KNOTLESS_CLUSTER").is_none() {
            set_patience(Duration::from_secs(300));
            let kubectl = kubectl()?;
            let (admin_kubeconfig, keeper) =
                lease(Command::new("sh").args(["-c", KIND_LEASE, "sh"]).args(&*images::PUBLIC_NAMES))?;
            let cluster = Self { admin_kubeconfig, kubectl, lab: None, _keeper: Some(keeper) };
            return images::pull(&cluster).map(|()| cluster);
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

/// One for each user, who need not own the checkout.
fn own_cache() -> PathBuf {
    std::env::temp_dir().join(format!("knotless-e2e-cache-{}", rustix::process::geteuid().as_raw()))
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
