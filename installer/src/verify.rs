//! Finds every way in which a host differs from a sound installation.

use std::process::ExitCode;

use anyhow::Result;
use xshell::cmd;

use crate::host::{Deviation, Host};
use crate::layout::{self, RELEASE, RUNNER, USER};
use crate::output::{self, say};
use crate::readiness::Means;
use crate::settings::Settings;
use crate::{release, tool};

pub fn report(host: &Host) -> Result<ExitCode> {
    let faults = faults(host);
    if !faults.is_empty() {
        faults.iter().for_each(|fault| say(format!("fault: {fault}")));
        say("`knotless-install install` puts back what is missing, and mends owners and modes.");
        return Ok(ExitCode::FAILURE);
    }
    say(format!("No faults in knotless-run {}.", release::named_in(host, &RELEASE)?.unwrap_or_default()));
    let settings = Settings::read(host)?;
    let mut to_do = Means::present(host, &settings).obstacles(&settings);
    to_do.extend(settings.exposed_credential());
    output::list("Still to do:", &to_do);
    Ok(ExitCode::SUCCESS)
}

pub fn faults(host: &Host) -> Vec<String> {
    let mut faults = path_faults(host);
    match Settings::read(host) {
        Ok(settings) => faults.extend(settings.faults().into_iter().chain(refused_flag(host, &settings))),
        Err(cause) => faults.push(format!("{cause:#}")),
    }
    faults.extend(version_faults(host));
    faults.extend(unit_faults(host));
    faults
}

/// The runner reads its flags in order, so one that it refuses comes before the answer to `--version`.
fn refused_flag(host: &Host, settings: &Settings) -> Option<String> {
    let runner = host.deviations(&RUNNER).is_empty().then(|| host.path(&RUNNER.path))?;
    // After `--`, `--version` would be a repository, and the runner would start. After `REPO`, no word is a command.
    let words = settings.command_line().into_iter().take_while(|word| word != "--");
    let said = tool::complaint(cmd!(host.shell, "{runner} REPO {words...} --version"))?;
    Some(format!("{}: {}", layout::ENV.path, said.lines().next()?.strip_prefix("error: ")?))
}

fn path_faults(host: &Host) -> Vec<String> {
    let mut faults = Vec::new();
    if host.is_live() && host.runner_user().is_none() {
        faults.push(format!("the user {USER} is missing"));
    }
    for entry in layout::all() {
        let required = layout::required().any(|required| required.path == entry.path);
        let found = host.deviations(&entry).into_iter().filter(|found| required || *found != Deviation::Missing);
        faults.extend(found.map(|found| found.describe(&entry)));
    }
    faults.extend(
        layout::HOME_LINKS.iter().filter(|link| !host.has(link.path)).map(|link| format!("{} is missing", link.path)),
    );
    faults
}

fn version_faults(host: &Host) -> Vec<String> {
    let mut faults = Vec::new();
    // One with the wrong owner or mode has been reported, and is not to be run as root.
    for binary in [RUNNER, layout::REFRESHER].iter().filter(|binary| host.deviations(binary).is_empty()) {
        match release::version_of(host, &host.path(&binary.path)) {
            Err(cause) => faults.push(format!("{cause:#}")),
            Ok(version) if binary.path == RUNNER.path && host.has(&RELEASE.path) => {
                if release::named_in(host, &RELEASE).ok().flatten().as_ref() != Some(&version) {
                    faults.push(format!("{} is {version}, which is not what {} names", binary.path, RELEASE.path));
                }
            }
            Ok(_) => {}
        }
    }
    faults
}

fn unit_faults(host: &Host) -> Vec<String> {
    let root = host.staging().map(|root| format!("--root={}", root.display()));
    let present = layout::UNITS.into_iter().filter(|unit| host.has(&unit.path));
    // One at a time, and with --recursive-errors: otherwise a misspelt key is only a warning.
    let check = |name: &str| {
        let root = root.as_deref();
        tool::complaint(cmd!(host.shell, "systemd-analyze verify {root...} --recursive-errors=no --man=no {name}"))
    };
    present.filter_map(|unit| Some(format!("{}: {}", unit.name(), check(unit.name())?.replace('\n', "\n  ")))).collect()
}
