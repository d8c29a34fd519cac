//! Durations and sizes, as people type them and as we show them.

use std::time::Duration;

/// The longest duration that is read: ten years, so that adding one to an `Instant` cannot overflow.
pub const MAX_DURATION: Duration = Duration::from_secs(3650 * DAY);

const MINUTE: u64 = 60;
const HOUR: u64 = 60 * MINUTE;
const DAY: u64 = 24 * HOUR;

/// Reads `5s`, `500ms`, `1.5h`, `1h30m` or `2d`. A bare number is refused, since its unit would be a guess.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    let text = text.trim();
    let invalid = || format!("{text:?} is not a duration; write one such as 30s, 10m, 1h30m or 2d");
    if Decimal::take(text).is_some_and(|(_, rest)| rest.is_empty()) {
        return Err(format!("{text:?} has no unit; write {text}s, {text}m or {text}h"));
    }
    let mut nanos = 0u128;
    let mut rest = text;
    loop {
        let (number, tail) = Decimal::take(rest).ok_or_else(invalid)?;
        let (unit, tail) = tail.split_at(tail.find(|c: char| !c.is_ascii_alphabetic()).unwrap_or(tail.len()));
        nanos = nanos.saturating_add(number.times(time_unit(unit).ok_or_else(invalid)?.as_nanos()));
        rest = tail.trim_start();
        if rest.is_empty() {
            break;
        }
    }
    match u64::try_from(nanos).map(Duration::from_nanos) {
        Ok(duration) if duration <= MAX_DURATION => Ok(duration),
        _ => Err(format!("{text:?} is too long; the limit is {}d", MAX_DURATION.as_secs() / DAY)),
    }
}

/// Reads `10GiB`, `512Mi`, `1.5GB` or a bare number of bytes. As in Kubernetes, `G` is 10⁹ and `Gi` is 2³⁰.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let text = text.trim();
    let invalid = || format!("{text:?} is not a size; write one such as 512MiB or 10GiB");
    let (number, unit) = Decimal::take(text).ok_or_else(invalid)?;
    let unit = size_unit(unit).ok_or_else(invalid)?;
    if unit == 1 && number.digits % number.scale != 0 {
        return Err(invalid());
    }
    u64::try_from(number.times(unit)).map_err(|_| format!("{text:?} is too large; the limit is 16EiB"))
}

/// Shows a duration in at most two units: `340ms`, `4.2s`, `5s`, `3m12s`, `30m`, `1h30m`, `2d`.
pub fn show_duration(duration: Duration) -> String {
    let pair = |large: u64, large_unit: char, small: u64, small_unit: char| match small {
        0 => format!("{large}{large_unit}"),
        _ => format!("{large}{large_unit}{small}{small_unit}"),
    };
    let (seconds, millis) = (duration.as_secs(), duration.subsec_millis());
    match seconds {
        0 if duration.is_zero() => "0s".to_owned(),
        0 => format!("{millis}ms"),
        _ if seconds < MINUTE && millis >= 100 => format!("{seconds}.{}s", millis / 100),
        _ if seconds < MINUTE => format!("{seconds}s"),
        _ if seconds < HOUR => pair(seconds / MINUTE, 'm', seconds % MINUTE, 's'),
        _ if seconds < 2 * DAY => pair(seconds / HOUR, 'h', seconds % HOUR / MINUTE, 'm'),
        _ => pair(seconds / DAY, 'd', seconds % DAY / HOUR, 'h'),
    }
}

/// Shows a size in binary units, to a tenth: `512 B`, `1.5 MiB`, `10 GiB`.
pub fn show_size(bytes: u64) -> String {
    let mut shown = String::new();
    for (power, name) in ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"].into_iter().enumerate() {
        let unit = 1u128 << (10 * power);
        let tenths = (u128::from(bytes) * 10 + unit / 2) / unit;
        shown = match tenths % 10 {
            0 => format!("{} {name}", tenths / 10),
            tenth => format!("{}.{tenth} {name}", tenths / 10),
        };
        if tenths < 10_240 {
            break;
        }
    }
    shown
}

fn time_unit(unit: &str) -> Option<Duration> {
    Some(Duration::from_secs(match unit.to_ascii_lowercase().as_str() {
        "ms" => return Some(Duration::from_millis(1)),
        "s" | "sec" | "secs" | "second" | "seconds" => 1,
        "m" | "min" | "mins" | "minute" | "minutes" => MINUTE,
        "h" | "hr" | "hrs" | "hour" | "hours" => HOUR,
        "d" | "day" | "days" => DAY,
        _ => return None,
    }))
}

