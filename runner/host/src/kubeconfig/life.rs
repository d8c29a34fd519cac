//! When a credential began and when it ends, as it says itself. Only the server can verify that.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use kube::config::AuthInfo;
use secrecy::ExposeSecret;
use x509_cert::der::Decode;

type Life = (Option<Timestamp>, Option<Timestamp>);

/// How long before `expires` to raise the alarm: an hour, or a quarter of a life shorter than four.
/// Renewal is due at half the life, so a healthy short token never alerts.
pub fn alert_window(issued: Option<Timestamp>, expires: Timestamp) -> Duration {
    const HOUR: Duration = Duration::from_secs(3600);
    let life = issued.and_then(|issued| Duration::try_from(expires.duration_since(issued)).ok());
    life.map_or(HOUR, |life| HOUR.min(life / 4))
}

/// Issue and expiry. A server takes a client certificate before a token, so this does too.
pub(super) fn of(user: &AuthInfo) -> Life {
    let certificate = user.client_certificate_data.as_deref().and_then(of_certificate);
    certificate.or_else(|| of_token(user.token.as_ref()?.expose_secret())).unwrap_or_default()
}

fn of_token(token: &str) -> Option<Life> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?.trim_end_matches('=')).ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    let time = |claim: &str| Timestamp::from_second(claims[claim].as_f64()? as i64).ok();
    Some((time("iat").or_else(|| time("nbf")), time("exp")))
}

fn of_certificate(data: &str) -> Option<Life> {
    let blocks = pem::parse_many(STANDARD.decode(data).ok()?).ok()?;
    let leaf = blocks.iter().find(|block| block.tag() == "CERTIFICATE")?;
    let certificate = x509_cert::Certificate::from_der(leaf.contents()).ok()?;
    let validity = certificate.tbs_certificate().validity();
    let time = |time: x509_cert::time::Time| Timestamp::try_from(time.to_system_time()).ok();
    Some((time(validity.not_before), time(validity.not_after)))
}
