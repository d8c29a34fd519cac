//! Calls to a git host's API, and what each kind of failure means for another try.

use std::time::Duration;

use hyper::header::{AUTHORIZATION, HeaderValue};
use hyper::{HeaderMap, Method, Request, StatusCode};
use knotless_core::engine::Delivery;
use knotless_core::text;
use secrecy::ExposeSecret;
use serde_json::Value;

use super::hosts::{Host, Kind};
use crate::awake::timeout;
use crate::{http, util};

const MAX_ANSWER: usize = 8 << 20;
const MAX_PAGES: u32 = 100;
const PAUSES: (u64, u64) = (1, 3600);

impl Host {
    /// An error is never [`Delivery::Done`].
    pub(super) async fn call(&self, method: Method, path: &str, body: Option<Value>) -> Result<Value, Delivery> {
        Ok(self.exchange(method, path, body).await?.0)
    }

    /// The first item of a list that `is_wanted`. `path` ends in `?` or `&`.
    pub(super) async fn find(&self, path: &str, is_wanted: impl Fn(&Value) -> bool) -> Result<Option<Value>, Delivery> {
        let size = if self.kind == Kind::Gitea { "limit" } else { "per_page" };
        for page in 1..=MAX_PAGES {
            let (items, headers) = self.exchange(Method::GET, &format!("{path}{size}=30&page={page}"), None).await?;
            // The link itself is not followed, since the token would go wherever it leads.
            let has_more = header(&headers, "link").is_some_and(|links| links.contains("rel=\"next\""));
            let found = items.as_array().into_iter().flatten().find(|item| is_wanted(item));
            if found.is_some() || !has_more {
                return Ok(found.cloned());
            }
        }
        Ok(None)
    }

    async fn exchange(&self, method: Method, path: &str, body: Option<Value>) -> Result<(Value, HeaderMap), Delivery> {
        let token = self.token.expose_secret();
        let failed = |error: &dyn std::fmt::Display| Delivery::Failed(format!("{}: {error}", self.api));
        let scheme = if self.kind == Kind::Gitea { "token" } else { "Bearer" };
        let mut credential = HeaderValue::try_from(format!("{scheme} {token}")).map_err(|error| failed(&error))?;
        credential.set_sensitive(true);
        let accept = if self.kind == Kind::GitHub { "application/vnd.github+json" } else { "application/json" };
        let request = Request::builder().method(method).uri(format!("{}/{path}", self.api));
        let request = request
            .header(AUTHORIZATION, credential)
            .header("accept", accept)
            .header("content-type", "application/json");
        let request =
            request.body(body.map(|body| body.to_string()).unwrap_or_default()).map_err(|error| failed(&error))?;

        let (head, body) = http::send(request).await.map_err(|error| failed(&error))?.into_parts();
        let bytes = timeout(http::ANSWER_WITHIN, axum::body::to_bytes(body, MAX_ANSWER))
            .await
            .map_err(|error| failed(&error))?;
        let bytes = bytes.map_err(|error| failed(&error))?;
        let answer = serde_json::from_slice::<Value>(&bytes);
        if head.status.is_success() {
            let is_api = answer.is_ok() || bytes.is_empty();
            return is_api
                .then(|| (answer.unwrap_or_default(), head.headers))
                .ok_or_else(|| failed(&"its answer is no JSON; is that the API's address?"));
        }

        let message = answer.unwrap_or_default()["message"].clone();
        let message = message
            .as_str()
            .map_or_else(|| if message.is_null() { String::new() } else { message.to_string() }, str::to_owned);
        let why = text::line(&format!("{} answers {}. {}", self.api, head.status, message.replace(token, "***")), 400);
        Err(judge(head.status, &head.headers, why))
    }
}

fn judge(status: StatusCode, headers: &HeaderMap, why: String) -> Delivery {
    let number = |name: &str| header(headers, name)?.parse::<u64>().ok();
    let until_reset = |prefix: &str| {
        let reset = number(&format!("{prefix}-reset")).filter(|_| number(&format!("{prefix}-remaining")) == Some(0))?;
        Some(reset.saturating_sub(util::now().seconds()))
    };
    let pause = number("retry-after").or_else(|| until_reset("x-ratelimit")).or_else(|| until_reset("ratelimit"));
    let is_limit = status == StatusCode::TOO_MANY_REQUESTS || why.contains("rate limit");

    match (status.as_u16(), pause.or(is_limit.then_some(60))) {
        (403 | 429, Some(seconds)) => Delivery::Limited(Duration::from_secs(seconds.clamp(PAUSES.0, PAUSES.1))),
        // A token or an address can be put right.
        (300..=399 | 401 | 403 | 404 | 408 | 409 | 423 | 500.., _) => Delivery::Failed(why),
        _ => Delivery::Refused(why),
    }
}

fn header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn judged(status: u16, headers: &[(&'static str, &str)], why: &str) -> Delivery {
        let headers = headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect();
        judge(StatusCode::from_u16(status).unwrap(), &headers, why.to_owned())
    }

    #[test]
    fn each_hosts_rate_limit_is_waited_out_for_at_most_an_hour() {
        let limited = |seconds| Delivery::Limited(Duration::from_secs(seconds));
        let far = "99999999999";
        assert_eq!(judged(429, &[("retry-after", "7")], ""), limited(7));
        assert_eq!(judged(403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", far)], ""), limited(3600));
        assert_eq!(judged(429, &[("ratelimit-remaining", "0"), ("ratelimit-reset", "5")], ""), limited(1));
        assert_eq!(judged(403, &[], "You have exceeded a secondary rate limit"), limited(60));
    }

    #[test]
    fn a_bad_token_is_tried_again_and_a_bad_request_is_not() {
        let spare = [("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "5")];
        assert!(matches!(judged(403, &spare, ""), Delivery::Failed(_)));
        assert!(matches!(judged(404, &spare, ""), Delivery::Failed(_)));
        assert!(matches!(judged(422, &spare, ""), Delivery::Refused(_)));
    }
}
