//! The runner's end of the conversation with an agent: a [`Link`] to talk through, and the [`Transport`] that carries it.

use std::convert::Infallible;
use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use knotless_agent::protocol::{Command, Event};
use knotless_agent::wire::{self, HEADER, HEARTBEAT, Header, Outbox, Tally};
use knotless_core::cause::Cause;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout_at};

use crate::awake;
use crate::executor::{Pipe, Sandbox};
use crate::util::lock;

/// Five heartbeats missed.
const SILENCE: Duration = Duration::from_secs(10);
/// A step that kills each new relay must not set the runner spinning against the API.
const ATTACH_EVERY: Duration = Duration::from_millis(500);

/// The agent is told to keep its events from `first_needed` on, for a later life of the runner.
pub fn new(first_needed: Option<watch::Receiver<u64>>) -> (Link, Transport) {
    let shared = Arc::new(Shared {
        outbox: Mutex::default(),
        tally: Mutex::default(),
        first_needed: Mutex::new(first_needed.unwrap_or_else(none_needed)),
        owes_ack: AtomicBool::new(false),
        to_write: Notify::new(),
        room: Notify::new(),
    });
    let (deliver, events) = mpsc::channel(4);
    (Link { shared: shared.clone(), events }, Transport { shared, deliver, pipe: None })
}

fn none_needed() -> watch::Receiver<u64> {
    watch::channel(u64::MAX).1
}

struct Shared {
    outbox: Mutex<Outbox>,
    tally: Mutex<Tally>,
    first_needed: Mutex<watch::Receiver<u64>>,
    owes_ack: AtomicBool,
    to_write: Notify,
    room: Notify,
}

pub struct Link {
    shared: Arc<Shared>,
    events: mpsc::Receiver<Event>,
}

impl Link {
    /// Before anything is sent, for a conversation that an earlier life began.
    pub fn start_at(&self, command: u64, event: u64) {
        *lock(&self.shared.outbox) = Outbox::starting_at(command);
        *lock(&self.shared.tally) = Tally::starting_at(event);
    }

    /// No later life will ask for any event, so the agent need keep none.
    pub fn let_go(&self) {
        *lock(&self.shared.first_needed) = none_needed();
        self.shared.to_write.notify_one();
    }

    /// Now, and not at the next heartbeat.
    pub fn acknowledge(&self) {
        self.shared.owes_ack.store(true, Ordering::Relaxed);
        self.shared.to_write.notify_one();
    }

    pub fn sender(&self) -> Sender {
        Sender(self.shared.clone())
    }

    pub fn send(&self, command: Command) {
        self.sender().send(command);
    }

    /// The end of a stream is no event: only the transport can tell whether there will be another.
    pub async fn receive(&mut self) -> Event {
        match self.events.recv().await {
            Some(event) => event,
            None => std::future::pending().await,
        }
    }
}

pub struct Sender(Arc<Shared>);

impl Sender {
    /// Never waits, so the run can always go on to read. Bulk data asks for room first.
    pub fn send(&self, command: Command) {
        lock(&self.0.outbox).push(&command);
        self.0.to_write.notify_one();
    }

    pub async fn room(&self) {
        while lock(&self.0.outbox).is_full() {
            self.0.room.notified().await;
        }
    }
}

/// It holds the stream's future itself, so that its own futures can be dropped in the middle of a frame.
pub struct Transport {
    shared: Arc<Shared>,
    deliver: mpsc::Sender<Event>,
    pipe: Option<futures::future::BoxFuture<'static, io::Error>>,
}

impl Transport {
    pub fn attach(&mut self, mut pipe: Pipe) {
        let shared = self.shared.clone();
        let deliver = self.deliver.clone();
        lock(&shared.outbox).rewind();
        self.pipe = Some(Box::pin(async move {
            let pipe = &mut pipe;
            let Err(error) = tokio::select! {
                ended = shared.read(&mut pipe.read, &deliver) => ended,
                // What has already arrived is still worth reading.
                Ok(never) = shared.write(&mut pipe.write) => Ok(never),
            };
            error
        }));
    }

    pub fn detach(&mut self) {
        self.pipe = None;
    }

    /// Carries frames until the present stream ends.
    pub async fn carry(&mut self) -> io::Error {
        let Some(pipe) = &mut self.pipe else { return io::ErrorKind::NotConnected.into() };
        let error = pipe.await;
        self.pipe = None;
        error
    }

    /// Carries frames over one stream after another, and returns when there can be no more.
    pub async fn maintain(&mut self, sandbox: &Sandbox) -> Cause {
        loop {
            let attached = Instant::now();
            let error = self.carry().await;
            tracing::debug!("a stream ended: {error}");
            // Lets the run take what the stream did deliver.
            drop(self.deliver.reserve_many(self.deliver.max_capacity()).await);
            sleep(ATTACH_EVERY.saturating_sub(attached.elapsed())).await;
            match sandbox.reattach().await {
                Ok(pipe) => self.attach(pipe),
                Err(cause) => return cause,
            }
        }
    }
}

impl Shared {
    async fn read(
        &self,
        input: &mut (impl AsyncRead + Unpin),
        deliver: &mpsc::Sender<Event>,
    ) -> io::Result<Infallible> {
        loop {
            let mut header = [0; HEADER];
            fill(input, &mut header).await?;
            match Header::decode(header)? {
                Header::Ack { consumed } => {
                    lock(&self.outbox).acknowledge(consumed)?;
                    self.room.notify_one();
                }
                Header::Message { number, length } if length <= 2 * wire::CHUNK => {
                    let mut body = vec![0; length];
                    fill(input, &mut body).await?;
                    if !lock(&self.tally).is_new(number)? {
                        continue;
                    }
                    // While the run is slow to take events nothing is read or acknowledged, and the agent waits.
                    let place = deliver.reserve().await.map_err(io::Error::other)?;
                    place.send(wire::decode(&body)?);
                    let mut tally = lock(&self.tally);
                    tally.receive();
                    tally.consume(length);
                    if tally.ack_is_due() {
                        self.to_write.notify_one();
                    }
                }
                _ => return Err(wire::invalid("a frame that no agent sends")),
            }
        }
    }

    async fn write(&self, output: &mut (impl AsyncWrite + Unpin)) -> io::Result<Infallible> {
        let mut beat = Instant::now();
        let mut told = 0;
        loop {
            let mut needed = lock(&self.first_needed).clone();
            let first_needed = *needed.borrow_and_update();
            let is_owed = self.owes_ack.swap(false, Ordering::Relaxed);
            if is_owed || beat <= Instant::now() || first_needed != told || lock(&self.tally).ack_is_due() {
                beat = Instant::now() + HEARTBEAT;
                told = first_needed;
                let ack = lock(&self.tally).ack_up_to(first_needed);
                output.write_all(&ack).await?;
            }
            let frame = lock(&self.outbox).next_unsent();
            match frame {
                Some(frame) => output.write_all(&frame).await?,
                None => tokio::select! {
                    _ = timeout_at(beat, self.to_write.notified()) => {}
                    Ok(()) = needed.changed() => {}
                },
            }
        }
    }
}

/// Any byte is a sign of life, so a slow stream is not taken for a stalled one.
async fn fill(input: &mut (impl AsyncRead + Unpin), mut buffer: &mut [u8]) -> io::Result<()> {
    while !buffer.is_empty() {
        match awake::timeout(SILENCE, input.read(buffer)).await?? {
            0 => return Err(io::ErrorKind::UnexpectedEof.into()),
            length => buffer = &mut buffer[length..],
        }
    }
    Ok(())
}
