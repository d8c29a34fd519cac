//! The forms in which a secret turns up in output.

use std::collections::BTreeSet;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE};

/// How many bytes of a form are looked up at once. A line break may only come after them.
pub(super) const HEAD: usize = 4;
/// A longer form is cut into pieces, which bounds both the work at one position and what is held back.
const PIECE: usize = 512;
/// Pieces overlap, so that they share one mask.
const OVERLAP: usize = 16;
/// A part or an encoding of a secret that is shorter than this would mask ordinary output.
const SHORTEST_PART: usize = 4;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Form {
    pub bytes: Box<[u8]>,
    /// Whether line breaks may interrupt it, as `base64` and `openssl` put them.
    wraps: bool,
}

pub(super) enum Fit {
    /// The text begins with the form, which takes this many of its bytes.
    Whole(usize),
    /// The text ends before it differs from the form.
    SoFar,
    No,
}

impl Form {
    /// The most bytes that it can take in a text.
    pub fn longest_fit(&self) -> usize {
        self.bytes.len() * if self.wraps { "\r\nx".len() } else { 1 }
    }

    pub fn fit(&self, text: &[u8]) -> Fit {
        let shared = self.bytes.len().min(text.len());
        if self.bytes[..shared] == text[..shared] {
            return if shared == self.bytes.len() { Fit::Whole(shared) } else { Fit::SoFar };
        }
        if !self.wraps {
            return Fit::No;
        }
        let mut rest = text;
        for expected in &self.bytes {
            rest = match rest {
                [] | [b'\r'] | [b'\n'] | [b'\r', b'\n'] => return Fit::SoFar,
                [b'\r', b'\n', byte, rest @ ..] | [b'\n', byte, rest @ ..] if byte == expected => rest,
                [byte, rest @ ..] if byte == expected => rest,
                _ => return Fit::No,
            };
        }
        Fit::Whole(text.len() - rest.len())
    }
}

pub(super) fn add(secret: &[u8], forms: &mut BTreeSet<Form>) {
    // The white space around a value tells nothing, and masking it would join the log's lines.
    let value = secret.trim_ascii();
    if value.is_empty() {
        return;
    }
    let mut plain = |form: &[u8]| forms.extend(pieces(form).map(|piece| Form { bytes: piece.into(), wraps: false }));
    let unescaped = as_dash_echoes(value);
    for text in [value, unescaped.trim_ascii()] {
        plain(text);
        plain(&as_unquoted(text));
        let lines = text.split(|byte| b"\r\n".contains(byte)).map(<[u8]>::trim_ascii);
        lines.filter(|line| is_telling(line)).for_each(&mut plain);
    }
    // As `set -x` shows it.
    plain(&value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]));
    if let Ok(text) = str::from_utf8(value) {
        JSON_ESCAPES.into_iter().for_each(|escape| plain(as_json(text, escape).as_bytes()));
    }
    URL_STYLES.into_iter().for_each(|style| plain(&as_url(value, style)));
    add_base64(value, &secret[secret.trim_ascii_end().len()..], forms);
}

fn is_telling(line: &[u8]) -> bool {
    line.len() >= SHORTEST_PART && line.iter().any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
}

fn pieces(form: &[u8]) -> impl Iterator<Item = &[u8]> {
    let last = form.len().saturating_sub(PIECE);
    let starts = (0..last).step_by(PIECE - OVERLAP).chain([last]);
    starts.map(|start| &form[start..form.len().min(start + PIECE)]).filter(|piece| !piece.trim_ascii().is_empty())
}

