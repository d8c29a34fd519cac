//! Frames and their numbering, which make one lossless conversation out of any number of streams.
//!
//! Each side numbers its messages and keeps them until the other has consumed them. A new stream starts again
//! from the oldest one kept, and the receiver drops what it has had. Nothing here does I/O.

use std::collections::VecDeque;
use std::io;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The bytes before a frame's body: its kind, its number and the body's length.
pub const HEADER: usize = 13;
/// The most bulk data that one message carries.
pub const CHUNK: usize = 128 << 10;
/// How much bulk data may be unacknowledged. This is the back-pressure, and bounds both sides' memory.
pub const WINDOW: usize = 2 << 20;
/// A quiet side sends an acknowledgement this often.
pub const HEARTBEAT: Duration = Duration::from_secs(2);

const MAX_BODY: usize = 16 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Header {
    /// The agent's first frame on each stream.
    Hello {
        version: u64,
    },
    /// Follows the greeting, from version 2 on: the number that a new command must have.
    NextCommand(u64),
    /// Follows that: the oldest event that the agent still has.
    FirstEvent(u64),
    /// The sender has consumed this many messages.
    Ack {
        consumed: u64,
    },
    Message {
        number: u64,
        length: usize,
    },
}

impl Header {
    pub fn encode(self) -> [u8; HEADER] {
        let (kind, number, length) = match self {
            Self::Hello { version } => (b'H', version, 0),
            Self::NextCommand(number) => (b'C', number, 0),
            Self::FirstEvent(number) => (b'E', number, 0),
            Self::Ack { consumed } => (b'A', consumed, 0),
            Self::Message { number, length } => (b'M', number, u32::try_from(length).unwrap_or(u32::MAX)),
        };
        let mut bytes = [kind; HEADER];
        bytes[1..9].copy_from_slice(&number.to_be_bytes());
        bytes[9..].copy_from_slice(&length.to_be_bytes());
        bytes
    }

    pub fn decode(bytes: [u8; HEADER]) -> io::Result<Self> {
        let [kind, number @ .., a, b, c, d] = bytes;
        let number = u64::from_be_bytes(number);
        match (kind, u32::from_be_bytes([a, b, c, d]) as usize) {
            (b'H', 0) => Ok(Self::Hello { version: number }),
            (b'C', 0) => Ok(Self::NextCommand(number)),
            (b'E', 0) => Ok(Self::FirstEvent(number)),
            (b'A', 0) => Ok(Self::Ack { consumed: number }),
            (b'M', length @ ..=MAX_BODY) => Ok(Self::Message { number, length }),
            _ => Err(invalid("a malformed frame")),
        }
    }
}

pub fn decode<M: DeserializeOwned>(body: &[u8]) -> io::Result<M> {
    postcard::from_bytes(body).map_err(|_| invalid("a malformed message"))
}

pub fn invalid(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, what)
}

/// The messages that the other side has not yet acknowledged.
#[derive(Default)]
pub struct Outbox {
    frames: VecDeque<std::sync::Arc<Vec<u8>>>,
    first: u64,
    /// How many of `frames` have gone out on the current stream.
    sent: usize,
    bytes: usize,
}

impl Outbox {
    pub fn starting_at(first: u64) -> Self {
        Self { first, ..Self::default() }
    }

    /// The number of the oldest message that is kept.
    pub fn first(&self) -> u64 {
        self.first
    }

    pub fn push(&mut self, message: &impl Serialize) {
        let mut frame = postcard::to_extend(message, vec![0; HEADER]).expect("a message always serializes");
        let header = Header::Message { number: self.first + self.frames.len() as u64, length: frame.len() - HEADER };
        frame[..HEADER].copy_from_slice(&header.encode());
        self.bytes += frame.len();
        self.frames.push_back(frame.into());
    }

    pub fn next_unsent(&mut self) -> Option<std::sync::Arc<Vec<u8>>> {
        let frame = self.frames.get(self.sent)?.clone();
        self.sent += 1;
        Some(frame)
    }

