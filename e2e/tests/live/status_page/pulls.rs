//! What became of a pull.

use e2e::World;

use super::site::Site;
use crate::pulls::{PULLS, Pulls, on_pull, ready};

#[test]
fn of_two_pulls_that_conflict_the_landing_and_the_ejection_are_told_and_lead_to_their_pulls() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let pulls = ["one", "two"].map(|branch| world.open_pull(branch, &[("a.txt", branch)]));
    pulls.iter().for_each(|pull| world.queue(pull));

    let site = Site::start(&world, PULLS);

    let landed = format!("#1 Add one landed on main as {}", &world.wait_for_merge(&pulls[0])[..12]);
    site.wait_for_section("/", "outcomes", &["#2 Add two ejected: conflicts with main in a.txt", &landed]);
    let ejected = site.get(&site.get("/").link("#2 Add two"));
    ejected.words().says(&["#2 Add two ejected", "conflicts with main in a.txt", "two into main"]);
    for passed in [ejected.rows()[0].clone(), format!("/commits/{}", world.tip("two"))] {
        site.get(&passed).words().says(&["pull #2", "The pull: ejected: conflicts"]);
    }
    site.get("/pulls").words().says(&["#2 Add two ejected", &landed]);

    world.ask(["pull", "close"], &pulls[1]).exits(0);
    site.wait_for_section("/pulls/2", "earlier", &["ejected: conflicts with main in a.txt"]);
}

#[test]
fn a_batch_names_its_pulls_and_each_pull_has_its_checks_and_its_batch() {
    let world = ready(World::on_shell(), &on_pull("true"));
    let pulls = ["one", "two"].map(|branch| world.open_pull(branch, &[(branch, "text")]));
    world.once(PULLS).exits(0);
    pulls.iter().for_each(|pull| world.queue(pull));

    let site = Site::start(&world, PULLS);

    let first = world.wait_for_merge(&pulls[0]);
    site.wait_for_section("/", "outcomes", &["#1 Add one landed", "#2 Add two landed"]);
    let pull = site.get("/pulls/1");
    pull.section("checks").says(&["ci pull #1 one", "passed"]).lacks("#2");
    pull.section("batches").says(&["ci batch of main #1 #2", "passed"]);
    assert_eq!(site.get(&pull.rows()[1]).link("#2"), "/pulls/2?repository=acme%2Fapp");
    assert_eq!(site.get("/checks?pull=1").rows().len(), 2);
    // It landed in the middle of the batch, so no check is of its own commit.
    site.get(&pull.link(&first[..12])).words().says(&["Add one", "#1 Add one landed", "It has no check"]);
}
