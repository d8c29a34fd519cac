//! Images of each kind that people use. Busybox, with no git and no bash, is every other test's.

use e2e::{Image, World};

use crate::support::{passes, with_image};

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