    pub fn acknowledge(&mut self, consumed: u64) -> io::Result<()> {
        while self.first < consumed {
            let frame = self.frames.pop_front().ok_or_else(|| invalid("an acknowledgement of what was never sent"))?;
            self.first += 1;
            self.bytes -= frame.len();
            self.sent = self.sent.saturating_sub(1);
        }
        Ok(())
    }

    /// For a new stream: whatever the old one carried may have been lost.
    pub fn rewind(&mut self) {
        self.sent = 0;
    }

    pub fn is_full(&self) -> bool {
        self.bytes >= WINDOW
    }

    pub fn is_empty(&self) -> bool {
        self.frames.is_empty()
    }
}

/// How far the other side's messages have been received and consumed.
#[derive(Default)]
pub struct Tally {
    received: u64,
    consumed: u64,
    unacknowledged: usize,
}

impl Tally {
    pub fn starting_at(next: u64) -> Self {
        Self { received: next, consumed: next, unacknowledged: 0 }
    }

    pub fn received(&self) -> u64 {
        self.received
    }

    /// Whether this message is the next one, rather than a repeat.
    pub fn is_new(&self, number: u64) -> io::Result<bool> {
        if number > self.received { Err(invalid("a gap in the messages")) } else { Ok(number == self.received) }
    }

    pub fn receive(&mut self) {
        self.received += 1;
    }

    pub fn consume(&mut self, length: usize) {
        self.consumed += 1;
        self.unacknowledged += HEADER + length;
    }

    /// Whether waiting for the next heartbeat would hold the sender up.
    pub fn ack_is_due(&self) -> bool {
        self.unacknowledged >= WINDOW / 4
    }

    pub fn ack(&mut self) -> [u8; HEADER] {
        self.ack_up_to(u64::MAX)
    }

    /// The sender keeps the messages from `limit` on, even those that have been consumed.
    pub fn ack_up_to(&mut self, limit: u64) -> [u8; HEADER] {
        self.unacknowledged = 0;
        Header::Ack { consumed: self.consumed.min(limit) }.encode()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn header(frame: &[u8]) -> Header {
        Header::decode(frame[..HEADER].try_into().unwrap()).unwrap()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn each_message_arrives_once_and_in_order_wherever_streams_are_cut(moves in prop::collection::vec(0..5u8, 0..300)) {
            let (mut outbox, mut tally) = (Outbox::default(), Tally::default());
            let (mut in_flight, mut arrived, mut pushed) = (VecDeque::new(), Vec::new(), 0u32);
            let drain = [1, 2].into_iter().cycle().take(1200);
            for step in moves.into_iter().chain(drain) {
                match step {
                    0 => {
                        outbox.push(&pushed);
                        pushed += 1;
                    }
                    1 => in_flight.extend(outbox.next_unsent()),
                    2 => {
                        let Some(frame) = in_flight.pop_front() else { continue };
                        let Header::Message { number, length } = header(&frame) else { panic!("not a message") };
                        if tally.is_new(number).unwrap() {
                            tally.receive();
                            tally.consume(length);
                            arrived.push(decode::<u32>(&frame[HEADER..]).unwrap());
                        }
                    }
                    3 => {
                        let Header::Ack { consumed } = header(&tally.ack()) else { panic!("not an ack") };
                        outbox.acknowledge(consumed).unwrap();
                    }
                    _ => {
                        in_flight.clear();
                        outbox.rewind();
                    }
                }
            }
            prop_assert_eq!(arrived, (0..pushed).collect::<Vec<_>>());
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_before_its_body_is_read() {
        assert!(Header::decode(Header::Message { number: 0, length: MAX_BODY + 1 }.encode()).is_err());
    }

    #[test]
    fn a_gap_is_an_error() {
        assert!(Tally::default().is_new(1).is_err());
    }

    #[test]
    fn an_acknowledgement_from_the_future_is_an_error() {
        assert!(Outbox::default().acknowledge(1).is_err());
    }

    #[test]
    fn the_outbox_is_full_until_the_other_side_consumes() {
        let mut outbox = Outbox::default();
        outbox.push(&"x".repeat(WINDOW));
        assert!(outbox.is_full());
        outbox.acknowledge(1).unwrap();
        assert!(!outbox.is_full());
    }
}
