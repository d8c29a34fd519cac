//! `/metrics`, in Prometheus's text format.

use std::fmt::Display;
use std::sync::Arc;

use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::response::Response;
use knotless_core::check::Status;
use knotless_core::oid::short_ref;
use knotless_host::version::VERSION;

use super::Site;
use crate::status::RunnerStatus;
use crate::status::metrics::Histogram;

pub async fn answer(State(site): State<Arc<Site>>) -> Response {
    site.render(|site| ([(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], report(&site.runner))).await
}

fn report(runner: &RunnerStatus) -> String {
    let mut out = Exposition::default();
    out.family("info", "gauge", "This runner's name and version.");
    out.sample("", &[("runner", &runner.settings.name), ("version", VERSION)], 1);
    out.single(
        "draining",
        "gauge",
        "Whether it only finishes its runs, and then exits.",
        u8::from(runner.is_draining()),
    );
    counts(&mut out, runner);
    work(&mut out, runner);

    out.single("cache_size_bytes", "gauge", "What all caches take on disk.", runner.cache_bytes());
    out.single("disk_free_bytes", "gauge", "Free space on the state folder's disk.", runner.disk().free);
    let cluster = runner.cluster();
    let leftovers = cluster.as_ref().map_or(0, |cluster| cluster.leftovers);
    out.single("leftovers", "gauge", "Runs that may have left something in the cluster.", leftovers);
    if let Some((left, _)) = cluster.and_then(|cluster| cluster.token_life) {
        out.single("token_expiry_seconds", "gauge", "Time until the cluster token expires.", left.as_secs());
    }
    out.text
}

fn counts(out: &mut Exposition, runner: &RunnerStatus) {
    let metrics = runner.metrics();
    out.family("runs_total", "counter", "Checks that have ended, by outcome and cause.");
    for ((status, kind), count) in &metrics.runs {
        out.sample("", &[("outcome", &status.to_string()), ("cause", &kind.to_string())], count);
    }
    out.histogram("waiting_seconds", "Time from a check's creation to its slot.", &metrics.waiting);
    out.histogram("start_up_seconds", "Time from a run's slot to its agent's answer.", &metrics.start_up);
    out.single("cache_hits_total", "counter", "Runs that began with a warm cache.", metrics.cache_hits);
    out.single("cache_misses_total", "counter", "Runs that began with a cold cache.", metrics.cache_misses);
    out.single("cache_restored_bytes_total", "counter", "Cache archives sent to runs.", metrics.cache_bytes_restored);
    out.single("cache_saved_bytes_total", "counter", "Cache archives kept from runs.", metrics.cache_bytes_saved);
}

fn work(out: &mut Exposition, runner: &RunnerStatus) {
    let statuses = runner.statuses();
    out.family("checks", "gauge", "Checks that have yet to end.");
    for status in [Status::Queued, Status::Running] {
        let boards = statuses.iter().flat_map(|(_, status)| &status.checks);
        let count = boards.filter(|shown| shown.check.status == status).count();
        out.sample("", &[("status", &status.to_string())], count);
    }
    out.family("repository_up", "gauge", "Whether the repository can be read and its records written.");
    for (name, status) in &statuses {
        out.sample("", &[("repository", name)], u8::from(status.troubles.is_empty()));
    }
    out.family("queued_pulls", "gauge", "Pulls in each merge queue.");
    for (name, status) in &statuses {
        for queue in &status.queues {
            out.sample("", &[("repository", name), ("base", short_ref(&queue.base))], queue.rows.len());
        }
    }
}

#[derive(Default)]
struct Exposition {
    text: String,
    /// The family that samples are being added to.
    name: String,
}

impl Exposition {
    fn family(&mut self, name: &str, kind: &str, help: &str) {
        self.name = format!("knotless_run_{name}");
        self.text += &format!("# HELP {0} {help}\n# TYPE {0} {kind}\n", self.name);
    }

    fn sample(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escape = |text: &str| text.replace('\\', r"\\").replace('"', "\\\"").replace('\n', r"\n");
        let labels: Vec<_> = labels.iter().map(|(name, text)| format!("{name}=\"{}\"", escape(text))).collect();
        let labels = if labels.is_empty() { String::new() } else { format!("{{{}}}", labels.join(",")) };
        self.text += &format!("{}{suffix}{labels} {value}\n", self.name);
    }

    fn single(&mut self, name: &str, kind: &str, help: &str, value: impl Display) {
        self.family(name, kind, help);
        self.sample("", &[], value);
    }

    fn histogram(&mut self, name: &str, help: &str, histogram: &Histogram) {
        self.family(name, "histogram", help);
        for (bound, count) in Histogram::BOUNDS.iter().zip(histogram.at_most) {
            self.sample("_bucket", &[("le", &bound.to_string())], count);
        }
        self.sample("_bucket", &[("le", "+Inf")], histogram.count);
        self.sample("_sum", &[], histogram.seconds);
        self.sample("_count", &[], histogram.count);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_cannot_end_its_label_or_its_line() {
        let mut out = Exposition { name: "up".into(), ..Exposition::default() };
        out.sample("", &[("base", "a\"} 0\n\\")], 1);
        assert_eq!(out.text, "up{base=\"a\\\"} 0\\n\\\\\"} 1\n");
    }
}
