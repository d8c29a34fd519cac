//! A long wire, on which bytes arrive late, and a thin one, on which few arrive a second.

use std::sync::{Arc, Mutex};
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

/// One direction of a thin wire. Clones take turns on it.
#[derive(Clone)]
pub(super) struct Lane {
    bits_a_second: u32,
    free_at: Arc<Mutex<Instant>>,
}

impl Lane {
    pub(super) fn new(bits_a_second: u32) -> Self {
        Self { bits_a_second, free_at: Arc::new(Mutex::new(Instant::now())) }
    }

    async fn carry(&self, mut from: impl AsyncRead + Unpin, mut to: impl AsyncWrite + Unpin) -> std::io::Result<()> {
        let mut buffer = vec![0; 4096];
        while let Ok(length @ 1..) = from.read(&mut buffer).await {
            let arrives = {
                let mut free_at = self.free_at.lock().unwrap();
                *free_at = Instant::now().max(*free_at) + Duration::from_secs(8 * length as u64) / self.bits_a_second;
                *free_at
            };
            sleep_until(arrives).await;
            to.write_all(&buffer[..length]).await?;
        }
        to.shutdown().await
    }
}

pub(super) fn narrow(client: TcpStream, [up, down]: [Lane; 2]) -> DuplexStream {
    let (near, far) = tokio::io::duplex(CHUNK);
    tokio::spawn(async move {
        let ((from_client, to_client), (from_far, to_far)) = (client.into_split(), tokio::io::split(far));
        tokio::join!(up.carry(from_client, to_far), down.carry(from_far, to_client))
    });
    near
}
