use crate::{Desk, PASSES, says};

#[test]
fn every_problem_of_every_file_is_reported_at_once() {
    let desk = Desk::new();
    desk.write(".knotless/workflows/a.yml", "on: {push: }\nimag: x\nsteps:\n- run: x\n  timeout: soon\n");
    desk.write(".knotless/workflows/b.yaml", &format!("{PASSES}after: missing\n"));

    let output = desk.run("lint", 1);

    for place in ["a.yml:2: error", "a.yml:5: error", "b.yaml:3: error", "2 workflows: 3 errors"] {
        says(&output, place);
    }
}

#[test]
fn a_warning_alone_passes() {
    let desk = Desk::new();
    desk.write("ci.yml", "on: {push: }\nsteps: [{uses: ada/steps/build@1}]\n");
    says(&desk.run("lint ci.yml", 0), "ci.yml:2: warning");
}

#[test]
fn a_file_is_judged_without_its_siblings() {
    let desk = Desk::new();
    desk.write("ship.yml", &format!("{PASSES}after: build\n"));
    says(&desk.run("lint ship.yml", 0), "0 errors");
}

#[test]
fn a_working_trees_trust_file_is_judged_too() {
    let desk = Desk::with_repository(PASSES);
    desk.write("app/.knotless/trust.yml", "id: 6f1c0e7a9b2d4c58\nmaintainers: {ada: nonsense}\n");
    says(&desk.run("lint app", 1), "trust.yml:2");
}

#[test]
fn a_missing_file_is_named() {
    says(&Desk::new().run("lint absent.yml", 2), "cannot read absent.yml");
}

#[test]
fn an_endless_file_is_refused_at_the_limit() {
    says(&Desk::new().run("lint /dev/zero", 1), "256 KiB");
}
