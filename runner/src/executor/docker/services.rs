//! A run's services, as containers that share its container's network.

use std::process::Stdio;
use std::time::Duration;

use futures::future::{select_all, try_join_all};
use knotless_core::cause::Cause;
use knotless_core::workflow::Service;
use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::Receiver;
use tokio::process::Command;
use tokio::sync::watch;
use tokio::time::sleep;

use super::{Container, SERVES, call, docker, is_missing};
use crate::executor::Waiting;
use crate::executor::services::{self, TAIL_BYTES, TAIL_LINES};

impl Container {
    pub(super) fn container_of(&self, service: &str) -> String {
        format!("{}-{service}", self.spec.name)
    }

    pub(super) async fn pull_services(&self, waiting: &watch::Sender<Option<Waiting>>) -> Result<(), Cause> {
        for Service { name, image, .. } in &self.spec.services {
            self.pull(image, waiting).await.map_err(|cause| match cause {
                Cause::Image { image, message } => Cause::ServiceImage { service: name.clone(), image, message },
                other => other,
            })?;
        }
        Ok(())
    }

    /// Before the run's own starts, so that a later life which finds that running need make none.
    pub(super) async fn create_services(&self) -> Result<(), Cause> {
        let run = &self.spec.name;
        for Service { name, image, env, command, .. } in &self.spec.services {
            let mut args = self.confined(&self.container_of(name), &self.config.flags.service_size());
            args.extend([format!("--label={SERVES}={run}"), format!("--network=container:{run}")]);
            args.extend(env.iter().map(|(name, value)| format!("--env={name}={value}")));
            args.extend(["--".to_owned(), image.clone()].into_iter().chain(command.iter().cloned()));
            match self.create(args).await {
                Err(why) if !why.contains("already in use") => return Err(services::not_started(name, &why)),
                _ => {}
            }
        }
        Ok(())
    }

    pub(super) async fn start_services(&self) -> Result<(), Cause> {
        let start = async |Service { name, .. }: &Service| {
            docker(["start", &self.container_of(name)]).await.map_err(|why| services::not_started(name, &why))
        };
        try_join_all(self.spec.services.iter().map(start)).await.map(drop)
    }

    pub(super) async fn has_unstarted_service(&self) -> bool {
        let its_own = format!("--filter=label={SERVES}={}", self.spec.name);
        !self.spec.services.is_empty()
            && docker(["ps", "--all", "--quiet", "--filter=status=created", &its_own])
                .await
                .is_ok_and(|ids| !ids.is_empty())
    }

    pub(in crate::executor) async fn service_end(&self) -> Cause {
        if self.spec.services.is_empty() {
            return std::future::pending().await;
        }
        select_all(self.spec.services.iter().map(|service| Box::pin(self.end_of(&service.name)))).await.0
    }

    async fn end_of(&self, service: &str) -> Cause {
        let container = self.container_of(service);
        loop {
            match call(["wait", &container], &[]).await.map(|code| code.parse()) {
                Ok(Ok(code)) => {
                    let killed = docker(["container", "inspect", "--format={{.State.OOMKilled}}", &container]).await;
                    let limit = self.config.flags.service_size().memory.map(|memory| memory.shown);
                    return match killed.as_deref() {
                        Ok("true") => Cause::ServiceOutOfMemory { service: service.to_owned(), limit },
                        _ => services::ended(service, code),
                    };
                }
                Err(why) if is_missing(&why) && why.contains(&container) => {
                    return Cause::Deleted("container of a service");
                }
                // An engine that is out of reach says nothing of the service.
                _ => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    pub(in crate::executor) async fn service_output(&self, service: &str) -> Result<Vec<u8>, String> {
        let read = async {
            // One pipe, so that both of its streams keep their order.
            let (output, input) = std::io::pipe()?;
            let mut logs = Command::new("docker")
                .args(["logs", &format!("--tail={TAIL_LINES}"), &self.container_of(service)])
                .stdin(Stdio::null())
                .stdout(input.try_clone()?)
                .stderr(input)
                .kill_on_drop(true)
                .spawn()?;
            let mut bytes = Vec::new();
            Receiver::from_owned_fd(output.into())?.take(TAIL_BYTES.into()).read_to_end(&mut bytes).await?;
            let is_read = bytes.len() == TAIL_BYTES as usize || logs.wait().await?.success();
            std::io::Result::Ok(if is_read { Ok(bytes) } else { Err(String::from_utf8_lossy(&bytes).into_owned()) })
        };
        read.await.map_err(|error| format!("cannot run docker: {error}"))?
    }
}
