//! What a run moves that it does not need: history, a checkout made again, and the agent.

use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use e2e::{PASSES, Text, World, run, run_heavy};

use crate::measure::{bounded, cpu_time, mebibytes, passed, ratio, ratio_in, row};

pub fn all() {
    history();
    ten_workflows();
    agent();
}

fn history() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    world.git(&["push", "-q", "origin", "main:small"]);
    let fill = "git config core.compression 0; git config core.bigFileThreshold 1m
        for i in $(seq 64); do head -c 16M /dev/urandom >large; git add large; git commit -qm $i; done
        git rm -q large; git commit -qm Small; git push -q origin main";
    run_heavy(world.user.command("sh").current_dir(&world.clone).args(["-ec", fill])).exits(0);
    let runner = world.start(&[]);
    let work = world.state_dir("ci-1").join("work");

    let measure = |branch: &str, keys: &str| {
        let before = (proxy.bytes_carried(), cpu_time(&runner));
        let scratch = peak_growth(&work, || {
            let commit = world.push(branch, [(".knotless/workflows/ci.yml", &*format!("{keys}{PASSES}"))]);
            run_heavy(
                world
                    .user
                    .command(e2e::binary("knotless-run"))
                    .args(["checks", &world.url, "--commit", &commit, "--wait", "300"]),
            )
            .exits(0);
            world.assert_nothing_left();
        });
        [(proxy.bytes_carried() - before.0) as f64, scratch, cpu_time(&runner) - before.1]
    };
    // The first waits for the mirror.
    measure("main", "");
    let cases = [("its own branch", measure("main", "")), ("another", measure("small", ""))];
    let [all_sent, all_scratch, all_cpu] = measure("main", "checkout: {history: full}\n");

    for (place, [sent, scratch, cpu]) in cases {
        let work = format!("A tiny tree with 1 GiB of history on {place}, beside `history: full`: bytes sent");
        ratio_in(mebibytes, &work, sent, all_sent, 0.02);
        ratio_in(mebibytes, "Its scratch space", scratch, all_scratch, 0.02);
        ratio("Its CPU time on the runner's host", cpu, all_cpu, 0.02);
    }
}

/// The most that the folder grows by, in bytes, as far as a look every few milliseconds can tell.
fn peak_growth(folder: &Path, work: impl FnOnce()) -> f64 {
    fn size(path: &Path) -> u64 {
        let within = path.read_dir().into_iter().flatten().flatten().map(|entry| size(&entry.path()));
        path.symlink_metadata().map_or(0, |metadata| metadata.blocks() * 512) + within.sum::<u64>()
    }
    let (before, is_done) = (size(folder), AtomicBool::new(false));
    thread::scope(|scope| {
        let looker = scope.spawn(|| {
            let mut peak = before;
            while !is_done.load(Ordering::Relaxed) {
                peak = peak.max(size(folder));
                thread::sleep(Duration::from_millis(3));
            }
            peak
        });
        let worked = std::panic::catch_unwind(std::panic::AssertUnwindSafe(work));
        is_done.store(true, Ordering::Relaxed);
        worked.unwrap();
        (looker.join().unwrap() - before) as f64
    })
}

fn ten_workflows() {
    let mut world = World::on_kubernetes();
    let trace = world.root().join("trace");
    world.host.set("GIT_TRACE", trace.to_str().unwrap());
    (0..10).for_each(|number| world.write(&format!(".knotless/workflows/w{number}.yml"), PASSES));
    let _runner = world.start(&[]);
    world.push("main", []);
    assert_eq!(passed(&world).len(), 10);

    let made = Text::from_file(&trace).lines_with(&["built-in", "read-tree --reset"]);
    row("Checkouts made for ten workflows of one commit", &made.to_string(), "", "", "1", made == 1);
}

fn agent() {
    let world = World::on_kubernetes().with_workflow("ci", PASSES);
    let proxy = world.behind_proxy();
    run(&mut world.watch_command(&["--once", &world.url]), b"").exits(0);

    bounded(
        "All that a trivial run sends, the agent included",
        proxy.bytes_carried() as f64 / f64::from(1 << 20),
        "MiB",
        1.0,
    );
}
