//! What an installation consists of: each path with its owner and mode. `install` makes it so, and `verify` checks it.

use std::borrow::Cow;

use knotless_host::paths;

pub const USER: &str = "knotless";
/// Opens each file that is the installer's to replace, and so tells ours from another program's.
pub const MARK: &str = "# Installed by knotless-install";

#[derive(Clone, Debug)]
pub struct Entry {
    pub path: Cow<'static, str>,
    pub kind: Kind,
    pub owner: Account,
    pub mode: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    File,
    Folder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Account {
    Root,
    Runner,
}

use Account::{Root, Runner};

pub const RUNNER: Entry = file("/usr/local/bin/knotless-run", Root, 0o755);
pub const REFRESHER: Entry = file("/usr/local/bin/knotless-refresh", Root, 0o755);
pub const INSTALLER: Entry = file("/usr/local/bin/knotless-install", Root, 0o755);
pub const LIB: Entry = folder("/usr/local/lib/knotless", Root, 0o755);
pub const PREVIOUS: Entry = folder("/usr/local/lib/knotless/previous", Root, 0o755);

/// Root's, so that the runner cannot swap the admin kubeconfig for one of its own.
pub const ETC: Entry = folder(paths::ETC, Root, 0o755);
pub const RELEASE: Entry = file(paths::RELEASE, Root, 0o644);
pub const ENV: Entry = file(paths::ENV_FILE, Root, 0o600);
pub const REFRESH_ENV: Entry = file("/etc/knotless/refresh.env", Root, 0o600);
pub const ADMIN_KUBECONFIG: Entry = file(paths::ADMIN_KUBECONFIG, Root, 0o600);
pub const TENANT_KUBECONFIG: Entry = file(paths::TENANT_KUBECONFIG, Runner, 0o600);
pub const GITCONFIG: Entry = file("/etc/knotless/gitconfig", Root, 0o644);
pub const GIT_CREDENTIALS: Entry = file("/etc/knotless/git-credentials", Runner, 0o600);
pub const SSH: Entry = folder("/etc/knotless/ssh", Root, 0o755);
pub const SSH_CONFIG: Entry = file("/etc/knotless/ssh/config", Root, 0o644);
pub const SSH_KEY: Entry = file("/etc/knotless/ssh/id_ed25519", Runner, 0o600);
pub const SSH_PUBLIC_KEY: Entry = file("/etc/knotless/ssh/id_ed25519.pub", Root, 0o644);
pub const KNOWN_HOSTS: Entry = file("/etc/knotless/ssh/known_hosts", Root, 0o644);

pub const STATE: Entry = folder(paths::STATE_DIR, Runner, 0o700);
pub const STATE_FILE: Entry = file("/var/lib/knotless/state.json", Runner, 0o600);

pub const SYSUSERS: Entry = file("/etc/sysusers.d/knotless.conf", Root, 0o644);
pub const RUNNER_UNIT: Entry = file("/etc/systemd/system/knotless-run.service", Root, 0o644);
pub const REFRESH_UNIT: Entry = file("/etc/systemd/system/knotless-refresh-kubeconfig.service", Root, 0o644);
pub const TIMER_UNIT: Entry = file("/etc/systemd/system/knotless-refresh-kubeconfig.timer", Root, 0o644);
pub const DROP_INS: &str = "/etc/systemd/system/knotless-run.service.d";
pub const DOCKER_DROP_IN: Entry = file("/etc/systemd/system/knotless-run.service.d/docker.conf", Root, 0o644);
pub const LOCAL_DROP_IN: Entry = file("/etc/systemd/system/knotless-run.service.d/repositories.conf", Root, 0o644);

pub const UNITS: [Entry; 3] = [RUNNER_UNIT, REFRESH_UNIT, TIMER_UNIT];

/// What an upgrade replaces and a rollback puts back. The runner is first and the release file last, so the two
/// disagree exactly when a replacement was cut short.
pub const VERSIONED: [Entry; 6] = [RUNNER, REFRESHER, RUNNER_UNIT, REFRESH_UNIT, TIMER_UNIT, RELEASE];

/// Parents come first.
pub const FOLDERS: [Entry; 6] = [
    ETC,
    SSH,
    STATE,
    folder("/var/lib/knotless/caches", Runner, 0o700),
    folder("/var/lib/knotless/mirrors", Runner, 0o700),
    folder("/var/lib/knotless/work", Runner, 0o700),
];

/// Made once, and then the operator's.
pub const CONFIGURATION: [Entry; 6] = [ENV, REFRESH_ENV, GITCONFIG, SSH_CONFIG, SSH_KEY, KNOWN_HOSTS];

/// A sound installation may lack any of these.
pub const OPTIONAL: [Entry; 13] = [
    INSTALLER,
    LIB,
    PREVIOUS,
    ADMIN_KUBECONFIG,
    TENANT_KUBECONFIG,
    GIT_CREDENTIALS,
    SSH_PUBLIC_KEY,
    file(paths::RUN_SECRETS, Runner, 0o600),
    file(paths::HOSTS, Runner, 0o600),
    STATE_FILE,
    file("/var/lib/knotless/secrets-key.json", Runner, 0o600),
    DOCKER_DROP_IN,
    LOCAL_DROP_IN,
];

#[derive(Clone, Copy, Debug)]
pub struct Link {
    pub path: &'static str,
    pub target: &'static str,
}

/// The state folder is the runner's home, but its ssh and git settings live with the rest of the configuration.
pub const HOME_LINKS: [Link; 2] = [
    Link { path: "/var/lib/knotless/.ssh", target: "../../../etc/knotless/ssh" },
    Link { path: "/var/lib/knotless/.gitconfig", target: "../../../etc/knotless/gitconfig" },
];

// What `systemctl enable` would make. Made here, they can be staged and undone like any other file.
pub const RUNNER_ENABLED: Link = Link {
    path: "/etc/systemd/system/multi-user.target.wants/knotless-run.service",
    target: "/etc/systemd/system/knotless-run.service",
};
pub const TIMER_ENABLED: Link = Link {
    path: "/etc/systemd/system/timers.target.wants/knotless-refresh-kubeconfig.timer",
    target: "/etc/systemd/system/knotless-refresh-kubeconfig.timer",
};

pub fn required() -> impl Iterator<Item = Entry> {
    FOLDERS.into_iter().chain(VERSIONED).chain(CONFIGURATION).chain([SYSUSERS])
}

pub fn all() -> impl Iterator<Item = Entry> {
    required().chain(OPTIONAL).chain(VERSIONED.map(|entry| entry.previous()))
}

impl Entry {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }

    /// Where an upgrade keeps the file that it replaces.
    pub fn previous(&self) -> Self {
        Self { path: format!("{}/{}", PREVIOUS.path, self.name()).into(), ..self.clone() }
    }
}

impl Account {
    pub fn name(self) -> &'static str {
        match self {
            Root => "root",
            Runner => USER,
        }
    }
}

const fn file(path: &'static str, owner: Account, mode: u32) -> Entry {
    Entry { path: Cow::Borrowed(path), kind: Kind::File, owner, mode }
}

const fn folder(path: &'static str, owner: Account, mode: u32) -> Entry {
    Entry { path: Cow::Borrowed(path), kind: Kind::Folder, owner, mode }
}
