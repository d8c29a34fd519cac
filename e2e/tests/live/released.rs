//! The part of `runner/tests/cli/released/` that only a sandbox can open.

use std::fs;

use e2e::{World, needs, run, workspace};

use crate::granting::passed;

/// The state and the cache go by this address.
const URL: &str = "released://acme/app";

#[test]
fn a_cache_that_the_first_release_saved_is_restored() {
    needs!(Docker);
    let world = World::on_docker();
    let stored = workspace().join("runner/tests/cli/released");
    let repository = fs::read(stored.join("repository.export")).unwrap();
    run(world.user.command("git").current_dir(&world.url).args(["fast-import", "--force"]), &repository).exits(0);
    fs::create_dir(world.root().join("state")).unwrap();
    run(world.host.command("cp").arg("-R").arg(stored.join("state")).arg(world.state_dir("ci-1")), b"").exits(0);
    let rewrite = format!("url.{}.insteadOf", world.url);
    run(world.host.command("git").args(["config", "--global", &rewrite, URL]), b"").exits(0);
    let (saved_at, commit) = (world.tip("main"), world.push("main", []));

    assert_eq!(world.spawn(world.watch_command(&["--once"]).arg(URL)).wait(), Some(0));

    let log = passed(&world, &commit, "build");
    log.says(&["cache: warm"]);
    assert_eq!(log.step_lines(), [format!("built {saved_at}"), format!("built {commit}")]);
}
