//! An exec as a byte pipe: a WebSocket of our own, or `kubectl exec`.

use std::path::Path;

use bytes::{BufMut, BytesMut};
use futures::{SinkExt, StreamExt};
use knotless_agent::wire::CHUNK;
use kube::api::AttachParams;
use kube::client::Connection;
use kube::client::UpgradeConnectionError::GetPendingUpgrade;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::process::Command;
use tokio_tungstenite::tungstenite::Message;

use super::manifest::CONTAINER;
use super::{ApiError, Cluster};
use crate::executor::bootstrap::FOREIGN;
use crate::executor::pipe::{Diagnostics, Pipe};

const STDIN: u8 = 0;
const STDOUT: u8 = 1;
const STATUS: u8 = 3;

#[derive(Debug, thiserror::Error)]
pub enum AttachError {
    /// The request got nowhere, which says nothing of the pod.
    #[error("{0}")]
    Outage(String),
    /// Another try would meet the same.
    #[error("{0}")]
    Stands(String),
    /// The API server does not get through to the pod, or the pod does not answer.
    #[error("{0}")]
    Pod(String),
}

impl From<ApiError> for AttachError {
    fn from(failure: ApiError) -> Self {
        let why = failure.to_string();
        match failure {
            ApiError::Token | ApiError::Unreachable(_) => Self::Outage(why),
            ApiError::Status { reason, .. } if reason == "Forbidden" => Self::Stands(why),
            ApiError::Status { code: 400 | 403 | 405 | 426 | 501, .. } => Self::no_upgrade(&why),
            // A dead node leaves an exec hanging.
            ApiError::Status { .. } | ApiError::NoAnswer => Self::Pod(why),
        }
    }
}

impl AttachError {
    fn no_upgrade(why: &str) -> Self {
        Self::Stands(format!("{} (behind a proxy that passes no WebSocket, pass --kubectl)", why.trim()))
    }
}

impl Cluster {
    /// A pipe to the pod's agent, which is uploaded if it is not there yet.
    pub(super) async fn attach(&self, pod: &str) -> Result<Pipe, AttachError> {
        let script = self.config.agent.relay_script();
        let pipe = match &self.config.flags.cluster.kubectl {
            Some(_) if self.access.is_rejected() => return Err(ApiError::Token.into()),
            Some(kubectl) => self.exec_with(kubectl, pod, &script).map_err(AttachError::Stands)?,
            None => self.exec(pod, &script).await?,
        };
        let classify = |why| if why == FOREIGN { AttachError::Stands(why) } else { AttachError::Pod(why) };
        self.config.agent.connect(pipe).await.map_err(classify)
    }

    fn exec_with(&self, kubectl: &Path, pod: &str, script: &str) -> Result<Pipe, String> {
        let mut command = Command::new(kubectl);
        match &self.access.files[..] {
            [file] => command.arg("--kubeconfig").arg(file),
            files => command.env("KUBECONFIG", std::env::join_paths(files).map_err(|error| error.to_string())?),
        };
        command.args(self.access.context.iter().map(|context| format!("--context={context}")));
        command.args(["--namespace", &self.namespace, "exec", "-i", pod, "-c", CONTAINER, "--", "sh", "-c", script]);
        Pipe::through(&mut command).map_err(|error| format!("cannot run --kubectl {}: {error}", kubectl.display()))
    }

    /// Whether the container's runtime says that it has ended, which the kubelet takes up to a second to report.
    pub(super) async fn is_said_to_have_ended(&self, pod: &str) -> bool {
        if self.config.flags.cluster.kubectl.is_some() {
            return false;
        }
        let Ok(connection) = self.open_exec(pod, ":").await else { return false };
        let mut stream = connection.into_stream();
        while let Some(Ok(message)) = stream.next().await {
            // Nothing in the container can write to this channel.
            if let Some((&STATUS, bytes)) = message.into_data().split_first()
                && let Ok(status) = serde_json::from_slice::<kube::core::Status>(bytes)
            {
                return tells_of_end(&status.message);
            }
        }
        false
    }

    /// Not kube's `AttachedProcess`, whose small buffers halve the rate.
    async fn exec(&self, pod: &str, script: &str) -> Result<Pipe, AttachError> {
        let connection = self.open_exec(pod, script).await?;
        let (near, far) = tokio::io::duplex(CHUNK);
        let (read, write) = tokio::io::split(near);
        Ok(Pipe::new(read, write, |diagnostics| carry(connection, far, diagnostics)))
    }

    async fn open_exec(&self, pod: &str, script: &str) -> Result<Connection, AttachError> {
        let pods = kube::core::Request::new(format!("/api/v1/namespaces/{}/pods", self.namespace));
        let params = AttachParams::default().container(CONTAINER).stdin(true);
        let connect = |client: kube::Client| {
            let request = pods.exec(pod, ["sh", "-c", script], &params);
            async move {
                match client.connect(request.map_err(kube::Error::BuildRequest)?).await {
                    Err(kube::Error::UpgradeConnection(why)) if !matches!(why, GetPendingUpgrade(_)) => Ok(Err(why)),
                    other => other.map(Ok),
                }
            }
        };
        self.access.call(connect).await?.map_err(|why| AttachError::no_upgrade(&why.to_string()))
    }
}

/// In the words of the kubelet or of containerd, as far as each has got. The OCI runtime's may quote the image.
fn tells_of_end(refusal: &str) -> bool {
    let signs =
        ["container not found (", "CONTAINER_EXITED", "no running task found", "container not created: not found"];
    signs.iter().any(|sign| refusal.contains(sign)) && !refusal.contains("OCI runtime")
}

/// Each message starts with its channel's number. The server's verdict on the exec is a remark like any other.
async fn carry(connection: Connection, far: DuplexStream, diagnostics: Diagnostics) {
    let (mut sink, mut stream) = connection.into_stream().split();
    let (mut input, mut output) = tokio::io::split(far);

    let upwards = async {
        let mut buffer = BytesMut::new();
        loop {
            buffer.reserve(CHUNK / 2);
            buffer.put_u8(STDIN);
            let read = input.read_buf(&mut buffer).await;
            if !matches!(read, Ok(1..)) || sink.send(Message::Binary(buffer.split().freeze())).await.is_err() {
                // What is still coming down may say why.
                return std::future::pending().await;
            }
        }
    };

    let downwards = async {
        while let Some(Ok(message)) = stream.next().await {
            let Message::Binary(message) = message else { continue };
            match message.split_first() {
                Some((&STDOUT, bytes)) if output.write_all(bytes).await.is_err() => return,
                Some((&STDOUT, _)) | None => {}
                Some((_, bytes)) => match serde_json::from_slice::<kube::core::Status>(bytes) {
                    Ok(status) => diagnostics.add(status.message.as_bytes()),
                    Err(_) => diagnostics.add(bytes),
                },
            }
        }
    };

    tokio::select! {
        () = upwards => {}
        () = downwards => {}
    }
}

#[cfg(test)]
mod tests {
    use super::tells_of_end;

    #[test]
    fn only_a_refusal_for_a_container_that_has_ended_tells_of_its_end() {
        assert!(tells_of_end("failed to exec in container: container is in CONTAINER_EXITED state"));
        assert!(!tells_of_end("command terminated with non-zero exit code: 1"));
        assert!(!tells_of_end("error dialing backend: connection refused"));
        assert!(!tells_of_end("OCI runtime exec failed: exec: \"/CONTAINER_EXITED/sh\": permission denied"));
    }
}
