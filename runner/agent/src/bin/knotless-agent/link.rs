//! The agent's end of the conversation, which outlives any one stream.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use knotless_agent::protocol::{self, Command, Event, Setup};
use knotless_agent::wire::{self, HEADER, HEARTBEAT, Header, Outbox, Tally};

use crate::origin::Answers;
use crate::overflow::Overflow;
use crate::processes::Waker;

/// After this silence a step no longer waits for the runner to take its output. A runner that is there replaces a
/// stalled stream in half the time.
const AWAY_AFTER: Duration = Duration::from_secs(20);

pub struct Link {
    state: Mutex<State>,
    changed: Condvar,
    waker: Waker,
    pub answers: Answers,
}

struct State {
    outbox: Outbox,
    /// Empty unless the outbox is full.
    overflow: Overflow,
    away_after: Duration,
    tally: Tally,
    /// Bounded by the runner's window, since a chunk is acknowledged only once it is taken from here. Other commands
    /// are at once: a step may wait here for an hour, while answers from `origin` pass it.
    inbox: VecDeque<(Command, usize)>,
    /// The number of the current stream. The threads of an older one stop.
    stream: u64,
    heard: Instant,
    cancelled: bool,
    abandoned: bool,
}

impl State {
    fn send(&mut self, event: Event) {
        if self.outbox.is_full() { self.overflow.push(event) } else { self.outbox.push(&event) }
    }

    fn acknowledge(&mut self, consumed: u64) -> io::Result<()> {
        self.outbox.acknowledge(consumed)?;
        while !self.outbox.is_full()
            && let Some(event) = self.overflow.pop()
        {
            self.outbox.push(&event);
        }
        Ok(())
    }

    fn take(&mut self) -> Option<Command> {
        let (command, length) = self.inbox.pop_front()?;
        if let Command::Chunk(_) = command {
            self.tally.consume(length);
        }
        Some(command)
    }

    fn is_resuming(&self) -> bool {
        matches!(self.inbox.front(), Some((Command::Resume(_), _)))
    }

    fn answer_resume(&mut self) {
        if let Some(&(Command::Resume(number), _)) = self.inbox.front() {
            self.take();
            self.send(Event::Resumed { number, is_cancelled: self.cancelled });
        }
    }
}

impl Link {
    pub fn new(patience: Duration, waker: Waker) -> Arc<Self> {
        let state = State {
            outbox: Outbox::default(),
            overflow: Overflow::default(),
            away_after: Duration::MAX,
            tally: Tally::default(),
            inbox: VecDeque::new(),
            stream: 0,
            heard: Instant::now(),
            cancelled: false,
            abandoned: false,
        };
        let link =
            Arc::new(Self { state: Mutex::new(state), changed: Condvar::new(), waker, answers: Answers::default() });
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
        let (stream, greeting) = {
            let mut state = self.lock();
            state.stream += 1;
            state.outbox.rewind();
            let greeting = [
                Header::Hello { version: protocol::VERSION.into() },
                Header::NextCommand(state.tally.received()),
                Header::FirstEvent(state.outbox.first()),
            ];
            (state.stream, greeting.map(Header::encode).concat())
        };
        self.changed.notify_all();
        let (reader, writer) = (self.clone(), self.clone());
        // A broken stream is routine: the runner attaches another, or its silence ends the agent.
        thread::Builder::new().spawn(move || {
            let _ = reader.read_frames(input, stream);
            on_end();
        })?;
        thread::Builder::new().spawn(move || writer.write_frames(output, stream, &greeting))?;
        Ok(())
    }

    /// A parent's pipes cannot be attached again, so their end is the runner's end.
    pub fn attach_stdio(self: &Arc<Self>) -> io::Result<()> {
        let output = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let link = self.clone();
        self.attach(io::stdin(), output, move || link.abandon())
    }

