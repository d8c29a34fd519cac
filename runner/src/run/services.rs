//! A run's services: waiting for their ports, and their last words after a failure.

use std::future::pending;
use std::time::Duration;

use futures::future::join_all;
use knotless_agent::protocol::{Command, Event};
use knotless_core::cause::Cause;
use knotless_core::check::Status;
use knotless_core::units::show_duration;
use tokio::sync::watch;

use super::{Run, out_of_turn, output};
use crate::awake::{Stopwatch, timeout};
use crate::executor::Sandbox;

/// The result waits for this, and a lost node never answers.
const OUTPUT_WITHIN: Duration = Duration::from_secs(5);
/// A step misses a service at once, and the kubelet reports its end a second or two later.
const NEWS_WITHIN: Duration = Duration::from_secs(3);

pub(super) async fn ended(mut end: watch::Receiver<Option<Cause>>) -> Cause {
    match end.wait_for(Option::is_some).await.ok().and_then(|cause| cause.clone()) {
        Some(cause) => cause,
        None => pending().await,
    }
}

impl Run<'_> {
    pub(super) async fn await_services(&mut self) -> Result<(), Cause> {
        let services = self.spec.workflow.services.iter();
        let mut awaited: Vec<_> = services.filter_map(|service| Some((&service.name, service.port?))).collect();
        let (began, limit) = (Stopwatch::start(), self.context.backend.flags().service_timeout);

        while let Some(&(name, port)) = awaited.first() {
            if began.elapsed() > limit {
                let what = format!("did not open its port {port} within {} (--service-timeout)", show_duration(limit));
                return Err(Cause::Service { service: name.clone(), what });
            }
            self.set_reason(Status::Running, &format!("waiting for the service {name} to open its port {port}"));
            self.link.send(Command::AwaitPorts(awaited.iter().map(|(_, port)| *port).collect()));
            let Event::Open(open) = self.receive().await? else { return Err(out_of_turn()) };

            for (name, port) in awaited.extract_if(.., |(_, port)| open.contains(port)) {
                self.note(&format!(
                    "service {name}: its port {port} is open, after {}",
                    show_duration(began.elapsed())
                ));
            }
        }
        Ok(())
    }

    /// For a step that has just failed.
    pub(super) async fn service_to_blame(&self) -> Option<Cause> {
        if self.spec.workflow.services.is_empty() {
            return None;
        }
        timeout(NEWS_WITHIN, ended(self.service_end.clone())).await.ok()
    }

    pub(super) async fn log_services(&mut self, sandbox: &Sandbox) {
        let services = &self.spec.workflow.services;
        let outputs = services.iter().map(|service| timeout(OUTPUT_WITHIN, sandbox.service_output(&service.name)));
        for (service, output) in services.iter().zip(join_all(outputs).await) {
            let name = &service.name;
            let output = match output.map_err(|_| "there was no answer".to_owned()).flatten() {
                Ok(output) if output.is_empty() => Err("it has printed nothing".to_owned()),
                read => read.map_err(|why| format!("cannot read its output: {why}")),
            };
            let heading = output.as_ref().err().map_or("the end of its output", |why| why);
            let offset = self.note(&format!("service {name}: {heading}"));
            self.reporter.update(&mut |check| _ = check.services_offset.get_or_insert(offset));
            if let Ok(output) = output {
                // It has no secrets of its own, but a database logs what a step sends it.
                let _ = self.write_output(&output::masked(self.spec, &output)).await;
            }
        }
    }
}