fn size_unit(unit: &str) -> Option<u128> {
    let unit = unit.to_ascii_lowercase();
    let unit = unit.strip_suffix('b').unwrap_or(&unit);
    if unit.is_empty() {
        return Some(1);
    }
    let (prefix, base) = unit.strip_suffix('i').map_or((unit, 1000u128), |prefix| (prefix, 1024));
    (1..).zip(["k", "m", "g", "t", "p", "e"]).find(|(_, known)| *known == prefix).map(|(power, _)| base.pow(power))
}

/// `digits / scale`, kept exact: a float would read `4.35s` as a nanosecond less.
struct Decimal {
    digits: u128,
    scale: u128,
}

impl Decimal {
    /// Splits a leading number, and any space after it, from the text.
    fn take(text: &str) -> Option<(Self, &str)> {
        let (number, rest) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        if fraction.len() > 12 {
            return None;
        }
        let digits = format!("{whole}{fraction}").parse().ok()?;
        Some((Self { digits, scale: 10u128.pow(fraction.len() as u32) }, rest.trim_start()))
    }

    fn times(&self, unit: u128) -> u128 {
        self.digits.saturating_mul(unit) / self.scale
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_are_read_in_every_unit() {
        for (text, millis) in [("500ms", 500), ("5s", 5_000), ("10m", 600_000), ("24h", 86_400_000), ("0s", 0)] {
            assert_eq!(parse_duration(text), Ok(Duration::from_millis(millis)), "{text}");
        }
        assert_eq!(parse_duration("2d"), Ok(Duration::from_secs(2 * DAY)));
    }

    #[test]
    fn a_duration_may_have_parts_fractions_and_spaces() {
        for text in ["1h30m", "1.5h", "1h 30m", " 90 minutes "] {
            assert_eq!(parse_duration(text), Ok(Duration::from_secs(5400)), "{text}");
        }
        assert_eq!(parse_duration("4.35s"), Ok(Duration::from_millis(4350)));
    }

    #[test]
    fn a_bare_number_is_refused_with_a_hint() {
        assert_eq!(parse_duration("30").unwrap_err(), "\"30\" has no unit; write 30s, 30m or 30h");
    }

    #[test]
    fn what_is_not_a_duration_is_refused() {
        for text in ["", "s", "-5s", "1h30", "1,5h", "1.2.3s", "5 fortnights", "1e3s", "５s"] {
            assert!(parse_duration(text).unwrap_err().contains("is not a duration"), "{text}");
        }
    }

    #[test]
    fn a_duration_that_could_overflow_an_instant_is_refused() {
        assert_eq!(parse_duration("3650d"), Ok(MAX_DURATION));
        for text in ["3651d", "99999999999999999999999999999999999999d"] {
            assert!(parse_duration(text).unwrap_err().contains("the limit is 3650d"), "{text}");
        }
    }

    #[test]
    fn sizes_are_read_in_binary_and_decimal_units() {
        let sizes = [("10GiB", 10 << 30), ("512Mi", 512 << 20), ("1.5GB", 1_500_000_000), ("2 kib", 2048), ("0", 0)];
        for (text, bytes) in sizes.into_iter().chain([("4096", 4096), ("7B", 7), ("1k", 1000)]) {
            assert_eq!(parse_size(text), Ok(bytes), "{text}");
        }
    }

    #[test]
    fn what_is_not_a_size_is_refused() {
        for text in ["", "GiB", "-1", "1.5", "1,5GB", "10 gigs", "1iB"] {
            assert!(parse_size(text).unwrap_err().contains("is not a size"), "{text}");
        }
    }

    #[test]
    fn a_size_that_overflows_is_refused() {
        assert!(parse_size("17EiB").unwrap_err().contains("too large"));
    }

    #[test]
    fn durations_are_shown_in_at_most_two_units() {
        for text in ["0s", "340ms", "4.2s", "5s", "3m12s", "30m", "1h30m", "24h", "14d", "2d3h"] {
            assert_eq!(show_duration(parse_duration(text).unwrap()), text);
        }
        assert_eq!(show_duration(Duration::from_millis(59_999)), "59.9s");
    }

    #[test]
    fn sizes_are_shown_to_a_tenth() {
        let sizes =
            [(0, "0 B"), (1023, "1023 B"), (3 << 19, "1.5 MiB"), ((1 << 20) - 1, "1 MiB"), (u64::MAX, "16 EiB")];
        for (bytes, text) in sizes {
            assert_eq!(show_size(bytes), text);
        }
    }
}
