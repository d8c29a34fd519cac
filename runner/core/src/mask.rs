//! Replaces secrets with `***` in a stream of output, however the stream is split.

mod forms;

use std::collections::BTreeSet;

use forms::{Fit, Form, HEAD};

const MASK: &[u8] = b"***";
const FILTER_BITS: u32 = 18;

/// Masks one stream. It has no `Debug`, since it holds the secrets.
///
/// A filter on the first bytes of each form rejects nearly every position, and the rest are compared directly.
/// An automaton would need tens of megabytes for the forms of one 64 KiB secret, and could not skip line breaks.
pub struct Masker {
    /// The forms of at least [`HEAD`] bytes, sorted.
    long: Vec<Form>,
    short: Vec<Form>,
    /// One bit for each hash of a long form's head.
    heads: Vec<u64>,
    begins_short: [bool; 256],
    /// The end of the input so far, from the first byte at which a form may yet begin.
    held: Vec<u8>,
    /// How many of the held bytes the last `***` already stands for.
    covered: usize,
}

impl Masker {
    pub fn new<'a>(secrets: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut all = BTreeSet::new();
        secrets.into_iter().for_each(|secret| forms::add(secret, &mut all));
        let (long, short): (Vec<_>, Vec<_>) = all.into_iter().partition(|form| form.bytes.len() >= HEAD);
        let mut heads = vec![0; (1 << FILTER_BITS) / 64];
        for (word, bit) in long.iter().filter_map(|form| form.bytes.first_chunk()).map(filter_slot) {
            heads[word] |= bit;
        }
        let mut begins_short = [false; 256];
        short.iter().for_each(|form| begins_short[usize::from(form.bytes[0])] = true);
        Self { long, short, heads, begins_short, held: Vec::new(), covered: 0 }
    }

    /// Appends the masked `input` to `out`, all but a tail that the next bytes could make a secret.
    pub fn push(&mut self, input: &[u8], out: &mut Vec<u8>) {
        if self.long.is_empty() && self.short.is_empty() {
            return out.extend_from_slice(input);
        }
        if self.held.is_empty() {
            return self.scan(input, true, out);
        }
        let mut joined = std::mem::take(&mut self.held);
        joined.extend_from_slice(input);
        self.scan(&joined, true, out);
    }

    /// Ends the stream, writing what was held back. The masker is then as new.
    pub fn flush(&mut self, out: &mut Vec<u8>) {
        let held = std::mem::take(&mut self.held);
        self.scan(&held, false, out);
        self.covered = 0;
    }

    /// Some of the stream is missing here. Either side of the gap may hold part of a secret, so both lose a little.
    pub fn skip_gap(&mut self) {
        self.held.clear();
        self.covered = self.gap();
    }

    /// How many bytes after a gap may belong to a secret.
    pub fn gap(&self) -> usize {
        self.long.iter().chain(&self.short).map(Form::longest_fit).max().unwrap_or(0)
    }

    /// How many bytes it holds back, and how many of those or of the next are masked already. That tells nothing of
    /// the bytes, and is all that [`Self::carry_on`] needs besides them.
    pub fn backlog(&self) -> (usize, usize) {
        (self.held.len(), self.covered)
    }

    /// For a new masker, which is then given the bytes that the old one held back.
    pub fn carry_on(&mut self, covered: usize) {
        self.covered = covered;
    }

    fn scan(&mut self, text: &[u8], more_may_come: bool, out: &mut Vec<u8>) {
        // All before `written` has been copied or masked. Overlapping forms extend it under one mask.
        let mut written = self.covered;
        let mut at = self.next_candidate(text, 0);
        while at < text.len() {
            let Some(length) = self.longest_form(&text[at..], more_may_come) else { break };
            if length > 0 {
                if at >= written {
                    out.extend_from_slice(&text[written..at]);
                    out.extend_from_slice(MASK);
                }
                written = written.max(at + length);
            }
            at = self.next_candidate(text, at + 1);
        }
        out.extend_from_slice(&text[written.min(at)..at]);
        self.covered = written.saturating_sub(at);
        self.held = text[at..].to_vec();
    }

    /// The next position that the filter does not rule out. It cannot judge the last few.
    fn next_candidate(&self, text: &[u8], mut at: usize) -> usize {
        while let Some(head) = text[at..].first_chunk() {
            let (word, bit) = filter_slot(head);
            if self.heads[word] & bit != 0 || self.begins_short[usize::from(head[0])] {
                break;
            }
            at += 1;
        }
        at
    }

    /// The length of the longest form that `text` begins with (0 for none), or `None` if that depends on what comes.
    fn longest_form(&self, text: &[u8], more_may_come: bool) -> Option<usize> {
        let head = &text[..text.len().min(HEAD)];
        let first = self.long.partition_point(|form| *form.bytes < *head);
        let mut longest = 0;
        for form in self.long[first..].iter().take_while(|form| form.bytes.starts_with(head)).chain(&self.short) {
            match form.fit(text) {
                Fit::Whole(length) => longest = longest.max(length),
                Fit::SoFar if more_may_come => return None,
                Fit::SoFar | Fit::No => {}
            }
        }
        Some(longest)
    }
}

fn filter_slot(head: &[u8; HEAD]) -> (usize, u64) {
    let hash = u32::from_le_bytes(*head).wrapping_mul(0x9e37_79b1) >> (u32::BITS - FILTER_BITS);
    (hash as usize / 64, 1 << (hash % 64))
}
