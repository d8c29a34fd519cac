//! How far a run has come: all that a later life of the runner needs to carry on with it.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::{Duration, Instant};

use knotless_agent::wire::WINDOW;
use knotless_core::cause::Verdict;
use knotless_core::check::Phase;
use knotless_core::mask::Masker;
use knotless_core::time::Timestamp;
use serde::{Deserialize, Serialize};

use crate::disk::CacheTop;
use crate::util;

#[derive(Clone, Serialize, Deserialize)]
pub struct Standing {
    pub(super) stage: Stage,
    /// The verdict of a run that will not pass, and has `stop` and its artifacts still to see to.
    pub(super) failure: Option<Verdict>,
    pub(super) place: Place,
    /// A digest of each secret that a step has been given, by name.
    pub(super) given: BTreeMap<String, String>,
    /// The same for the step that is about to start.
    pub(super) offered: BTreeMap<String, String>,
    /// Its network policy has bound, or has been waited for enough.
    pub(super) is_past_policy: bool,
    /// A given secret has changed since, so output can no longer be masked.
    pub(super) is_withheld: bool,
    /// The secrets of which the log says that they are not granted.
    pub(super) refused: BTreeSet<String>,
    /// The name of its cache, which stands for its image and its secrets, if that has been the same in every life.
    pub(super) cache: Option<String>,
    /// What its agent has unpacked, if a layer can be put on that.
    #[serde(default)]
    pub(super) restored: Option<CacheTop>,
    /// When its agent first answered.
    pub(super) began: Began,
    /// Among the steps, when the latest one did.
    pub(super) phase_began: Began,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum Stage {
    Starting(Phase),
    /// So many uploads are done: of the cache, the checkout, and each earlier workflow's artifacts.
    Inputs(usize),
    Steps {
        next: usize,
        is_running: bool,
    },
    Stop {
        is_running: bool,
    },
    Artifacts,
    /// It has passed, in so long, and has only its cache left to save.
    Cache(Duration),
}

impl Standing {
    pub fn new() -> Self {
        Self {
            stage: Stage::Starting(Phase::Scheduling),
            failure: None,
            place: Place::default(),
            given: BTreeMap::new(),
            offered: BTreeMap::new(),
            is_past_policy: false,
            is_withheld: false,
            refused: BTreeSet::new(),
            cache: None,
            restored: None,
            began: Began::now(),
            phase_began: Began::now(),
        }
    }

    /// The first event that the agent must keep for as long as this is what is stored.
    pub fn first_needed(&self) -> u64 {
        // A download is made anew, so it need not wait for the disk.
        if matches!(self.stage, Stage::Artifacts | Stage::Cache(_)) { u64::MAX } else { self.place.event }
    }
}

/// A moment that a later life can measure from too.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub(super) struct Began {
    wall: Timestamp,
    #[serde(skip)]
    steady: Option<Instant>,
}

impl Began {
    pub fn now() -> Self {
        Self { wall: util::now(), steady: Some(Instant::now()) }
    }

    pub fn elapsed(&self) -> Duration {
        self.steady.map_or_else(|| util::now().since(self.wall), |steady| steady.elapsed())
    }
}

/// The first of the agent's output that is not in the log. What the masker holds back is never stored: the agent
/// sends it again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Place {
    pub event: u64,
    /// So many of that event's bytes are in the log.
    pub byte: usize,
    /// So many from there on belong to a secret whose mask is in the log.
    pub covered: usize,
}

/// Masks the agent's output, and knows the [`Place`] that it has come to.
pub(super) struct Reader {
    masker: Masker,
    next_event: u64,
    /// Of the next event.
    skip: usize,
    /// The number and the length of each event that the masker holds some of.
    held: VecDeque<(u64, usize)>,
    /// The weight of the other events that have come while it has held something. The agent must keep them all.
    passed: usize,
    /// No place lies before this event, lest those fill the window. A later life then finds a gap instead.
    floor: u64,
}

impl Reader {
    pub fn at(place: Place, mut masker: Masker) -> Self {
        masker.carry_on(place.covered);
        Self { masker, next_event: place.event, skip: place.byte, held: VecDeque::new(), passed: 0, floor: 0 }
    }

    pub fn place(&self) -> Place {
        let (held, covered) = self.masker.backlog();
        match self.held.front() {
            Some(&(event, _)) if event < self.floor => {
                Place { event: self.next_event, byte: 0, covered: self.masker.gap() }
            }
            Some(&(event, _)) => Place { event, byte: self.length_of_held_events() - held, covered },
            None => Place { event: self.next_event, byte: self.skip, covered },
        }
    }

