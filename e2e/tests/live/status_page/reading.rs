//! What must stay put for a reader while a page updates, and what must come into view.

use e2e::{GATE, PASSES, World, needs, one_step};
use serde_json::json;

use super::access::{TOKEN, token_file};
use super::browser::Browser;
use super::finding::write_quick_workflows;
use super::in_browser::OPEN_FOLDS;
use super::site::Site;

/// Pushes the steps, and opens their check at its first gate.
fn following(world: &World, site: &Site, steps: &[&str]) -> Browser {
    let steps: String =
        (1..).zip(steps).map(|(number, run)| format!("- name: s{number}\n  run: |\n    {run}\n")).collect();
    world.push_workflow("ci", &format!("on: {{push: }}\nsteps:\n{steps}"));
    let mut browser = Browser::start(world);
    world.wait_at_gate();
    browser.open(&site.address, &site.newest_check());
    browser
}

fn shows(text: &str) -> String {
    format!("$('#log').textContent.includes('{text}')")
}

/// The last line with this text, as an expression.
fn line(text: &str) -> String {
    format!("[...document.querySelectorAll('pre code > span')].findLast((line) => line.textContent.includes('{text}'))")
}

/// It is what the eye meets at its own place: within the window, and under nothing.
fn is_in_view(element: &str) -> String {
    format!(
        "((seen, box = seen.getBoundingClientRect()) => box.top >= 0 && box.bottom <= innerHeight && \
         seen.contains(document.elementFromPoint(box.left + box.width / 2, box.top + box.height / 2)))({element})"
    )
}

#[test]
fn a_selection_and_the_readers_place_stay_while_a_step_floods_its_log_and_redraws_a_bar() {
    needs!(Browser);
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let flood = format!(
        "seq -f 'early %g' 60000; {GATE}; seq -f 'late %g' 60000; printf 'bar 1'; {GATE}; \
         printf '\\rbar 2'; {GATE}; printf '\\rbar 3'; {GATE}"
    );
    let mut browser = following(&world, &site, &[&flood]);
    browser.wait_until(&shows("early 60000"));
    browser.eval(&format!("var word = {}; word.scrollIntoView({{block: 'center'}})", line("early 59500")));
    browser.eval("getSelection().setBaseAndExtent(word.lastChild, 6, word.lastChild, 11)");
    let place = "[getSelection().toString(), Math.round(word.getBoundingClientRect().top)]";
    let before = browser.eval(place);
    assert_eq!(before[0], "59500");

    for newer in ["bar 1", "bar 2"] {
        world.open_gate();
        browser.wait_until(&shows(newer));
        assert_eq!(browser.eval(place), before, "at {newer}");
    }
    let gap = format!("{}.nextSibling.firstElementChild.hash", line("early 60000"));
    assert_eq!(browser.eval(&format!("{gap} == '#L' + (+word.id.slice(1) + 501)")), true);

    browser.eval(&format!("getSelection().selectAllChildren({})", line("bar 2")));
    world.open_gate();
    world.open_gate();
    browser.wait_until(&shows("==> success"));
    assert_eq!(browser.eval("getSelection().toString()"), "bar 2");
    browser.eval("getSelection().empty(); $('#step-1').scrollTop = 0");
    browser.wait_until(&format!("{} && !{}", shows("bar 3"), shows("early 59500")));
    assert_eq!(browser.complaints, [""; 0]);
}

#[test]
fn a_fold_that_the_reader_has_scrolled_stays_open_when_the_next_step_starts() {
    needs!(Browser);
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let mut browser = following(&world, &site, &[&format!("seq 500; {GATE}"), GATE]);
    browser.wait_until(&shows("500"));

    browser.eval("$('#step-1').scrollTop = -1000");
    world.open_gate();

    browser.wait_until("$('#step-2').parentNode.open");
    assert_eq!(browser.eval(OPEN_FOLDS), json!(["s1", "s2"]));
    world.open_gate();
}

#[test]
fn the_failing_line_is_in_view_when_it_comes_and_on_opening_at_any_size() {
    needs!(Browser);
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let steps = [&[GATE][..], &["true"; 8], &["seq 500; echo it broke; false", "true"]].concat();
    let mut browser = following(&world, &site, &steps);

    world.open_gate();
    browser.wait_until(&is_in_view(&line("it broke")));

    for (width, height) in [(1280, 800), (360, 640)] {
        browser.resize(width, height);
        browser.open(&site.address, "/");
        browser.open(&site.address, &site.newest_check());
        assert_eq!(browser.eval(&is_in_view(&line("it broke"))), true, "at {width}x{height}");
    }
}

