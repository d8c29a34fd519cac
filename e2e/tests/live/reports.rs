//! Telling people: `--notify-command` and its recipes here, and the git hosts in the modules.

mod hosts;
mod stand_in;

use e2e::{Text, World, needs, one_step, wait_for, workspace};
use serde_json::{Value, json};

use self::stand_in::{Reply, StandIn};
use crate::pulls::{PULLS, Pulls, in_batches, ready};

fn events(world: &World) -> Vec<Value> {
    let lines = std::fs::read_to_string(world.root().join("events")).unwrap_or_default();
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn recorder(world: &World) -> String {
    format!("cat >>{}/events", world.root().display())
}

#[test]
fn the_command_gets_each_check_landing_and_ejection() {
    let world = ready(World::on_shell(), &in_batches("test ! -e bad"));
    let (good, bad) = (world.queue_new("good"), world.queue_new("bad"));

    world.once(&[PULLS, &["--notify-command", &recorder(&world), "--public-url", "https://ci.example.org/"]].concat());

    let events = events(&world);
    let find = |key: &str, value: &str| events.iter().find(|event| event[key] == value).unwrap();
    let (landed, ejected, failed) = (find("kind", "landed"), find("kind", "ejected"), find("status", "failure"));
    assert_eq!((&landed["commit"], landed["pull"].to_string()), (&json!(world.tip("main")), good));
    assert_eq!((&ejected["ref"], ejected["pull"].to_string()), (&json!("refs/heads/main"), bad));
    assert_eq!(
        [&failed["kind"], &failed["workflow"], &failed["event"], &failed["repository"]],
        ["check", "ci", "batch", &world.url]
    );
    assert!(failed["url"].as_str().unwrap().starts_with("https://ci.example.org/checks/"), "{failed}");
}

#[test]
fn an_event_that_could_not_be_delivered_survives_a_kill_with_its_id() {
    let world = World::on_shell();
    let mut runner = world.start(&["--notify-command", &format!("{}; echo no-route >&2; exit 7", recorder(&world))]);
    let commit = world.push_workflow("ci", e2e::PASSES);
    world.result(&commit, "ci").passed();
    runner.wait_for_log(&["--notify-command", "tried again later", "no-route"]);
    runner.kill();
    let tries = events(&world).len();

    world.once(&["--notify-command", &recorder(&world)]).exits(0);

    let events = events(&world);
    assert!(events.len() > tries && events.iter().all(|event| *event == events[0]), "{events:?}");
}

#[test]
fn the_recipes_tell_a_chat_when_the_default_branch_breaks_and_recovers() {
    needs!(Program("jq"), Program("curl"));
    let world = World::on_shell();
    let chat = StandIn::start(|_| Reply::new(200, json!("ok")));
    let (address, recipes) = (world.root().join("chat-url"), workspace().join("deploy/notify"));
    std::fs::write(&address, format!("http://{}/hook\r\n", chat.address)).unwrap();
    let command = format!("{0}/on-change main {0}/chat {1}", recipes.display(), address.display());
    let _runner = world.start(&["--notify-command", &command]);

    let script = |script: &str| one_step(script).replace("name: work", r#"name: '<!channel> "$(id)"'"#);
    for (branch, text) in [("main", "true"), ("side", "false"), ("main", "false"), ("main", "exit 2"), ("main", "true")]
    {
        let commit = world.push(branch, [(".knotless/workflows/ci.yml", &*script(text))]);
        world.result(&commit, "ci");
    }

    let said = wait_for("word of the recovery", || {
        let said: Vec<_> =
            chat.calls().iter().map(|call| Text(call.body["text"].as_str().unwrap().to_owned())).collect();
        said.last()?.has(&["success"]).then_some(said)
    });
    assert_eq!(said.len(), 2, "{said:?}");
    said[0].says(&["ci", "failure", "main", "&lt;!channel&gt;", "$(id)"]);
}
