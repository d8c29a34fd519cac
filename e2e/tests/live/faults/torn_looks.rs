//! The remote changes between the runner's listing of its refs and its fetch.

use e2e::{World, run};

use crate::granting::{SHOWS_TOKEN, digest, passed, rerun, seal};
use crate::pulls::{Hold, write_program};

/// For runners that start from now on. Only while there is a [`Hold`] are their fetches held.
fn with_holdable_fetches(mut world: World) -> World {
    let git = run(world.host.command("sh").args(["-c", "command -v git"]), b"").read();
    let (bin, hold) = (world.root().join("bin"), Hold::new(&world));
    hold.release();
    write_program(
        &bin.join("git"),
        &format!("case \" $* \" in *' fetch '*) {} ;; esac\nexec {git} \"$@\"", hold.script()),
    );
    world.host.set("PATH", format!("{}:{}", bin.display(), std::env::var("PATH").unwrap()));
    world
}

/// `listed` gives the runner something to fetch, and `meanwhile` comes before it does.
fn tear_a_look<T>(world: &World, listed: impl FnOnce(), meanwhile: impl FnOnce() -> T) -> T {
    let hold = Hold::new(world);
    listed();
    hold.wait_for(1);
    let result = meanwhile();
    hold.release();
    result
}

#[test]
fn a_push_gets_the_secret_that_was_sealed_before_it() {
    let world = with_holdable_fetches(World::on_shell().with_trust(&["ci-1"]));
    world.once(&[]).exits(0);
    let _runner = world.start(&[]);

    let commit = tear_a_look(
        &world,
        || drop(world.push("main", [])),
        || {
            seal(&world, "TOKEN", "hunter2", &[]).exits(0);
            world.push_workflow("ci", SHOWS_TOKEN)
        },
    );

    assert_eq!(passed(&world, &commit, "ci").step_lines(), [digest(&world, "hunter2")]);
}

#[test]
fn a_push_does_not_get_the_secret_that_was_removed_before_it() {
    let world = with_holdable_fetches(World::on_shell().with_trust(&["ci-1"]));
    world.once(&[]).exits(0);
    seal(&world, "TOKEN", "hunter2", &[]).exits(0);
    let _runner = world.start(&[]);

    let commit = tear_a_look(
        &world,
        || drop(world.push("main", [])),
        || {
            world.knotless(&["secret", "remove", &world.url, "TOKEN"]).exits(0);
            world.push_workflow("ci", SHOWS_TOKEN)
        },
    );

    assert_eq!(passed(&world, &commit, "ci").step_lines(), ["unset"]);
}

#[test]
fn a_request_is_judged_by_the_trust_file_that_was_pushed_before_it() {
    let when_asked = "on: {asked: {refs: [refs/tags/*]}}\nsteps: [run: 'true']";
    let world = with_holdable_fetches(World::on_shell().with_trust(&["ci-1"]).with_workflow("ci", when_asked));
    world.once(&[]).exits(0);
    let _runner = world.start(&[]);

    let tagged = world.tip("main");
    tear_a_look(
        &world,
        || drop(seal(&world, "TOKEN", "hunter2", &[]).exits(0)),
        || {
            let key = world.user.ssh_key("newcomer");
            world.knotless_in_clone(&["trust", "add", "maintainer", "new", &format!("{key}.pub")]).exits(0);
            world.git(&["push", "-q", "origin", &format!("{tagged}:refs/tags/v1")]);
            world.push("main", []);
            world.git(&["config", "--global", "user.signingkey", &key]);
            rerun(&world, "v1", "ci").exits(0);
        },
    );

    world.wait_for_check(&["--ref", "v1"], "has passed", |check| check.status == "success");
}
