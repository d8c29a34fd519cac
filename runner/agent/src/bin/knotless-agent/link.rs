//! The agent's end of the conversation, which outlives any one stream.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use knotless_agent::protocol::{self, Command, Event};
use knotless_agent::wire::{self, HEADER, HEARTBEAT, Header, Outbox, Tally};

use crate::processes::Waker;

pub struct Link {
    state: Mutex<State>,
    changed: Condvar,
    waker: Waker,
}

struct State {
    outbox: Outbox,
    tally: Tally,
    /// Bounded by the runner's window, since a command is acknowledged only once it is taken from here.
    inbox: VecDeque<(Command, usize)>,
    /// The number of the current stream. The threads of an older one stop.
    stream: u64,
    heard: Instant,
    cancelled: bool,
    abandoned: bool,
}

impl Link {
    pub fn new(patience: Duration, waker: Waker) -> Arc<Self> {
        let state = State {
            outbox: Outbox::default(),
            tally: Tally::default(),
            inbox: VecDeque::new(),
            stream: 0,
            heard: Instant::now(),
            cancelled: false,
            abandoned: false,
        };
        let link = Arc::new(Self { state: Mutex::new(state), changed: Condvar::new(), waker });
        let watched = link.clone();
        thread::spawn(move || watched.abandon_after(patience));
        link
    }

    /// Takes over from the previous stream, and calls `on_end` when this one stops delivering.
    pub fn attach(
        self: &Arc<Self>,
        input: impl Read + Send + 'static,
        output: impl Write + Send + 'static,
        on_end: impl FnOnce() + Send + 'static,
    ) -> io::Result<()> {
        let stream = {
            let mut state = self.lock();
            state.stream += 1;
            state.outbox.rewind();
            state.stream
        };
        self.changed.notify_all();
        let (reader, writer) = (self.clone(), self.clone());
        // A broken stream is routine: the runner attaches another, or its silence ends the agent.
        thread::Builder::new().spawn(move || {
            let _ = reader.read_frames(input);
            on_end();
        })?;
        thread::Builder::new().spawn(move || writer.write_frames(output, stream))?;
        Ok(())
    }

    /// A parent's pipes cannot be attached again, so their end is the runner's end.
    pub fn attach_stdio(self: &Arc<Self>) -> io::Result<()> {
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let link = self.clone();
        self.attach(io::stdin(), output, move || link.abandon())
    }

    pub fn receive(&self) -> io::Result<Command> {
        let mut state = self.wait(|state| !state.inbox.is_empty())?;
        let (command, length) = state.inbox.pop_front().expect("waited for a command");
        state.tally.consume(length);
        if state.tally.ack_is_due() {
            self.changed.notify_all();
        }
        Ok(command)
    }

    /// Queues an event without waiting. Whoever sends in bulk asks for room first.
    pub fn send(&self, event: &Event) {
        self.lock().outbox.push(event);
        self.changed.notify_all();
    }

    pub fn wait_for_room(&self) -> io::Result<()> {
        self.wait(|state| !state.outbox.is_full()).map(drop)
    }

    /// When this says no, the waker is called once there is room.
    pub fn has_room(&self) -> bool {
        !self.lock().outbox.is_full()
    }

    pub fn is_cancelled(&self) -> bool {
        self.lock().cancelled
    }

    pub fn ensure_wanted(&self) -> io::Result<()> {
        self.wait(|_| true).map(drop)
    }

    /// Gives the last events time to arrive: the end of process 1 takes the relay with it.
    pub fn linger(&self) {
        let pending = |state: &mut State| !state.outbox.is_empty() && !state.abandoned;
        drop(self.changed.wait_timeout_while(self.lock(), HEARTBEAT * 2, pending));
    }

    fn read_frames(&self, input: impl Read) -> io::Result<()> {
        let mut input = BufReader::new(input);
        let mut body = Vec::new();
        loop {
            let mut header = [0; HEADER];
            input.read_exact(&mut header)?;
            match Header::decode(header)? {
                Header::Hello { .. } => return Err(wire::invalid("a greeting from the runner")),
                Header::Ack { consumed } => {
                    let mut state = self.lock();
                    if state.outbox.is_full() {
                        self.waker.wake();
                    }
                    state.outbox.acknowledge(consumed)?;
                    state.heard = Instant::now();
                }
                Header::Message { number, length } => {
                    body.resize(length, 0);
                    input.read_exact(&mut body)?;
                    self.deliver(number, wire::decode(&body)?, length)?;
                }
            }
            self.changed.notify_all();
        }
    }

    fn deliver(&self, number: u64, command: Command, length: usize) -> io::Result<()> {
        let mut state = self.lock();
        state.heard = Instant::now();
        if state.tally.is_new(number)? {
            state.tally.receive();
            if matches!(command, Command::Cancel | Command::Exit) {
                state.cancelled = true;
                self.waker.wake();
            }
            state.inbox.push_back((command, length));
        }
        Ok(())
    }

    fn write_frames(&self, mut output: impl Write, stream: u64) -> io::Result<()> {
        output.write_all(&Header::Hello { version: protocol::VERSION.into() }.encode())?;
        let mut beat = Instant::now();
        let mut state = self.lock();
        while state.stream == stream {
            let frame = if state.tally.ack_is_due() || beat <= Instant::now() {
                beat = Instant::now() + HEARTBEAT;
                Some(Arc::new(state.tally.ack().to_vec()))
            } else {
                state.outbox.next_unsent()
            };
            state = match frame {
                Some(frame) => {
                    drop(state);
                    output.write_all(&frame)?;
                    self.lock()
                }
                None => {
                    let until_beat = beat.saturating_duration_since(Instant::now());
                    self.changed.wait_timeout(state, until_beat).unwrap_or_else(PoisonError::into_inner).0
                }
            };
        }
        Ok(())
    }

    fn abandon_after(&self, patience: Duration) {
        loop {
            let silence = self.lock().heard.elapsed();
            match patience.checked_sub(silence) {
                Some(left) => thread::sleep(left),
                None => return self.abandon(),
            }
        }
    }

    fn abandon(&self) {
        self.lock().abandoned = true;
        self.changed.notify_all();
        self.waker.wake();
    }

    fn wait(&self, ready: impl Fn(&State) -> bool) -> io::Result<MutexGuard<'_, State>> {
        let state = self.changed.wait_while(self.lock(), |state| !state.abandoned && !ready(state));
        let state = state.unwrap_or_else(PoisonError::into_inner);
        if state.abandoned { Err(io::Error::other("the runner is gone")) } else { Ok(state) }
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