    pub fn receive(&self) -> io::Result<Command> {
        loop {
            match self.receive_in_transfer()? {
                Some(command) => return Ok(command),
                None => self.answer_resume(),
            }
        }
    }

    /// `None` if a new runner has come, which is answered only once the transfer has been wound up.
    pub fn receive_in_transfer(&self) -> io::Result<Option<Command>> {
        let mut state = self.wait(|state| !state.inbox.is_empty())?;
        let command = if state.is_resuming() { None } else { state.take() };
        if state.tally.ack_is_due() {
            self.changed.notify_all();
        }
        Ok(command)
    }

    /// For whoever carries out the commands, at a moment when the events tell all that it has begun.
    pub fn answer_resume(&self) {
        self.lock().answer_resume();
        self.changed.notify_all();
    }

    /// Queues an event without waiting. Whoever sends in bulk asks for room first.
    pub fn send(&self, event: Event) {
        self.lock().send(event);
        self.changed.notify_all();
    }

    /// For a transfer, which ends if a new runner has come.
    pub fn wait_for_room(&self) -> io::Result<()> {
        let state = self.wait(|state| !state.outbox.is_full() || state.is_resuming())?;
        if state.is_resuming() { Err(io::Error::other("the runner has started anew")) } else { Ok(()) }
    }

    /// The longest that output should wait before this is asked again. The waker is called if there is room sooner.
    pub fn hold_up(&self) -> Option<Duration> {
        let state = self.lock();
        state.away_after.checked_sub(state.heard.elapsed()).filter(|_| state.outbox.is_full())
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

    fn read_frames(&self, input: impl Read, stream: u64) -> io::Result<()> {
        let mut input = BufReader::new(input);
        let mut body = Vec::new();
        loop {
            let mut header = [0; HEADER];
            input.read_exact(&mut header)?;
            match Header::decode(header)? {
                Header::Hello { .. } | Header::NextCommand(_) | Header::FirstEvent(_) => {
                    return Err(wire::invalid("a greeting from the runner"));
                }
                Header::Ack { consumed } => {
                    let mut state = self.hear(stream)?;
                    if state.outbox.is_full() {
                        self.waker.wake();
                    }
                    state.acknowledge(consumed)?;
                }
                Header::Message { number, length } => {
                    body.resize(length, 0);
                    input.read_exact(&mut body)?;
                    self.deliver(stream, number, wire::decode(&body)?, length)?;
                }
            }
            self.changed.notify_all();
        }
    }

    /// What an older stream still brings would make the newer one's greeting untrue.
    fn hear(&self, stream: u64) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.lock();
        if state.stream != stream {
            return Err(io::ErrorKind::ConnectionAborted.into());
        }
        state.heard = Instant::now();
        Ok(state)
    }

    fn deliver(&self, stream: u64, number: u64, command: Command, length: usize) -> io::Result<()> {
        let mut state = self.hear(stream)?;
        if !state.tally.is_new(number)? {
            return Ok(());
        }
        state.tally.receive();
        if !matches!(command, Command::Chunk(_)) {
            state.tally.consume(length);
        }

        match &command {
            Command::Cancel | Command::Exit => {
                state.cancelled = true;
                self.waker.wake();
            }
            Command::Prepare(Setup { may_be_resumed: true, .. }) => state.away_after = AWAY_AFTER,
            Command::Resume(_) => {
                while state.take().is_some() {}
                self.answers.ask_again();
                self.waker.wake();
            }
            Command::Answer { id, bytes } => self.answers.add(*id, bytes),
            Command::Answered { id } => self.answers.end(*id),
            _ => {}
        }
        if !matches!(command, Command::Answer { .. } | Command::Answered { .. }) {
            state.inbox.push_back((command, length));
        }
        Ok(())
    }

    fn write_frames(&self, mut output: impl Write, stream: u64, greeting: &[u8]) -> io::Result<()> {
        output.write_all(greeting)?;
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