    /// For an event that is no output, and takes so much of the agent's window.
    pub fn pass(&mut self, weight: usize) {
        self.next_event += 1;
        self.passed = if self.held.is_empty() { 0 } else { self.passed + weight };
        if self.passed > WINDOW / 2 {
            self.floor = self.next_event;
        }
    }

    /// Gives what may go to the log.
    pub fn read(&mut self, output: &[u8]) -> Vec<u8> {
        let mut masked = Vec::with_capacity(output.len());
        self.masker.push(output.get(std::mem::take(&mut self.skip)..).unwrap_or_default(), &mut masked);
        self.held.push_back((self.next_event, output.len()));
        self.next_event += 1;

        let mut spare = self.length_of_held_events() - self.masker.backlog().0;
        while let Some((_, length)) = self.held.pop_front_if(|(_, length)| *length <= spare) {
            spare -= length;
        }
        masked
    }

    /// At either end of a step. Gives what was held back.
    pub fn flush(&mut self) -> Vec<u8> {
        let mut rest = Vec::new();
        self.masker.flush(&mut rest);
        self.held.clear();
        rest
    }

    /// Some output is missing here.
    pub fn skip_gap(&mut self) {
        self.masker.skip_gap();
        self.held.clear();
        self.skip = 0;
    }

    /// The agent has nothing before `event`.
    pub fn skip_to(&mut self, event: u64) {
        self.skip_gap();
        self.next_event = event;
    }

    fn length_of_held_events(&self) -> usize {
        self.held.iter().map(|(_, length)| length).sum()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECRET: &[u8] = b"abcabd-open-sesame";
    const OUTPUT: &[u8] = b"1 abcabcabd-open-sesame abcabd-open 2 abcabd-open-sesameabcabd-open-sesame 3 abc";
    const MASKED: &str = "1 abc*** abcabd-open 2 ****** 3 abc";

    fn reader(place: Place) -> Reader {
        Reader::at(place, Masker::new([SECRET]))
    }

    #[test]
    fn readers_that_take_over_from_each_other_write_the_log_of_one() {
        for (size, life) in (1..30).flat_map(|size| (1..12).map(move |life| (size, life))) {
            // Every third is no output.
            let events: Vec<_> = OUTPUT.chunks(size).collect();
            let events: Vec<_> = events.chunks(2).flat_map(|two| two.iter().map(Some).chain([None])).collect();
            let (mut log, mut place) = (Vec::new(), Place::default());

            for reach in (0..events.len()).step_by(life).chain([events.len()]) {
                let mut reader = reader(place);
                for event in &events[place.event as usize..reach] {
                    match event {
                        Some(output) => log.extend(reader.read(output)),
                        None => reader.pass(0),
                    }
                }
                if reach == events.len() {
                    log.extend(reader.flush());
                }
                place = reader.place();
            }

            assert_eq!(String::from_utf8_lossy(&log), MASKED, "events of {size} bytes, {life} in a life");
        }
    }

    #[test]
    fn the_place_moves_on_while_the_masker_always_holds_something() {
        let mut reader = reader(Place::default());

        (0..100).for_each(|_| drop(reader.read(b"a line, and then abca")));

        assert_eq!(reader.place(), Place { event: 99, byte: 17, covered: 0 });
    }

    #[test]
    fn many_requests_are_acknowledged_past_what_the_masker_holds_and_no_secret_shows() {
        let mut live = reader(Place::default());
        let mut log = live.read(&[b"1 ", &SECRET[..8]].concat());

        (0..WINDOW / 100).for_each(|_| live.pass(100));

        let (place, rest) = (live.place(), [&SECRET[8..], b" 2"].concat());
        assert_eq!(place.event as usize, 1 + WINDOW / 100);
        assert_eq!(reader(place).read(&rest), b"");
        log.extend([live.read(&rest), live.flush()].concat());
        assert_eq!(log, b"1 *** 2");
    }

    #[test]
    fn no_part_of_a_secret_shows_on_either_side_of_a_gap() {
        for cut in 1..SECRET.len() {
            let mut before = reader(Place::default());
            let mut log = before.read(&[b"1 ", &SECRET[..cut]].concat());
            before.skip_gap();

            let mut after = reader(before.place());
            log.extend(after.read(&[&SECRET[cut..], &[b'.'; 2000][..]].concat()));

            assert_eq!(String::from_utf8_lossy(&log).trim_end_matches('.'), "1 ");
            assert!(log.ends_with(b"."));
        }
    }
}
