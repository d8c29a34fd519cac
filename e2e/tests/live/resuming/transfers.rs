//! A runner that is killed in the middle of an archive.

use e2e::{GATE, Process, Proxy, World, needs, one_step, run, wait_until};

use super::{passed_once, resumed};
use crate::granting::passed;
use crate::pulls::write_program;

/// Of a file that does not compress. The agent itself is smaller.
const LARGE: u64 = 16 << 20;
const MAKE: &str = "mkdir -p kept; head -c 16777216 /dev/urandom >kept/large; (cd kept; sha256sum large >sum)";
const CHECK: &str = "cd kept; sha256sum -c sum";

/// Gives the next runner.
fn kill_once_stalled(world: &World, proxy: &Proxy, runner: Process) -> Process {
    proxy.wait_for_stall();
    runner.kill();
    proxy.stall_after(u64::MAX);
    resumed(world)
}

#[test]
fn a_checkout_is_sent_again() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let runner = world.start(&[]);
    run(world.user.command("sh").current_dir(&world.clone).args(["-c", MAKE]), b"").exits(0);
    proxy.stall_after(LARGE / 2);
    let commit = world.push_workflow("ci", &one_step(CHECK));

    let _runner = kill_once_stalled(&world, &proxy, runner);

    assert_eq!(passed_once(&world, &commit), ["large: OK"]);
    assert_eq!(proxy.count(&["POST", "/jobs"]), 1);
}

#[test]
fn a_cache_is_fetched_again_and_sent_again() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let runner = world.start(&[]);
    proxy.stall_after(LARGE / 2);
    let cold = world.push_workflow("ci", &format!("cache: [kept]\n{}", one_step(&format!("{MAKE}; echo made"))));

    let runner = kill_once_stalled(&world, &proxy, runner);

    assert_eq!(passed_once(&world, &cold), ["made"]);
    proxy.stall_after(LARGE / 2);
    let warm = world.push_workflow("ci", &format!("cache: [kept]\n{}", one_step(CHECK)));

    let _runner = kill_once_stalled(&world, &proxy, runner);

    assert_eq!(passed_once(&world, &warm), ["large: OK"]);
    assert_eq!(world.log(&warm, "ci").lines_with(&["==> cache: warm"]), 1);
}

#[test]
fn artifacts_are_fetched_again_and_sent_again() {
    let world = World::on_kubernetes();
    let proxy = world.behind_proxy();
    let runner = world.start(&[]);
    let build = format!("artifacts: [kept]\n{}", one_step(&format!("{GATE}; {MAKE}; echo made")));
    let fetch = r#"mkdir kept; for name in kept/large kept/sum; do
  wget -qO $name --header "Authorization: Bearer $KNOTLESS_ARTIFACTS_TOKEN" "$KNOTLESS_ARTIFACTS_URL?workflow=build&name=$name"
done"#;
    world.write(".knotless/workflows/build.yml", &build);
    let commit = world.push_workflow("ci", &format!("after: [build]\n{}", one_step(&format!("{fetch}\n{CHECK}"))));
    world.wait_at_gate();
    proxy.stall_after(LARGE / 2);
    world.open_gate();

    proxy.wait_for_stall();
    runner.kill();
    proxy.stall_after(LARGE * 3 / 2);
    let runner = resumed(&world);
    assert_eq!(passed(&world, &commit, "build").step_lines(), ["made"]);
    let _runner = kill_once_stalled(&world, &proxy, runner);

    assert_eq!(passed_once(&world, &commit), ["large: OK"]);
    assert_eq!(proxy.count(&["POST", "/jobs"]), 2);
}

#[test]
fn a_checkout_is_sent_again_under_docker() {
    needs!(Docker);
    let world = World::on_docker();
    let docker = run(world.host.command("sh").args(["-c", "command -v docker"]), b"").read();
    let (bin, stalled) = (world.root().join("bin"), world.root().join("stalled"));
    // An exec takes 128 reads of at most 64 KiB, which is more than the agent and less than the checkout.
    let choke = format!("{{ dd bs=64k count=128; touch {}; cat >/dev/null; }} | {docker} \"$@\"", stalled.display());
    write_program(&bin.join("docker"), &format!("test $1 = exec || exec {docker} \"$@\"\n{choke}"));
    run(world.user.command("sh").current_dir(&world.clone).args(["-c", MAKE]), b"").exits(0);
    let commit = world.push_workflow("ci", &one_step(CHECK));
    let path = format!("{}:{}", bin.display(), std::env::var("PATH").unwrap());
    let runner = world.spawn(world.watch_command(&[]).env("PATH", path).arg(&world.url));
    wait_until("the checkout to stall", || stalled.exists());

    runner.kill();
    let _runner = resumed(&world);

    assert_eq!(passed_once(&world, &commit), ["large: OK"]);
}
