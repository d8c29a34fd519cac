//! The Docker executor, against a real engine.

use e2e::{Image, PASSES, World, needs, one_step};

use crate::support::{ends, held, passes, pushed, with_image};

#[test]
fn a_run_has_one_container_which_goes_afterwards() {
    needs!(Docker);
    let world = World::on_docker();
    let (mut runner, commit) = held(&world, &[]);
    assert_eq!(world.docker().run(&["ps", "--quiet"]).read().lines().count(), 1);

    world.open_gate();

    ends(&world, &mut runner, &commit, "success", &["passed"]);
    assert_eq!(world.log(&commit, "ci").step_lines(), ["before", "after"]);
}

#[test]
fn a_non_root_image_can_write_the_checkout() {
    needs!(Docker);
    let world = World::on_docker();

    passes(&world, &with_image(world.image(Image::NonRoot), "test $(id -u) != 0; touch new README.md"), &[]);
}

#[test]
fn a_debian_image_finds_a_real_repository_at_work() {
    needs!(Docker);
    let world = World::on_docker();

    let log =
        passes(&world, &with_image(world.image(Image::Debian), "pwd; git rev-parse HEAD; git status --short"), &[]);

    assert_eq!(log.step_lines(), ["/work", &world.tip("main")]);
}

#[test]
fn a_failing_step_is_a_failure() {
    needs!(Docker);
    let world = World::on_docker();

    let (mut runner, commit) = pushed(&world, &one_step("exit 3"), &[]);

    ends(&world, &mut runner, &commit, "failure", &["work", "code 3"]);
}

#[test]
fn an_image_that_cannot_be_pulled_is_an_error() {
    needs!(Docker);
    let world = World::on_docker();

    // The engine's own loopback, where no registry listens.
    let (mut runner, commit) = pushed(&world, &format!("image: 127.0.0.1:15000/absent:1\n{PASSES}"), &[]);

    ends(&world, &mut runner, &commit, "error", &["pull", "absent:1"]);
}

#[test]
fn an_image_without_sh_is_an_error() {
    needs!(Docker);
    let world = World::on_docker();

    let (mut runner, commit) = pushed(&world, &with_image(world.image(Image::NoShell), "true"), &[]);

    ends(&world, &mut runner, &commit, "error", &["`sh`"]);
}
