//! Plans an installation. An upgrade and a repair are the same plan, with fewer steps.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use knotless_host::address::{Address, Transport};
use knotless_host::version::VERSION;

use crate::cli::Install;
use crate::env_file::EnvFile;
use crate::host::Host;
use crate::layout::{self, ADMIN_KUBECONFIG, ENV, Entry, INSTALLER, REFRESH_ENV, USER};
use crate::plan::{Plan, Step, refuse_misplaced_files};
use crate::readiness::Means;
use crate::release::Release;
use crate::settings::Settings;
use crate::{admin, drop_ins, foreign, ssh, systemd, tool};

/// Where the .deb puts the binaries.
const PACKAGED: &str = "/usr/bin";
const INSTALLED: &str = "/usr/local/bin";

pub fn plan(host: &Host, request: &Install, allow_docker: bool) -> Result<Plan> {
    let source = source_folder(request)?;
    let offered = Release::offered(host, &source)?;
    require_tools(host)?;
    refuse_misplaced_files(host)?;
    foreign::refuse(host, Some(&offered))?;

    let mut settings = Settings::read(host)?;
    let faults = settings.faults();
    ensure!(faults.is_empty(), "the configuration has faults; nothing was changed\n  {}", faults.join("\n  "));
    let mut plan = Plan { to_do: settings.fill_in(request)?, ..Plan::default() };
    let mut means = Means::present(host, &settings);
    means.admin |= request.admin_kubeconfig.is_some();
    means.docker |= allow_docker;

    user_and_folders(&mut plan, host)?;
    let mut changed = configuration(&mut plan, host, &settings)?;
    admin_kubeconfig(&mut plan, host, &settings, request.admin_kubeconfig.as_deref())?;
    ssh::plan(&mut plan, host, &settings, request.known_hosts.as_deref())?;
    changed |= drop_ins::admit_local_repositories(&mut plan, host, &settings)?;
    changed |= allow_docker && drop_ins::allow_docker(&mut plan, host)?;

    let release = choose_release(&mut plan, host, offered, request.bin_dir.is_none().then_some(&*source))?;
    let version = release.version.clone();
    changed |= plan.release(host, release)?;
    installer(&mut plan, host, &source)?;

    let state = start(&mut plan, host, &settings, &means, changed);
    plan.outcome = format!("knotless-run {version} is {state}.");
    advise(&mut plan, host, &settings, &version);
    Ok(plan)
}

fn source_folder(request: &Install) -> Result<PathBuf> {
    match &request.bin_dir {
        Some(folder) => folder.canonicalize().with_context(|| format!("cannot use --bin-dir {}", folder.display())),
        None => Ok(std::env::current_exe()?.parent().context("cannot find this program's folder")?.to_owned()),
    }
}

fn require_tools(host: &Host) -> Result<()> {
    let always = [("ssh-keygen", "openssh-client"), ("systemd-analyze", "systemd")];
    for (program, package) in always.into_iter().chain(host.is_live().then_some(("git", "git"))) {
        ensure!(tool::is_installed(program), "{program} is not installed\n  install the package {package}");
    }
    Ok(())
}

fn user_and_folders(plan: &mut Plan, host: &Host) -> Result<()> {
    plan.file(host, layout::SYSUSERS, include_str!("../../deploy/sysusers.conf"))?;
    if host.is_live() && host.runner_user().is_none() {
        plan.steps.push(Step::MakeUser);
    }
    plan.mend_owners_and_modes(host);
    layout::FOLDERS.into_iter().for_each(|folder| plan.folder(host, folder));
    layout::HOME_LINKS.into_iter().for_each(|link| plan.link(host, link));
    Ok(())
}

/// Returns whether the runner's settings change.
fn configuration(plan: &mut Plan, host: &Host, settings: &Settings) -> Result<bool> {
    plan.file_unless_present(host, layout::GITCONFIG, include_str!("../../deploy/gitconfig"));
    let mut write = |entry: Entry, file: &EnvFile| -> Result<bool> {
        // Compared as text, so that a comment in some other encoding is no reason to rewrite the file.
        let unchanged = host.read(&entry)?.is_some_and(|bytes| String::from_utf8_lossy(&bytes) == file.text());
        Ok(!unchanged && plan.file(host, entry, file.text())?)
    };
    write(REFRESH_ENV, &settings.refresher)?;
    write(ENV, &settings.runner)
}

fn admin_kubeconfig(plan: &mut Plan, host: &Host, settings: &Settings, given: Option<&Path>) -> Result<()> {
    let (path, renewed) = (&ADMIN_KUBECONFIG.path, settings.refresher_flag("--admin-command").is_some());
    let context = settings.refresher_flag("--context");
    let given = given.map(|given| admin::accept(given, context.as_deref(), renewed)).transpose()?;
    let Some(present) = host.read(&ADMIN_KUBECONFIG)? else {
        plan.steps.extend(given.map(|bytes| Step::Write(ADMIN_KUBECONFIG, bytes)));
        return Ok(());
    };
    if given.is_some_and(|given| given != present) {
        plan.to_do
            .push(format!("{path} differs from --admin-kubeconfig, and was kept. To replace it, delete it first."));
    }
    if !renewed {
        plan.to_do.extend(match admin::early_end(&host.path(path), context.as_deref()) {
            Ok(end) => {
                end.map(|end| format!("The credential in {path} {end}. Replace it, or pass --admin-command CMD."))
            }
            Err(cause) => Some(format!("Mend the admin kubeconfig: {cause:#}")),
        });
    }
    Ok(())
}

