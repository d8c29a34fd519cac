//! What machines ask for: health, metrics and pokes.

use e2e::{Kubeconfig, PASSES, Text, World, lab, one_step, patience, wait_until, wait_within};

use super::site::{ANY_PORT, Site};

#[track_caller]
fn wait_for_metrics(site: &Site, samples: &[&str]) -> Text {
    wait_within(patience(), &format!("the samples {samples:?}"), || {
        let metrics = site.get("/metrics").body;
        let has = |sample: &&str| metrics.lines().any(|line| line.strip_prefix("knotless_run_") == Some(sample));
        if samples.iter().all(has) { Ok(metrics) } else { Err(metrics.0) }
    })
}

#[track_caller]
fn value(metrics: &str, name: &str) -> f64 {
    let line = metrics.lines().find_map(|line| line.strip_prefix(&format!("knotless_run_{name} ")));
    line.unwrap_or_else(|| panic!("no {name} in:\n{metrics}")).parse().unwrap()
}

#[test]
fn runs_are_counted_by_outcome_and_cause() {
    let world = World::on_shell();
    let site = Site::start(&world, &[]);

    world.push("main", [(".knotless/workflows/a.yml", PASSES), (".knotless/workflows/b.yml", &one_step("false"))]);

    let samples = [
        r#"runs_total{outcome="success",cause="passed"} 1"#,
        r#"runs_total{outcome="failure",cause="step"} 1"#,
        r#"waiting_seconds_bucket{le="+Inf"} 2"#,
        "start_up_seconds_count 2",
        r#"checks{status="running"} 0"#,
    ];
    wait_for_metrics(&site, &samples).lacks("token_expiry");
}

#[test]
fn a_clusters_runs_show_their_start_their_caches_and_the_tokens_life() {
    let world = World::on_kubernetes();
    let site = Site::start(&world, &[]);
    let workflow = format!("cache: [kept]\n{}", one_step("date >>kept/dates"));
    world.result(&world.push_workflow("ci", &workflow), "ci").passed();
    world.result(&world.push("main", []), "ci").passed();

    let metrics = wait_for_metrics(&site, &["cache_misses_total 1", "cache_hits_total 1", "leftovers 0"]);

    for name in ["cache_restored_bytes_total", "cache_saved_bytes_total", "cache_size_bytes", "start_up_seconds_sum"] {
        assert!(value(&metrics, name) > 0.0, "{name}");
    }
    assert!((300.0..=86_400.0).contains(&value(&metrics, "token_expiry_seconds")));
    site.get("/").words().says(&["Cluster token", " left "]);
    let phases = ["waiting", "scheduling", "cache", "checkout", "work", "saving", "total"];
    site.wait_for_section(&site.newest_check(), "timeline", &phases);
}

#[test]
fn an_expired_token_makes_the_runner_unhealthy_until_it_is_refreshed() {
    let Some(lab) = lab() else { return };
    let world = World::on_kubernetes();
    let site = Site::start(&world, &[]);

    lab.with_token_life(&Kubeconfig::read(&world.kubeconfig()), -7200, -3600).write(&world.kubeconfig());

    wait_for_metrics(&site, &["token_expiry_seconds 0"]);
    assert_eq!(site.get("/healthz").status, 503);
    site.get("/").words().says(&["Cluster token expired", "run knotless-refresh"]);
    world.refresh(&[]).exits(0);
    wait_until("health", || site.get("/healthz").status == 200);
}

#[test]
fn a_repository_out_of_reach_makes_the_runner_unhealthy_until_it_is_back() {
    let world = World::on_shell();
    let (site, away) = (Site::start(&world, &[]), world.root().join("away"));
    assert_eq!(&*site.get("/healthz").body, "ok\n");

    std::fs::rename(&world.url, &away).unwrap();

    site.wait_for_section("/", "troubles", &["cannot be reached"]);
    site.get("/healthz").head.says(&["HTTP/1.1 503"]);
    wait_for_metrics(&site, &[&format!("repository_up{{repository=\"{}\"}} 0", world.url)]);
    std::fs::rename(&away, &world.url).unwrap();
    wait_until("health", || site.get("/healthz").status == 200);
}

/// A runner that takes its repository for a distant one, and has no sweep due, so that only a poke tells it of a push.
fn unaware(world: &World) -> Site {
    const URL: &str = "distant://acme/app";
    let rewrite = format!("url.{}.insteadOf", world.url);
    e2e::run(world.host.command("git").args(["config", "--global", &rewrite, URL]), b"").exits(0);
    let mut runner = world.spawn(world.watch_command(&["--sweep", "3600"]).args(ANY_PORT).arg(URL));
    runner.wait_for_log(&["watching"]);
    Site::of(runner)
}

#[test]
fn a_webhook_with_a_large_payload_starts_a_sweep() {
    let world = World::on_shell();
    let site = unaware(&world);
    let commit = world.push_workflow("ci", PASSES);

    assert_eq!(site.get("/poke").status, 405);
    assert_eq!(site.send("POST", "/poke", &[], &vec![b' '; 8 << 20]).status, 202);

    world.result(&commit, "ci").passed();
}

#[test]
fn a_poke_over_the_limit_is_told_so_and_its_push_is_still_checked() {
    let world = World::on_shell();
    let site = unaware(&world);
    world.write(".knotless/workflows/ci.yml", PASSES);
    let poke = || site.send("POST", "/poke", &[], b"");

    let (commit, refusal) = e2e::wait_for("a push whose own poke is refused", || {
        let commit = world.commit("Change");
        poke();
        world.git(&["push", "-q", "origin", "main"]);
        Some((commit, poke())).filter(|(_, answer)| answer.status == 429)
    });

    refusal.head.says(&["retry-after: 1"]);
    world.result(&commit, "ci").passed();
}