#[test]
fn a_link_to_a_line_opens_there_in_the_middle_of_a_long_step_that_passed() {
    needs!(Browser);
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let workflow = "on: {push: }\nsteps: [{name: long, run: seq -f 'row %g.' 200000}, {run: 'false'}]";
    world.result(&world.push_workflow("ci", workflow), "ci");
    let check = site.newest_check();
    let number = site.get(&format!("{check}/log")).body.lines().position(|line| line == "row 123456.").unwrap() + 1;
    let mut browser = Browser::start(&world);

    browser.open(&site.address, &format!("{check}?line={number}"));
    browser.wait_until(&is_in_view(&line("row 123456.")));
    assert_eq!(browser.eval(OPEN_FOLDS), json!(["long"]));

    browser.eval(&format!("{}.firstChild.click()", line("row 123900.")));
    browser.wait_until(&format!("$('.linked').textContent == 'row 123900.\\n' && {}", is_in_view("$('.linked')")));
    assert_eq!(browser.eval("location.search + location.hash"), format!("?line={0}#L{0}", number + 444));

    browser.open(&site.address, &format!("{check}#L{number}"));
    browser.wait_until("$('.linked')?.textContent == 'row 123456.\\n'");
}

#[test]
fn the_focus_follows_its_check_from_list_to_list_and_past_forty_newer_ones() {
    needs!(Browser);
    let world = World::on_shell().with_workflow("ci", &one_step(GATE));
    let site = Site::start(&world, &[]);
    let mut browser = Browser::start(&world);
    world.wait_at_gate();
    browser.open(&site.address, "/");
    browser.wait_until("$('#running a').focus(); document.activeElement.innerText == 'ci'");
    let focus = "[document.activeElement.pathname, document.activeElement.closest('section')?.id]";
    let expected = json!([site.newest_check(), "recent"]);

    world.open_gate();
    browser.wait_until("$('#recent').innerText.includes('passed')");
    assert_eq!(browser.eval(focus), expected);

    world.git(&["rm", "-q", ".knotless/workflows/ci.yml"]);
    write_quick_workflows(&world, 41);
    world.push("later", []);
    browser.wait_until("$('#recent .more').innerText == '2 more'");
    assert_eq!(browser.eval(focus), expected);
}

#[test]
fn the_form_puts_a_filter_in_the_address_and_updates_keep_to_it() {
    needs!(Browser);
    let world = World::on_shell().with_workflow("ci", PASSES);
    let site = Site::start(&world, &[]);
    let mut browser = Browser::start(&world);
    browser.open(&site.address, "/checks");

    browser.eval("$('[name=ref]').value = 'a&b'; $('#filters button').click()");
    browser.wait_until("location.search.includes('ref=a%26b') && document.readyState == 'complete'");
    browser.eval("$('[name=workflow]').value = 'half typed'");
    world.push("a&b", []);

    browser.wait_until("$('#found').innerText.includes('1 to 1 of 1')");
    let seen = browser.eval("[$('#found .subject').innerText, $('[name=ref]').value, $('[name=workflow]').value]");
    assert_eq!(seen, json!(["a&b", "a&b", "half typed"]));
    assert_eq!(browser.complaints, [""; 0]);
}

#[test]
fn a_reader_far_down_a_log_is_told_that_the_runner_is_gone_and_then_that_it_wants_a_token() {
    needs!(Browser);
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let mut browser = following(&world, &site, &[&format!("seq 500; {GATE}")]);
    browser.resize(360, 400);
    browser.wait_until(&format!("scrollTo(0, 9999); scrollY > 100 && {}", shows("500")));
    let warns = |title: &str, words: &str| {
        let visible = is_in_view("$('#stale')");
        format!("document.title.startsWith('{title}: ci') && $('#stale').innerText.includes('{words}') && {visible}")
    };

    site.runner.kill();
    browser.wait_until(&warns("no answer", "No answer from the runner"));

    let _guarded = world.start(&["--listen", &site.address, "--listen-token-file", &token_file(&world, TOKEN)]);
    browser.wait_until(&warns("token needed", "asks for its token"));

    browser.open(&format!("reader:{TOKEN}@{}", site.address), "/checks?ref=later");
    write_quick_workflows(&world, 1);
    world.git(&["rm", "-q", ".knotless/workflows/ci.yml"]);
    world.push("later", []);
    browser.wait_until("$('#found').innerText.includes('w0') && $('#stale').hidden");
    world.open_gate();
}

#[test]
fn a_pulls_pages_outlast_a_restart_and_follow_its_state() {
    use crate::pulls::{PULLS, Pulls, on_pull, ready};
    needs!(Browser);
    let world = ready(World::on_shell(), &on_pull("true"));
    let pull = world.open_pull("change", &[("a", "")]);
    world.once(PULLS).exits(0);
    let (site, mut browser) = (Site::start(&world, PULLS), Browser::start(&world));
    site.wait_for_section("/pulls/1", "checks", &["passed"]);
    let check = site.newest_check();
    browser.open(&site.address, "/pulls/1");

    site.runner.kill();
    let away = format!("{}.away", world.url);
    std::fs::rename(&world.url, &away).unwrap();
    let _runner = world.spawn(world.watch_command(PULLS).args(["--listen", &site.address, &world.url]));
    browser.wait_until("$('#stale').innerText.includes('has yet to read') && $('h1').innerText.includes('Add change')");
    std::fs::rename(&away, &world.url).unwrap();
    browser.wait_until("$('#stale').hidden");

    browser.open(&site.address, &check);
    world.ask(["pull", "close"], &pull).exits(0);
    browser.wait_until("$('main').innerText.includes('closed without landing')");
}
