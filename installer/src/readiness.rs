//! Whether a host has all that its runner needs to start.

use crate::host::Host;
use crate::layout::{ADMIN_KUBECONFIG, DOCKER_DROP_IN, ENV, TENANT_KUBECONFIG};
use crate::settings::{REPOS, Settings};

pub struct Means {
    /// An admin kubeconfig, or a command that prints one.
    pub admin: bool,
    pub token: bool,
    pub docker: bool,
}

impl Means {
    pub fn present(host: &Host, settings: &Settings) -> Self {
        Self {
            admin: host.has(&ADMIN_KUBECONFIG.path) || settings.refresher_flag("--admin-command").is_some(),
            token: host.has(&TENANT_KUBECONFIG.path),
            docker: host.has(&DOCKER_DROP_IN.path),
        }
    }

    /// Each as a thing to do.
    pub fn obstacles(&self, settings: &Settings) -> Vec<String> {
        let mut obstacles = Vec::new();
        if settings.repositories().is_empty() {
            obstacles.push(format!(
                "Name the repositories to watch: knotless-install install REPO... (or {REPOS} in {})",
                ENV.path
            ));
        }
        let has_cluster = self.admin || self.token || settings.runner_flag("--kubeconfig").is_some();
        match settings.runner_flag("--executor").as_deref() {
            None | Some("kubernetes") if !has_cluster => obstacles.push(
                "Give it a cluster: knotless-install install --admin-kubeconfig FILE (or --admin-command CMD)".into(),
            ),
            Some("docker") if !self.docker && settings.runner.line_of("DOCKER_HOST").is_none() => {
                obstacles.push("Let the runner reach Docker: knotless-install --allow-docker".into());
            }
            _ => {}
        }
        obstacles
    }
}
