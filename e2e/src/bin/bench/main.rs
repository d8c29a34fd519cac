//! The benchmarks behind `scripts/bench.sh`. Each takes turns with its baseline, and reports medians.

use std::path::PathBuf;

use clap::{Parser, ValueEnum};

mod baseline;
mod bulk;
mod bytes;
mod load;
mod measure;
mod page;
mod steps;

#[derive(Parser)]
struct Flags {
    /// How often each side is measured; the slow cases take a third of that
    #[arg(long, default_value_t = 9, value_parser = clap::value_parser!(u16).range(1..))]
    rounds: u16,
    /// A cargo target folder, of which 1 GiB becomes the cache
    #[arg(long)]
    build_output: PathBuf,
    /// [default: all]
    cases: Vec<Case>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Case {
    Steps,
    Latency,
    Cache,
    Memory,
    Checkout,
    Bytes,
    Log,
    Crowd,
    Idle,
    History,
    Page,
}

fn main() {
    let Flags { rounds, build_output, cases } = Flags::parse();
    let (rounds, slow) = (usize::from(rounds), usize::from(rounds).div_ceil(3));
    println!("| Work | knotless-run | Baseline | Result | Goal | Met |\n|---|---|---|---|---|---|");
    for case in if cases.is_empty() { Case::value_variants() } else { &cases } {
        match case {
            Case::Steps => steps::on_loopback(rounds),
            Case::Latency => steps::with_latency(slow),
            Case::Cache => bulk::cache(slow, &build_output),
            Case::Memory => bulk::memory(),
            Case::Checkout => bulk::checkout(slow),
            Case::Bytes => bytes::all(),
            Case::Log => bulk::log(slow),
            Case::Crowd => load::crowd(),
            Case::Idle => load::idle(),
            Case::History => load::history(rounds),
            Case::Page => page::long_history(rounds),
        }
    }
}