/// Base64 depends on how many bytes come before the value, modulo three.
fn add_base64(value: &[u8], own_ending: &[u8], forms: &mut BTreeSet<Form>) {
    for (engine, before) in [&STANDARD, &URL_SAFE].into_iter().flat_map(|engine| (0..3).map(move |n| (engine, n))) {
        let encode = |ending: &[u8]| engine.encode([&[0; 2][..before], value, ending].concat()).into_bytes();
        // The characters that depend on the value alone.
        let (start, end) = ((before * 4).div_ceil(3), (before + value.len()) * 4 / 3);
        for piece in pieces(&encode(b"")[start..end]).filter(|piece| piece.len() >= SHORTEST_PART) {
            forms.insert(Form { bytes: piece.into(), wraps: true });
            // A line break inside the head hides the piece; then what follows the break is found.
            if piece.len() >= 2 * HEAD {
                forms.insert(Form { bytes: piece[HEAD - 1..].into(), wraps: true });
            }
        }
        // Where the value comes last, the last characters and the padding go too.
        for ending in [b"", &b"\n"[..], own_ending] {
            let last =
                pieces(&encode(ending)[start..]).last().filter(|piece| piece.len() >= SHORTEST_PART).map(Box::from);
            forms.extend(last.map(|bytes| Form { bytes, wraps: false }));
        }
    }
}

/// What `echo $SECRET` prints: the shell splits it into words.
fn as_unquoted(value: &[u8]) -> Vec<u8> {
    value.split(|byte| b" \t\n".contains(byte)).filter(|word| !word.is_empty()).collect::<Vec<_>>().join(&b' ')
}

/// The `echo` of dash, which is `sh` on Debian, reads backslash escapes, such as those in a JSON key file.
fn as_dash_echoes(mut value: &[u8]) -> Vec<u8> {
    let mut echoed = Vec::new();
    loop {
        let (byte, rest) = match value {
            [] => return echoed,
            [b'\\', b'a', rest @ ..] => (0x07, rest),
            [b'\\', b'b', rest @ ..] => (0x08, rest),
            [b'\\', b'f', rest @ ..] => (0x0c, rest),
            [b'\\', b'n', rest @ ..] => (b'\n', rest),
            [b'\\', b'r', rest @ ..] => (b'\r', rest),
            [b'\\', b't', rest @ ..] => (b'\t', rest),
            [b'\\', b'v', rest @ ..] => (0x0b, rest),
            [b'\\', b'\\', rest @ ..] => (b'\\', rest),
            [byte, rest @ ..] => (*byte, rest),
        };
        echoed.push(byte);
        value = rest;
    }
}

/// What an encoder escapes beyond what JSON demands: as jq, Python, Go and PHP do.
const JSON_ESCAPES: [fn(char) -> bool; 4] =
    [|_| false, |c| !c.is_ascii(), |c| "<>&\u{2028}\u{2029}".contains(c), |c| c == '/' || !c.is_ascii()];

fn as_json(text: &str, also_escape: fn(char) -> bool) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    let mut json = String::new();
    for c in quoted[1..quoted.len() - 1].chars() {
        match c {
            _ if !also_escape(c) => json.push(c),
            '/' => json.push_str("\\/"),
            _ => json.extend(c.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    json
}

struct UrlStyle {
    kept: &'static [u8],
    space: &'static [u8],
    digits: &'static [u8; 16],
}

const RFC_3986: UrlStyle = UrlStyle { kept: b"-_.~", space: b"%20", digits: b"0123456789ABCDEF" };
const URL_STYLES: [UrlStyle; 7] = [
    RFC_3986,
    UrlStyle { space: b"+", ..RFC_3986 },
    UrlStyle { digits: b"0123456789abcdef", ..RFC_3986 },
    UrlStyle { digits: b"0123456789abcdef", space: b"+", ..RFC_3986 },
    // Python's `quote`, JavaScript's `encodeURIComponent`, and an HTML form.
    UrlStyle { kept: b"-_.~/", ..RFC_3986 },
    UrlStyle { kept: b"-_.~!*'()", ..RFC_3986 },
    UrlStyle { kept: b"-_.*", space: b"+", ..RFC_3986 },
];

fn as_url(value: &[u8], style: UrlStyle) -> Vec<u8> {
    let mut url = Vec::new();
    for &byte in value {
        match byte {
            b' ' => url.extend(style.space),
            _ if byte.is_ascii_alphanumeric() || style.kept.contains(&byte) => url.push(byte),
            _ => url.extend([b'%', style.digits[usize::from(byte >> 4)], style.digits[usize::from(byte & 15)]]),
        }
    }
    url
}
