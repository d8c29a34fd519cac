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
fn each_of_a_flood_of_pokes_is_accepted_and_the_push_amid_them_is_checked() {
    let world = World::on_shell();
    let site = unaware(&world);
    world.write(".knotless/workflows/ci.yml", PASSES);
    let (commit, poke) = (world.commit("Change"), || site.send("POST", "/poke", &[], b"").status);

    assert_eq!([poke(), poke(), poke()], [202; 3]);
    world.git(&["push", "-q", "origin", "main"]);
    assert_eq!(poke(), 202);

    world.result(&commit, "ci").passed();
}

#[test]
fn the_token_for_pokes_reads_nothing() {
    let world = World::on_shell();
    let [reads, pokes] = ["reads", "pokes"].map(|name| world.root().join(name).display().to_string());
    std::fs::write(&reads, "r".repeat(32)).unwrap();
    std::fs::write(&pokes, "p".repeat(32)).unwrap();
    let site = Site::start(&world, &["--listen-token-file", &reads, "--poke-token-file", &pokes]);
    let with = |letter: &str, method, path| {
        site.send(method, path, &[&format!("Authorization: Bearer {}", letter.repeat(32))], b"").status
    };

    assert_eq!(["p", "r", "x"].map(|letter| with(letter, "POST", "/poke")), [202, 202, 401]);
    assert_eq!(["/", "/metrics", "/artifacts.tar.zst"].map(|path| with("p", "GET", path)), [401; 3]);
    assert_eq!(site.send("POST", "/poke", &[&format!("X-Gitlab-Token: {}", "p".repeat(32))], b"").status, 202);
}

#[test]
fn artifacts_come_through_the_page_with_its_token() {
    let world = World::on_shell();
    let token = world.root().join("token").display().to_string();
    std::fs::write(&token, "r".repeat(32) + "\r\n").unwrap();
    let site = Site::start(&world, &["--listen-token-file", &token]);
    let commit = world.push_workflow("ci", &(e2e::one_step("echo built >app") + "artifacts: [app]\n"));
    world.result(&commit, "ci").passed();
    let page = format!("http://{}/", site.address);
    let fetch = |flags: &[&str]| world.knotless_in_clone(&[&["artifacts", "--from", &page], flags].concat());

    fetch(&[]).exits(1).stderr.says(&["--token-file"]);
    fetch(&["--token-file", &token, "--ref", "other"]).exits(1).stderr.says(&["no run on other"]);
    assert_eq!(fetch(&["--token-file", &token, "--out", "got"]).read(), "6\tapp");

    assert_eq!(std::fs::read_to_string(world.clone.join("got/app")).unwrap(), "built\n");
}
