//! What only a browser can show. Each test is one visit, since starting Chromium is the dear part.

use e2e::{GATE, World, needs};
use serde_json::json;

use super::MARKUP;
use super::browser::Browser;
use super::site::Site;

pub const OPEN_FOLDS: &str = "[...document.querySelectorAll('details[open] .name')].map((name) => name.innerText)";

#[test]
fn a_reader_follows_a_run_live_to_its_failing_step() {
    needs!(Browser);
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let mut browser = Browser::start(&world);
    browser.open(&site.address, "/");
    let steps = format!(
        "- {{name: fetch, run: echo fetched}}\n\
         - name: build\n  run: printf '\\033[31mred\\033[0m\\n'; {GATE}\n\
         - {{name: test, run: seq 500; echo broken; exit 3}}\n\
         - {{name: ship, run: echo shipped}}\n"
    );
    world.push_workflow("ci", &format!("on: {{push: }}\nsteps:\n{steps}"));

    browser.wait_until("$('#running').innerText.includes('running step \"build\"')");
    browser.eval("$('#running a').click()");
    browser.wait_until("document.readyState == 'complete' && $('#step-2 .f1').innerText == 'red'");
    assert_eq!(browser.eval(OPEN_FOLDS), json!(["build"]));
    assert_ne!(browser.eval("getComputedStyle($('.f1')).color"), browser.eval("getComputedStyle($('pre')).color"));
    browser.eval("$('#step-1').previousSibling.click(); getSelection().selectAllChildren($('#step-1 .quiet'))");
    world.open_gate();

    browser.wait_until("document.title.startsWith('failure') && !$('main[data-live]')");
    assert_eq!(browser.eval(OPEN_FOLDS), json!(["fetch", "test"]));
    assert_eq!(browser.eval("getSelection().toString()"), "==> step 1: fetch");
    let bottom = |selector: &str| format!("$('{selector}').getBoundingClientRect().bottom");
    let at_end = format!("Math.abs({} - {}) < 2", bottom("#step-3"), bottom("#step-3 pre"));
    assert_eq!(browser.eval(&format!("$('#step-3').scrollHeight > innerHeight && {at_end}")), true);

    browser.open(&site.address, "/");
    site.runner.stop();
    browser.wait_until("!$('#stale').hidden");
    assert_eq!(browser.complaints, [""; 0]);
}

#[test]
fn markup_stays_text_and_the_pages_fit_a_phone_in_the_dark_without_scripts() {
    needs!(Browser);
    let world = World::on_shell();
    let site = Site::start(&world, &[]);
    let long = "w".repeat(150);
    let workflow =
        format!("on: {{push: }}\nsteps:\n- name: {MARKUP}{long}\n  run: echo '</pre>{MARKUP}{long}'; false\n");
    let commit = world.push(&format!("<i>{long}"), [(".knotless/workflows/ci.yml", &*workflow)]);
    world.result(&commit, "ci").is("failure", &[MARKUP]);
    let mut browser = Browser::start(&world);
    browser.resize(360, 740);
    browser.call("Emulation.setScriptExecutionDisabled", json!({"value": true}));

    for path in ["/".to_owned(), "/checks".to_owned(), format!("/commits/{commit}"), site.newest_check()] {
        site.get(&path).head.says(&["content-security-policy: default-src 'none'"]).lacks("unsafe");
        browser.open(&site.address, &path);
        let text = browser.eval("$('main').innerText");
        assert!(text.as_str().is_some_and(|text| text.contains(MARKUP) && text.contains("<i>www")), "{text}");
        assert_eq!(browser.eval("document.querySelectorAll('main img, main i').length"), 0);
        assert_eq!(browser.eval("document.documentElement.scrollWidth <= innerWidth"), true, "{path} is too wide");
    }
    assert_eq!(browser.eval(&format!("$('details[open] pre').innerText.includes('</pre>{MARKUP}')")), true);

    let brightness = ["light", "dark"].map(|scheme| {
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        browser.call("Emulation.setEmulatedMedia", features);
        browser.eval(r"+getComputedStyle(document.body).backgroundColor.match(/\d+/)").as_u64().unwrap()
    });
    assert!(brightness[0] > 200 && brightness[1] < 50, "{brightness:?}");
    assert_eq!(browser.complaints, [""; 0]);
}
