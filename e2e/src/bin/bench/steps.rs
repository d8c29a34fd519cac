//! What the runner adds to a run of trivial steps.

use std::time::Duration;

use e2e::{Image, Kubeconfig, Proxy, Text, World};
use jiff::Timestamp;

use crate::baseline::Pod;
use crate::measure::{median, medians, passed, ratio, timed};

const STEPS: usize = 20;
const MANY: usize = 220;

pub fn on_loopback(rounds: usize) {
    let world = World::on_kubernetes();
    let [baseline, exec, once, watched, each] = medians(rounds, |_| {
        let (baseline, exec) = baseline(&world);
        let (once, few) = once(&world, STEPS);
        let watched = watched(&world);
        [baseline, exec, once, watched, (self::once(&world, MANY).1 - few) / (MANY - STEPS) as f64]
    });
    ratio("20 trivial steps: `--once`, start to exit, cleanup included", once, baseline, 0.25);
    ratio("The same, from a push to a watching runner's published check", watched, baseline, 0.33);
    ratio("Each further step, beside a `kubectl exec`", each, exec, 0.03);
}

pub fn with_latency(rounds: usize) {
    let world = World::on_kubernetes();
    let proxy = Proxy::start(&Kubeconfig::read(&world.kubeconfig()), "", Duration::from_millis(50));
    proxy.kubeconfig.write(&world.kubeconfig());
    let [baseline, once] = medians(rounds, |_| [baseline(&world).0, once(&world, STEPS).0]);
    ratio("20 steps with `--once` through a proxy that adds 50 ms of round trip", once, baseline, 0.25);
}

/// The time to its last step, and that of one exec.
fn baseline(world: &World) -> (f64, f64) {
    rest();
    let (mut pod, mut execs) = (None, Vec::new());
    let took = timed(|| {
        let pod = pod.insert(Pod::start(world, world.image(Image::Busybox)));
        pod.check_out();
        execs.extend((0..STEPS).map(|_| timed(|| pod.step("true"))));
    });
    pod.unwrap().remove();
    (took, median(execs))
}

/// The whole time, and the part from the agent's answer to the result.
fn once(world: &World, steps: usize) -> (f64, f64) {
    prepare(world, steps);
    world.git(&["push", "-q", "origin", "main"]);
    let mut command = world.watch_command(&["--once", &world.url]);
    let mut output = None;
    let took = timed(|| output = command.output().ok());
    let log = Text(String::from_utf8_lossy(&output.unwrap().stderr).into_owned());
    assert_eq!(world.leftovers(), "");
    (took, logged_at(&log, ": success: ") - logged_at(&log, "its agent answers"))
}

fn watched(world: &World) -> f64 {
    let runner = world.start(&["--sweep", "10"]);
    prepare(world, STEPS);
    let took = timed(|| {
        world.git(&["push", "-q", "origin", "main"]);
        passed(world);
    });
    runner.stop();
    took
}

fn prepare(world: &World, steps: usize) {
    world.write(".knotless/workflows/ci.yml", &format!("on: {{push: }}\nsteps:\n{}", "- run: 'true'\n".repeat(steps)));
    world.commit("Again");
    rest();
}

/// The node goes on tearing the last pod down after the API has forgotten it, and nothing tells when it is done.
fn rest() {
    std::thread::sleep(Duration::from_secs(3));
}

fn logged_at(log: &Text, words: &str) -> f64 {
    let line = log.lines().find(|line| line.contains(words)).unwrap_or_else(|| panic!("no {words:?} in:\n{log}"));
    line.split(' ').next().unwrap().parse::<Timestamp>().unwrap().as_microsecond() as f64 / 1e6
}
