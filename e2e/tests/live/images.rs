//! Images of each kind that people use. Busybox, with no git and no bash, is every other test's.

use e2e::{Image, World, needs, one_step};

use crate::support::{passes, pushed, with_image};

#[test]
fn an_image_with_its_own_user_keeps_it_and_can_write_the_checkout_and_home() {
    let world = World::on_kubernetes();
    let script = "test $(id -u) != 0; touch new README.md .git/new \"$HOME/file\" \"$KNOTLESS_RUN_OUTPUTS/file\"";

    passes(&world, &with_image(world.image(Image::NonRoot), script), &[]);
}

#[test]
fn a_debian_image_builds_with_its_own_tools() {
    let world = World::on_kubernetes();
    world.write("Makefile", "all:\n\t@bash -c 'echo built by $$(id -un)'\n");

    let log = passes(&world, &with_image(world.image(Image::Debian), "make; touch /usr/local/file"), &[]);

    assert_eq!(log.step_lines(), ["built by root"]);
}

#[test]
fn git_trusts_the_checkout_for_a_user_with_no_passwd_entry() {
    let world = World::on_kubernetes();
    let script = "git config --global user.name Nobody; git status --short; git rev-parse HEAD";

    let log = passes(&world, &with_image(world.image(Image::Debian), script), &["--run-as", "4321"]);

    assert_eq!(log.step_lines(), [world.tip("main")]);
}

#[test]
fn a_step_that_names_bash_fails_on_what_sh_would_pass() {
    let world = World::on_kubernetes();
    let script = "#!/bin/bash\nif [[ -f README.md ]]; then exit 3; fi";

    let (_runner, commit) = pushed(&world, &with_image(world.image(Image::Debian), script), &[]);

    world.result(&commit, "ci").is("failure", &["code 3"]);
}

#[test]
fn a_step_that_is_superseded_runs_its_trap_before_stop() {
    let world = World::on_kubernetes();
    let script = format!("trap 'echo gave back' EXIT; trap exit TERM\n({}) & wait", e2e::GATE);
    let (_runner, commit) = pushed(&world, &format!("stop: echo stopped\n{}", one_step(&script)), &[]);
    world.wait_at_gate();

    world.push_workflow("ci", e2e::PASSES);

    world.result(&commit, "ci").is("cancelled", &[]);
    assert_eq!(world.log(&commit, "ci").step_lines(), ["gave back", "stopped"]);
}

fn shared_memory_is_as_large_as_the_runs(world: &World) {
    let script = "head -c 80000000 /dev/zero >/dev/shm/large; df -m /dev/shm | awk 'END { print $2 }'";

    assert_eq!(passes(world, &one_step(script), &["--memory", "200Mi"]).step_lines(), ["200"]);

    passes(world, &one_step(&format!("{script} | grep -vx 64")), &["--run-as", "4321"]);
}

#[test]
fn shared_memory_is_as_large_as_the_pods() {
    shared_memory_is_as_large_as_the_runs(&World::on_kubernetes());
}

#[test]
fn shared_memory_is_as_large_as_the_containers() {
    needs!(Docker);
    shared_memory_is_as_large_as_the_runs(&World::on_docker());
}

#[test]
fn under_docker_the_user_of_run_as_owns_the_checkout() {
    needs!(Docker);

    let log = passes(&World::on_docker(), &one_step("stat -c '%u %a' ."), &["--run-as", "4321"]);

    assert_eq!(log.step_lines(), ["4321 755"]);
}
