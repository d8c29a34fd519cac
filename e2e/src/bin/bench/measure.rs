//! Taking figures, and printing them as rows.

use std::time::Instant;

use e2e::{Process, World};
use serde_json::Value;

pub fn timed(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// Each round gives several figures; this gives the median of each.
pub fn medians<const N: usize>(rounds: usize, round: impl FnMut(usize) -> [f64; N]) -> [f64; N] {
    let all: Vec<_> = (0..rounds).map(round).collect();
    std::array::from_fn(|index| median(all.iter().map(|figures| figures[index]).collect()))
}

pub fn median(mut figures: Vec<f64>) -> f64 {
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub fn seconds(figure: f64) -> String {
    if figure < 1.0 { format!("{:.1} ms", figure * 1000.0) } else { format!("{figure:.2} s") }
}

pub fn row(work: &str, ours: &str, baseline: &str, result: &str, goal: &str, met: bool) {
    println!("| {work} | {ours} | {baseline} | {result} | {goal} | {} |", if met { "yes" } else { "**no**" });
}

pub fn mebibytes(bytes: f64) -> String {
    format!("{:.2} MiB", bytes / f64::from(1 << 20))
}

/// Of two times.
pub fn ratio(work: &str, ours: f64, baseline: f64, at_most: f64) {
    ratio_in(seconds, work, ours, baseline, at_most);
}

pub fn ratio_in(show: fn(f64) -> String, work: &str, ours: f64, baseline: f64, at_most: f64) {
    let result = ours / baseline;
    row(work, &show(ours), &show(baseline), &format!("{result:.3}"), &format!("≤ {at_most}"), result <= at_most);
}

pub fn bounded(work: &str, figure: f64, unit: &str, under: f64) {
    row(work, &format!("{figure:.1} {unit}"), "", "", &format!("< {under} {unit}"), figure < under);
}

/// The most memory that the process has had resident, in MiB.
pub fn peak_memory(process: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.id())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() / 1024.0
}

/// The CPU time of the process, and of the children that it has waited for, in seconds.
pub fn cpu_time(process: &Process) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", process.id())).unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace().skip(11).take(4);
    // The kernel counts in hundredths of a second here, whatever its own tick.
    fields.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
}

/// Waits for the checks of `main`, which must pass.
pub fn passed(world: &World) -> Vec<Value> {
    serde_json::from_str(&world.checks_command(&["--wait", "110", "--json"]).read()).unwrap()
}

/// The seconds that a check spent in these phases.
pub fn spent(check: &Value, phases: &[&str]) -> f64 {
    let spans =
        check["timeline"].as_array().unwrap().iter().filter(|span| phases.iter().any(|phase| span["phase"] == *phase));
    spans.map(|span| span["durationMs"].as_f64().unwrap()).sum::<f64>() / 1000.0
}
