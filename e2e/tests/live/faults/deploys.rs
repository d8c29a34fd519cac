//! Nothing deploys twice by itself.

use std::fs;

use e2e::World;

use super::Counter;

/// A workflow for pushes to `refs`, whose `finish` step is counted.
fn deploy_on(refs: &str, deploys: &Counter) -> String {
    format!("on: {{push: {{refs: [{refs}]}}}}\nsteps:\n- finish: true\n  run: {}\n", deploys.script())
}

fn push_tag(world: &World, name: &str) {
    world.git(&["push", "-q", "origin", &format!("main:refs/tags/{name}")]);
}

#[test]
fn a_remote_that_is_briefly_empty_and_then_restored_deploys_no_old_tag() {
    let world = World::on_shell();
    let deploys = Counter::new(&world, "deploys");
    world.push_workflow("deploy", &deploy_on("refs/tags/*", &deploys));
    push_tag(&world, "before-the-runner");
    world.once(&[]).exits(0);
    push_tag(&world, "deployed");
    world.once(&[]).exits(0);
    assert_eq!(deploys.count(), 1);

    let backup = world.root().join("backup.git");
    fs::rename(&world.url, &backup).unwrap();
    world.git(&["init", "-q", "--bare", &world.url]);
    world.once(&[]);
    world.git(&["-C", backup.to_str().unwrap(), "push", "-q", "--mirror", &world.url]);
    world.once(&[]).exits(0);

    assert_eq!(deploys.count(), 1, "an old tag was deployed");

    push_tag(&world, "new");
    world.once(&[]).exits(0);
    assert_eq!(deploys.count(), 2);
}
