//! Where a log's lines are. It is counted through once, a block at a time, and only the counts are kept.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use memchr::memchr_iter;

const BLOCK: u64 = 64 << 10;

/// From 1, through the whole log, as an editor would number the raw one.
pub type LineNumber = u64;

pub struct Lines<'a> {
    file: &'a File,
    bytes: u64,
    /// How many line feeds there are before each block, and then in all.
    feeds_before: Vec<u64>,
    last: LineNumber,
}

impl<'a> Lines<'a> {
    /// What is appended later is no part of it.
    pub fn count(file: &'a File) -> io::Result<Self> {
        let mut lines = Self { file, bytes: file.metadata()?.len(), feeds_before: vec![0], last: 0 };
        let (mut feeds, mut is_unfinished) = (0, false);
        for block in 0..lines.bytes.div_ceil(BLOCK) {
            let bytes = lines.block(block)?;
            feeds += memchr_iter(b'\n', &bytes).count() as u64;
            is_unfinished = bytes.last() != Some(&b'\n');
            lines.feeds_before.push(feeds);
        }
        lines.last = feeds + u64::from(is_unfinished);
        Ok(lines)
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// 0 if it is empty.
    pub fn last(&self) -> LineNumber {
        self.last
    }

    /// Of the line that has this byte, or at the log's end one more than the last.
    pub fn number_at(&self, offset: u64) -> io::Result<LineNumber> {
        if offset >= self.bytes {
            return Ok(self.last + 1);
        }
        let block = offset / BLOCK;
        let within = memchr_iter(b'\n', &self.read(block * BLOCK..offset)?).count() as u64;
        Ok(self.feeds_before[block as usize] + within + 1)
    }

    /// The bytes of each of these lines that there is, with its line feed.
    pub fn places(&self, wanted: Range<LineNumber>) -> io::Result<Vec<(LineNumber, Range<u64>)>> {
        let wanted = wanted.start..wanted.end.min(self.last + 1);
        if wanted.is_empty() {
            return Ok(Vec::new());
        }

        // Line N lies between the feeds N - 1 and N.
        let feeds = wanted.start - 1..wanted.end;
        let mut bounds = Vec::from_iter(feeds.contains(&0).then_some(0));
        for (block, counts) in (0..).zip(self.feeds_before.windows(2)) {
            let here = counts[0] + 1..counts[1] + 1;
            if here.start.max(feeds.start) < here.end.min(feeds.end) {
                let bytes = self.block(block)?;
                let found = here.zip(memchr_iter(b'\n', &bytes)).filter(|(number, _)| feeds.contains(number));
                bounds.extend(found.map(|(_, at)| block * BLOCK + at as u64 + 1));
            }
        }
        bounds.push(self.bytes);
        Ok(wanted.zip(bounds.windows(2).map(|pair| pair[0]..pair[1])).collect())
    }

    pub fn read(&self, place: Range<u64>) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; (place.end - place.start) as usize];
        self.file.read_exact_at(&mut bytes, place.start).map(|()| bytes)
    }

    fn block(&self, number: u64) -> io::Result<Vec<u8>> {
        self.read(number * BLOCK..self.bytes.min((number + 1) * BLOCK))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;

    #[test]
    fn lines_are_found_as_splitting_the_whole_log_finds_them() {
        let block = BLOCK as usize;
        let around_blocks = ["x".repeat(block - 1), String::new(), "y".repeat(3 * block), "a\rb".to_owned()].join("\n");
        for text in ["", "\n", "one", "one\n", "\n\nthree", &around_blocks, &format!("{around_blocks}\n")] {
            let mut file = tempfile::tempfile().unwrap();
            file.write_all(text.as_bytes()).unwrap();
            let (log, expected) = (Lines::count(&file).unwrap(), Vec::from_iter(text.split_inclusive('\n')));

            assert_eq!(log.last(), expected.len() as u64);
            for (start, end) in (1..7).flat_map(|start| (start..7).map(move |end| (start, end))) {
                let places = log.places(start..end).unwrap();
                let found: Vec<_> = places.iter().map(|(_, at)| &text[at.start as usize..at.end as usize]).collect();
                let wanted: Vec<_> = expected.iter().copied().take(end as usize - 1).skip(start as usize - 1).collect();
                assert!(found == wanted, "lines {start} to {end} of {} bytes", text.len());
                places.iter().for_each(|(number, at)| assert_eq!(log.number_at(at.start).unwrap(), *number));
            }
        }
    }
}
