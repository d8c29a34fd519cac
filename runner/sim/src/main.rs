//! `knotless-sim SEEDS [FIRST]` plays so many seeds. `knotless-sim --story SEED` tells one.

use std::process::ExitCode;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use knotless_sim::{Totals, simulate};

#[cfg(feature = "quick-allocator")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const SHOWN: usize = 20;

fn main() -> ExitCode {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let numbers: Vec<_> = arguments.iter().map(|argument| argument.parse::<u64>().ok()).collect();
    let is_sound = match numbers[..] {
        [None, Some(seed)] if arguments[0] == "--story" => tell(seed),
        [Some(seeds)] => play(0, seeds),
        [Some(seeds), Some(first)] => play(first, seeds),
        _ => {
            eprintln!("error: expected SEEDS [FIRST], or --story SEED, all of them whole numbers");
            return ExitCode::from(2);
        }
    };
    if is_sound { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn tell(seed: u64) -> bool {
    let report = simulate(seed, true);
    println!("{}\n\nseed {seed}: {}", report.story, report.violation.as_deref().unwrap_or("no violation"));
    report.violation.is_none()
}

fn play(first: u64, seeds: u64) -> bool {
    let next = AtomicU64::new(0);
    let found = Mutex::new((Totals::default(), Vec::new()));
    let work = || {
        while let Some(seed) = Some(next.fetch_add(1, Ordering::Relaxed)).filter(|taken| *taken < seeds) {
            let report = simulate(first.wrapping_add(seed), false);
            let (totals, violations) = &mut *found.lock().expect("no thread panics here");
            totals.runs += report.totals.runs;
            totals.resumed += report.totals.resumed;
            totals.faults += report.totals.faults;
            totals.deploys += report.totals.deploys;
            totals.landings += report.totals.landings;
            violations.extend(report.violation.map(|violation| (first.wrapping_add(seed), violation)));
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(work);
        }
    });

    let (Totals { runs, resumed, faults, deploys, landings }, mut violations) =
        found.into_inner().expect("no thread panics here");
    violations.sort();
    for (seed, violation) in violations.iter().take(SHOWN) {
        println!("seed {seed}: {violation}");
    }
    if let Some((seed, _)) = violations.first() {
        println!("for the first one's story: scripts/simulate.sh --story {seed}");
    }
    let violations = violations.len();
    println!(
        "{seeds} seeds, {runs} runs, {resumed} resumed, {deploys} deploys, {landings} landings, {faults} faults, \
         {violations} violations"
    );
    violations == 0
}
