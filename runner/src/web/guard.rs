//! Who may ask, and what a browser may do with the answer.

use std::fs::File;
use std::io::Read;
use std::net::{IpAddr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, bail, ensure};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use sha2::{Digest, Sha256};
use subtle::ConstantTimeEq;

const TOKEN_LENGTH: std::ops::RangeInclusive<usize> = 16..=1024;

const PROTECTIONS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; \
         base-uri 'none'; form-action 'self'; frame-ancestors 'none'",
    ),
    ("x-content-type-options", "nosniff"),
    ("cross-origin-resource-policy", "same-origin"),
    ("referrer-policy", "no-referrer"),
    ("cache-control", "no-store"),
];

pub struct Guard {
    readers: Readers,
    /// The hash of a token that opens `/poke` alone.
    poke: Option<[u8; 32]>,
}

enum Readers {
    /// Its hash, so that a comparison takes as long whatever the length.
    Token([u8; 32]),
    /// Anyone on this machine, but no web site that has pointed its own name here.
    Loopback,
    /// The address is there for webhooks alone.
    Nobody,
}

pub async fn admit(State(guard): State<Arc<Guard>>, request: Request, next: Next) -> Response {
    let headers = request.headers();
    let given = |name| headers.get(name).map(|value: &HeaderValue| value.to_str().unwrap_or_default());
    let has = |hash| given(header::AUTHORIZATION).is_some_and(|value| shows(value, hash));
    // GitLab sends a webhook's secret in a header of its own.
    let pokes_with =
        |hash| has(hash) || headers.get("x-gitlab-token").is_some_and(|token| is_token(token.as_bytes(), hash));
    let reading = if let Readers::Token(hash) = &guard.readers { Some(hash) } else { None };
    let is_known_poke = request.uri().path() == "/poke" && guard.poke.iter().chain(reading).any(pokes_with);

    let mut response = match &guard.readers {
        _ if is_known_poke => next.run(request).await,
        Readers::Nobody => {
            (StatusCode::UNAUTHORIZED, "only /poke is served, with the token of --poke-token-file\n").into_response()
        }
        Readers::Token(hash) if !has(hash) => {
            // For Basic a browser would open its dialog at each of a page's updates, and hide the answer meanwhile.
            let scheme = if headers.contains_key("x-requested-with") { "Bearer" } else { "Basic" };
            let challenge = [(header::WWW_AUTHENTICATE, format!("{scheme} realm=\"knotless-run\""))];
            let why = "give the token of --listen-token-file, as a Bearer token or as the password\n";
            (StatusCode::UNAUTHORIZED, challenge, why).into_response()
        }
        // A browser always names a host.
        Readers::Loopback if !given(header::HOST).is_none_or(is_loopback) => {
            let why = "without --listen-token-file, the Host must be localhost or a loopback address\n";
            (StatusCode::FORBIDDEN, why).into_response()
        }
        _ => next.run(request).await,
    };
    for (name, value) in PROTECTIONS {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

impl Guard {
    pub fn new(address: SocketAddr, token_file: Option<&Path>, poke_token_file: Option<&Path>) -> Result<Self> {
        let read = |path: Option<&Path>, flag| {
            path.map(|path| read_token(path).with_context(|| format!("cannot use {} ({flag})", path.display())))
                .transpose()
        };
        let (token, poke) = (read(token_file, "--listen-token-file")?, read(poke_token_file, "--poke-token-file")?);
        ensure!(
            poke.is_none() || poke != token,
            "--poke-token-file has the token that reads every log; make it another"
        );
        let readers = match token {
            Some(hash) => Readers::Token(hash),
            None if address.ip().to_canonical().is_loopback() => Readers::Loopback,
            None if poke.is_some() => Readers::Nobody,
            None => bail!(
                "--listen {address} would show every log to the network\n  \
                 pass --listen-token-file FILE, or listen on 127.0.0.1"
            ),
        };
        Ok(Self { readers, poke })
    }
}

fn read_token(path: &Path) -> Result<[u8; 32]> {
    let mut bytes = Vec::new();
    File::open(path)?.take(64 << 10).read_to_end(&mut bytes)?;
    let token = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).trim_ascii();
    ensure!(
        TOKEN_LENGTH.contains(&token.len()) && token.iter().all(u8::is_ascii_graphic),
        "it must hold one word of {} to {} ASCII characters\n  make one with: openssl rand -hex 24",
        TOKEN_LENGTH.start(),
        TOKEN_LENGTH.end()
    );
    Ok(Sha256::digest(token).into())
}

fn shows(authorization: &str, hash: &[u8; 32]) -> bool {
    offered(authorization).is_some_and(|token| is_token(&token, hash))
}

fn is_token(token: &[u8], hash: &[u8; 32]) -> bool {
    Sha256::digest(token)[..].ct_eq(hash).into()
}

fn offered(authorization: &str) -> Option<Vec<u8>> {
    let (scheme, value) = authorization.split_once(' ')?;
    match scheme.to_ascii_lowercase().as_str() {
        "bearer" => Some(value.trim().into()),
        "basic" => STANDARD.decode(value.trim()).ok()?.splitn(2, |byte| *byte == b':').nth(1).map(Vec::from),
        _ => None,
    }
}

/// At any port, since a tunnel may have another.
fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else { return false };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost") || name.parse().is_ok_and(|ip: IpAddr| ip.to_canonical().is_loopback())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TOKEN: &str = "an:example:for:tests";

    fn read(text: &str) -> Result<[u8; 32]> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        read_token(file.path())
    }

    #[test]
    fn a_token_file_may_come_from_any_editor() {
        assert_eq!(read(&format!("\u{feff}{TOKEN} \r\n")).unwrap(), read(TOKEN).unwrap());
    }

    #[test]
    fn a_token_is_one_word_of_a_fair_length() {
        for text in ["", "\n", "short", "two words that are long enough", &"x".repeat(1025)] {
            assert!(read(text).is_err(), "{text:?}");
        }
    }

    #[test]
    fn only_the_whole_token_in_its_place_is_taken() {
        let (hash, basic) = (read(TOKEN).unwrap(), |pair: String| format!("Basic {}", STANDARD.encode(pair)));
        assert!(shows(&format!("bearer {TOKEN}"), &hash) && shows(&basic(format!(":{TOKEN}")), &hash));
        for wrong in [TOKEN.to_owned(), "Bearer ".into(), format!("Bearer {TOKEN}x"), basic(format!("{TOKEN}:"))] {
            assert!(!shows(&wrong, &hash), "{wrong:?}");
        }
    }

    #[test]
    fn a_name_that_only_looks_like_loopback_is_foreign() {
        assert!(["localhost", "LOCALHOST:9", "127.0.0.1:8080", "[::1]:8080"].into_iter().all(is_loopback));
        assert!(!["", "localhost.example.org", "127.0.0.1.example.org", "192.0.2.1"].into_iter().any(is_loopback));
    }
}
