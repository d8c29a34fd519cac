//! Staying small: many runs, many repositories, and a long history.

use std::fmt::Write as _;
use std::net::TcpListener;
use std::time::Duration;

use e2e::{World, one_step, run, wait_until};

use crate::measure::{bounded, cpu_time, medians, passed, peak_memory, ratio, row, timed};

const IDLE_FOR: Duration = Duration::from_secs(30);

pub fn crowd() {
    let ([few, _], [many, memory]) = (at_once(5), at_once(50));
    bounded("50 runs at once, all passing: the runner's peak memory", memory, "MiB", 100.0);
    let result = format!("{:.3}", many / few);
    row(
        "API requests for each of them, beside 5 at once",
        &format!("{many:.1}"),
        &format!("{few:.1}"),
        &result,
        "≤ 1",
        many <= few,
    );
}

/// Requests for each run, and the runner's peak memory.
fn at_once(runs: usize) -> [f64; 2] {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let mut runner = world.start(&["--jobs", "50"]);
    // Long enough for the last pod to start while the first still runs.
    let script = format!("sleep {runs}");
    (0..runs).for_each(|number| world.write(&format!(".knotless/workflows/w{number}.yml"), &one_step(&script)));
    world.push("main", []);
    runner.wait_for_lines(runs, &["agent answers"]);
    assert_eq!(passed(&world).len(), runs);
    world.assert_nothing_left();
    [proxy.requests().len() as f64 / runs as f64, peak_memory(&runner)]
}

pub fn idle() {
    let world = World::on_kubernetes();
    let paths: Vec<_> = (0..50).map(|number| world.another_repo(&format!("r{number}")).url).collect();
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    // Not through `git`, which would leave it behind when stopped.
    let mut daemon = world.user.command(format!("{}/git-daemon", world.git(&["--exec-path"])));
    let _daemon = world.spawn(daemon.args([
        "--listen=127.0.0.1",
        &format!("--port={port}"),
        "--export-all",
        "--enable=receive-pack",
        "--max-connections=0",
    ]));
    wait_until("the git daemon", || std::net::TcpStream::connect(("127.0.0.1", port)).is_ok());
    let urls: Vec<_> = paths.iter().map(|path| format!("git://127.0.0.1:{port}{path}")).collect();
    for (name, kind, repositories) in [("local", "on this machine", paths), ("remote", "over `git://`", urls)] {
        let mut runner = world.spawn(world.watch_command(&["--sweep", "10", "--name", name]).args(repositories));
        runner.wait_for_lines(50, &["watching"]);
        // Past the first publishing, and the sweep that sees it.
        std::thread::sleep(Duration::from_secs(15));
        let before = cpu_time(&runner);
        std::thread::sleep(IDLE_FOR);
        let share = (cpu_time(&runner) - before) / IDLE_FOR.as_secs_f64();
        bounded(&format!("Idle, watching 50 repositories {kind}: peak memory"), peak_memory(&runner), "MiB", 30.0);
        match name {
            "local" => bounded("Its CPU, git's included", 100.0 * share, "% of a core", 1.0),
            _ => println!("| Its CPU, git's included | {:.1} % of a core |  |  |  |  |", 100.0 * share),
        }
        runner.stop();
    }
}

pub fn history(rounds: usize) {
    let (small, large) = (with_branches(100), with_branches(1000));
    let measure = |world: &World| {
        let once = || timed(|| drop(world.watch_command(&["--once", &world.url]).output()));
        let sweep = once();
        world.push("main", []);
        let publish = once();
        [sweep, publish, timed(|| assert_eq!(world.checks(&[]).len(), 10))]
    };
    let figures = medians::<6>(rounds, |_| [measure(&large), measure(&small)].concat().try_into().unwrap());
    let works = ["A sweep (`--once` with nothing due)", "A sweep that publishes 10 checks", "`checks`"];
    for (index, work) in works.into_iter().enumerate() {
        ratio(
            &format!("{work} after 10,000 checks on 1,000 branches, beside a tenth of that"),
            figures[index],
            figures[index + 3],
            2.0,
        );
    }
}

/// Ten checks on each. A shared step ends a check without a run, which gives real records quickly.
fn with_branches(branches: usize) -> World {
    let world = World::on_shell();
    (0..10).for_each(|number| {
        world.write(&format!(".knotless/workflows/w{number}.yml"), "on: {push: }\nsteps: [{uses: a/b/c@1}]\n")
    });
    let tip = world.push("main", []);
    world.once(&[]).exits(1);
    for first in (0..branches).step_by(50) {
        let mut commits = String::new();
        for branch in first..first + 50 {
            writeln!(
                commits,
                "commit refs/heads/b{branch}\ncommitter a <a@example.invalid> {} +0000\ndata 1\n.\nfrom {tip}",
                1_700_000_000 + branch
            )
            .unwrap();
        }
        run(world.user.command("git").current_dir(&world.url).args(["fast-import", "--quiet"]), commits.as_bytes())
            .exits(0);
        world.once(&[]).exits(1);
    }
    // As a git host does from time to time.
    world.remote_git(&["gc", "--quiet"]);
    world
}