/// The offered one, unless that would undo a rollback unasked: `install` is also how settings are applied.
fn choose_release(plan: &mut Plan, host: &Host, offered: Release, own_folder: Option<&Path>) -> Result<Release> {
    let Some(installed) = Release::installed(host)? else { return Ok(offered) };
    let runs_from = |path: &str| own_folder == Some(&host.path(path));
    if installed.has_same_binaries(&offered) {
        // A rollback leaves the newer installer in place, and with it the newer units.
        let keep_units = runs_from(INSTALLED) && installed.version != VERSION && Release::previous(host)?.is_some();
        return Ok(if keep_units { installed } else { offered });
    }
    if runs_from(PACKAGED) && Release::previous(host)?.is_some_and(|left| left.has_same_binaries(&offered)) {
        plan.notes.push(format!("The package's {} was left behind; `rollback` returns to it.", offered.version));
        return Ok(installed);
    }
    plan.notes.push(format!("`knotless-install rollback` goes back to {}.", installed.version));
    plan.keep_for_rollback(host, installed)?;
    Ok(offered)
}

/// Keeps `verify` and `rollback` at hand once a tarball has been deleted.
fn installer(plan: &mut Plan, host: &Host, source: &Path) -> Result<()> {
    if source == host.path(PACKAGED) {
        // A copy would come first in PATH, and hide the installer of the next package.
        plan.remove(host, &INSTALLER.path);
    } else if let Ok(bytes) = std::fs::read(source.join(INSTALLER.name())) {
        plan.file(host, INSTALLER, bytes)?;
    }
    Ok(())
}

/// Returns the state that this leaves the runner in.
fn start(plan: &mut Plan, host: &Host, settings: &Settings, means: &Means, changed: bool) -> &'static str {
    let obstacles = means.obstacles(settings);
    let ready = obstacles.is_empty();
    plan.to_do.splice(0..0, obstacles);
    if means.admin {
        plan.link(host, layout::TIMER_ENABLED);
    }
    if ready {
        plan.link(host, layout::RUNNER_ENABLED);
    }
    if !host.is_live() {
        plan.steps.push(Step::Verify);
        plan.to_do.push("On the host, make the user, set the owners and start it: knotless-install install".into());
        return "staged";
    }

    plan.steps.extend([Step::Verify, Step::Reload]);
    if means.admin {
        plan.steps.push(Step::GetToken { first: !means.token });
        plan.steps.extend((!systemd::is_started(host, systemd::TIMER)).then_some(Step::StartTimer));
    }
    match (systemd::is_started(host, systemd::RUNNER), ready) {
        (false, false) => return "installed, but not started",
        (true, false) => return "installed, but the runner was not restarted",
        (false, true) => plan.steps.push(Step::StartRunner),
        (true, true) if changed || !systemd::runner_is_current(host) => plan.steps.push(Step::Restart),
        (true, true) => {}
    }
    "running"
}

fn advise(plan: &mut Plan, host: &Host, settings: &Settings, version: &str) {
    if version.contains("dirty") {
        plan.notes.push("This build is from a dirty tree, so its commit does not say exactly what runs.".into());
    }
    if settings.runner_flag("--memory").is_none() && settings.runner_flag("--executor").as_deref() != Some("shell") {
        plan.notes.push(format!(
            "Runs have no memory limit, so one can starve the others and their node. Add --memory to KNOTLESS_ARGS in {}.",
            layout::ENV.path
        ));
    }
    plan.to_do.extend(settings.exposed_credential());
    for remote in settings.remotes() {
        if let Transport::Helper(name) = Address::parse(&remote).transport
            && !["/usr/local/bin", "/usr/bin", "/usr/lib/git-core", "/usr/libexec/git-core"]
                .iter()
                .any(|folder| host.has(&format!("{folder}/git-remote-{name}")))
        {
            plan.to_do.push(format!("Install git-remote-{name} in /usr/local/bin, for {remote}"));
        }
    }
    if plan.steps.iter().any(|step| matches!(step, Step::StartRunner)) && !host.has(&layout::STATE_FILE.path) {
        let state = layout::STATE.path;
        plan.to_do.push(format!(
            "List the runner in each repository with `knotless-run trust add runner NAME KEY`. This prints its KEY:\n\
             runuser -u {USER} -- knotless-run key --state-dir {state}"
        ));
        plan.to_do.push(format!("Back up {}, and state.json and secrets-key.json in {state}.", layout::ETC.path));
    }
}
