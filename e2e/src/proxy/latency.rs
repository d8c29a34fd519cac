//! A long wire: bytes arrive late, and no fewer of them a second.

use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, sleep_until};

const CHUNK: usize = 1 << 16;

/// Beneath TLS, so that handshakes pay too.
pub(super) fn add(client: TcpStream, round_trip: Duration) -> DuplexStream {
    let (near, far) = tokio::io::duplex(CHUNK);
    tokio::spawn(async move {
        // TCP's own handshake.
        sleep(round_trip).await;
        let ((from_client, to_client), (from_far, to_far)) = (client.into_split(), tokio::io::split(far));
        tokio::join!(delay(from_client, to_far, round_trip / 2), delay(from_far, to_client, round_trip / 2));
    });
    near
}

async fn delay(mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin, by: Duration) {
    let (sender, mut wire) = tokio::sync::mpsc::channel(256);
    let read = async move {
        let mut buffer = vec![0; CHUNK];
        while let Ok(length @ 1..) = from.read(&mut buffer).await
            && sender.send((Instant::now() + by, buffer[..length].to_vec())).await.is_ok()
        {}
    };
    let write = async move {
        while let Some((due, bytes)) = wire.recv().await {
            sleep_until(due).await;
            to.write_all(&bytes).await?;
        }
        to.shutdown().await
    };
    // Either side's error only ends the wire.
    let _ = tokio::join!(read, write);
}
