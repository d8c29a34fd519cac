//! A fixed set of seeds. `scripts/simulate.sh` plays many more.

use std::ops::Range;

use knotless_sim::simulate;

#[track_caller]
fn hold(seeds: Range<u64>) {
    let mut runs = 0;
    for seed in seeds {
        let report = simulate(seed, false);
        assert_eq!(report.violation, None, "for its story: scripts/simulate.sh --story {seed}");
        runs += report.totals.runs;
    }
    assert!(runs > 500, "only {runs} runs were made");
}

// In two halves, for two cores.
#[test]
fn the_first_seeds_break_no_promise() {
    hold(0..25);
}

#[test]
fn the_next_seeds_break_no_promise() {
    hold(25..50);
}

#[test]
fn the_same_seed_tells_the_same_story() {
    let [first, second, other] = [7, 7, 8].map(|seed| simulate(seed, true).story);

    assert!(first == second && first != other);
}
