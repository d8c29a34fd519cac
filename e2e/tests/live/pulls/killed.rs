//! A runner that is killed while it lands two pulls. A hook in the repository holds it at that push.

use std::path::Path;

use e2e::{World, wait_until};

use super::{Hold, PULLS, Pulls, landed, on_pull, ready, write_program};

const MAIN: &str = "refs/heads/main";

/// What becomes of the push in which the runner is killed.
enum Push {
    Done,
    /// It is still under way when the next runner has finished.
    Late,
}

struct Scene {
    world: World,
    base: String,
    hold: Hold,
}

fn killed_in(push: Push) -> Scene {
    let world = ready(World::on_shell(), &on_pull("true"));
    let (base, hold) = (world.tip("main"), Hold::new(&world));
    ["a", "b"].into_iter().for_each(|branch| drop(world.queue_new(branch)));
    let name = match push {
        Push::Late => "pre-receive",
        Push::Done => "post-receive",
    };
    let script = format!("grep -q ' {MAIN}$' || exit 0\nrm \"$0\"\n{}", hold.script());
    write_program(&Path::new(&world.url).join("hooks").join(name), &script);
    let runner = world.spawn(world.watch_command(PULLS).arg(&world.url));
    hold.wait_for(1);
    runner.kill();
    Scene { world, base, hold }
}

impl Scene {
    fn and_its_state_is_lost(self) -> Self {
        let state = self.world.state_dir("ci-1");
        std::fs::remove_file(state.join("state.json")).unwrap();
        std::fs::rename(state.join("mirrors"), self.world.root().join("lost-mirrors")).unwrap();
        self
    }

    #[track_caller]
    fn each_pull_lands_once(self) {
        let Self { world, base, hold } = self;
        assert_ne!(world.once(PULLS).code, Some(2));
        hold.release();
        let is_receiving = |entry: std::fs::DirEntry| entry.file_name().to_string_lossy().starts_with("tmp_objdir");
        let objects = Path::new(&world.url).join("objects");
        wait_until("the held push to end", || !objects.read_dir().unwrap().flatten().any(is_receiving));
        assert_landed_once(&world, &base, &["a", "b"]);
        assert_eq!(world.result(&world.tip("main"), "ci").passed().event, "batch");
    }
}

#[track_caller]
fn assert_landed_once(world: &World, base: &str, branches: &[&str]) {
    assert_eq!(landed(world, base), branches.iter().map(|branch| format!("Add {branch}")).collect::<Vec<_>>());
    let merged: Vec<_> = (1..=branches.len()).map(|pull| world.wait_for_merge(&pull.to_string())).collect();
    assert_eq!(merged.join("\n"), world.remote_git(&["rev-list", "--reverse", &format!("{base}..main")]));
}

#[test]
fn a_landing_that_arrives_late_lands_nothing_twice() {
    killed_in(Push::Late).and_its_state_is_lost().each_pull_lands_once();
}

#[test]
fn a_landing_that_arrived_is_found_even_without_the_state() {
    killed_in(Push::Done).and_its_state_is_lost().each_pull_lands_once();
}

#[test]
fn a_pull_that_landed_is_merged_even_if_it_is_dequeued_before_the_next_start() {
    let scene = killed_in(Push::Done);
    scene.world.ask(["queue", "remove"], "1").exits(0);
    scene.each_pull_lands_once();
}
