//! The `on.schedule` key, and the times that it names.

use chrono::{DateTime, NaiveDateTime};
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};

use super::reader::{Reader, flatten};
use crate::time::Timestamp;
use crate::yaml::{Entry, Value, quoted};

const MAX_LINES: usize = 16;
const MAX_LINE_BYTES: usize = 256;
const EXAMPLE: &str = "\"17 3 * * *\"";

/// One or more lines of cron, in UTC.
#[derive(Debug, Clone)]
pub struct Schedule {
    text: String,
    lines: Vec<Cron>,
}

impl Schedule {
    /// The same for the same lines, in any order.
    pub fn text(&self) -> &str {
        &self.text
    }

    /// The last of its times that is not after `now`.
    pub fn latest(&self, now: Timestamp) -> Option<Timestamp> {
        let now = civil(now)?;
        self.lines.iter().filter_map(|line| stamp(line.find_previous_occurrence(&now, true).ok()?)).max()
    }

    /// The first of its times that is after `now`.
    pub fn next(&self, now: Timestamp) -> Option<Timestamp> {
        let now = civil(now)?;
        self.lines.iter().filter_map(|line| stamp(line.find_next_occurrence(&now, false).ok()?)).min()
    }
}

impl PartialEq for Schedule {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Schedule {}

fn civil(time: Timestamp) -> Option<NaiveDateTime> {
    Some(DateTime::from_timestamp(time.seconds().try_into().ok()?, 0)?.naive_utc())
}

fn stamp(time: NaiveDateTime) -> Option<Timestamp> {
    Some(Timestamp::from_millis(time.and_utc().timestamp_millis().try_into().ok()?))
}

pub(super) fn read(reader: &mut Reader, entry: &Entry) -> Option<Schedule> {
    let mut nodes = Vec::new();
    flatten(&entry.node, &mut nodes);
    if nodes.is_empty() || entry.node.is_null() {
        reader.error(entry.line, format!("schedule needs a time, such as schedule: {EXAMPLE}"));
        return None;
    }
    if let Some(mapping) = nodes.iter().find(|node| matches!(node.value, Value::Map(_))) {
        reader
            .error(mapping.line, format!("schedule takes the times themselves, with no cron key: schedule: {EXAMPLE}"));
        return None;
    }
    if !reader.within(entry, nodes.len(), MAX_LINES) {
        return None;
    }

    let words = |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" ");
    let mut texts = reader.list(entry, |text| line(&words(text)).map(|_| words(text)));
    texts.sort();
    Some(Schedule { lines: texts.iter().flat_map(|text| line(text)).collect(), text: texts.join("; ") })
}

fn line(text: &str) -> Result<Cron, String> {
    let shown = quoted(text);
    if text.len() > MAX_LINE_BYTES {
        return Err(format!("{shown} is longer than the limit of {MAX_LINE_BYTES} bytes"));
    }
    let fields = text.split(' ').count();
    if fields != 5 && !(fields == 1 && text.starts_with('@')) {
        return Err(format!(
            "{shown} must have five fields, minute hour day month weekday, such as {EXAMPLE}; it is in UTC"
        ));
    }

    // Others take `5/15` for `5-59/15`.
    let parser = CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).sloppy_ranges(true).build();
    let cron = parser.parse(text).map_err(|why| format!("{shown} is not a time of cron's: {why}"))?;
    match cron.find_next_occurrence(&DateTime::UNIX_EPOCH.naive_utc(), true) {
        Ok(_) => Ok(cron),
        Err(_) => Err(format!("{shown} names a day that never comes")),
    }
}
