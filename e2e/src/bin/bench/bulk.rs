//! Moving much: caches, a large checkout and a long log.

use std::fmt::Write as _;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use e2e::{Image, PASSES, World, one_step, run};
use serde_json::{Map, json};

use crate::baseline::Pod;
use crate::measure::{bounded, mebibytes, medians, passed, peak_memory, ratio, ratio_in, row, spent, timed};

const GIB: u64 = 1 << 30;
/// Each file, in the order of their names, that still fits in 1% of the bytes.
const CHANGE_A_HUNDREDTH: &str = "left=10737418; find out -type f -printf '%p %s\\n' | sort | {
while read -r name size; do
  if [ $size -le $left ]; then echo >>$name; left=$((left - size)); fi
done; [ $left -lt 500000 ]; }";

pub fn cache(rounds: usize, build_output: &Path) {
    let world = World::on_kubernetes();
    let (image, plain, zipped) =
        (world.image(Image::Debian), world.root().join("cache.tar"), world.root().join("cache.tgz"));
    archive_a_gibibyte(build_output, &plain);
    let _runner = world.start(&["--default-image", image]);
    // The first run waits to be filled from outside.
    world.write("step.sh", "until [ -e out/filled ]; do sleep 0.1; done");
    let commit = world.push_workflow("ci", &(one_step(". ./step.sh") + "cache: [out]\n"));
    world.wait_for_status(&commit, "ci", "running", &["work"]);
    Pod::of_runner(&world).exec(
        "tar -xC /work/out; touch /work/out/filled",
        File::open(&plain).unwrap(),
        Stdio::null(),
    );
    passed(&world);

    let through_tar = |flag: &str, file: &Path| {
        world.assert_nothing_left();
        let pod = Pod::start(&world, image);
        let unpack = |flag: &str, file: &Path| {
            timed(|| pod.exec(&format!("tar -x{flag}C /work"), File::open(file).unwrap(), Stdio::null()))
        };
        let mut restore = unpack("", &plain);
        let save = timed(|| pod.exec_into(&format!("tar -c{flag}C /work ."), file));
        if !flag.is_empty() {
            pod.step("rm -rf /work/*");
            restore = unpack(flag, file);
        }
        pod.remove();
        [restore, save]
    };
    let stored = || {
        let files = world.state_dir("ci-1").join("caches").read_dir().unwrap();
        files.map(|file| file.unwrap().metadata().unwrap().len() as f64).sum::<f64>()
    };
    let after = |script: &str| {
        world.push("main", [("step.sh", script)]);
        passed(&world).remove(0)
    };
    let [tar_restore, tar_save, restore, save, size, layer_save, layer_size] = medians(rounds, |_| {
        let [tar_restore, tar_save] = through_tar("", &world.root().join("saved.tar"));
        let (whole, size) = (after("find out -exec touch {} +"), stored());
        world.assert_nothing_left();
        let layer = spent(&after(CHANGE_A_HUNDREDTH), &["saving"]);
        [tar_restore, tar_save, spent(&whole, &["cache"]), spent(&whole, &["saving"]), size, layer, stored() - size]
    });
    let [gzip_restore, gzip_save] = through_tar("z", &zipped);
    ratio("Restore a 1 GiB cache of real build output", restore, tar_restore.min(gzip_restore), 0.5);
    ratio("Save all of it", save, tar_save.min(gzip_save), 0.5);
    ratio("Save it when 1% has changed, beside saving all", layer_save, save, 0.05);
    ratio_in(mebibytes, "The bytes sent back for that", layer_size, size, 0.05);
}

/// Libraries, metadata and programs, each file once.
fn archive_a_gibibyte(target: &Path, archive: &Path) {
    let folders = ["release/deps", "debug/deps"].map(|folder| fs::read_dir(target.join(folder)));
    let mut files: Vec<PathBuf> = folders
        .into_iter()
        .flatten()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| path.is_file())
        .collect();
    files.sort_by_key(|path| path.file_name().map(ToOwned::to_owned));
    let (mut names, mut total) = (String::new(), 0);
    for file in files {
        if total < GIB {
            total += file.metadata().unwrap().len();
            writeln!(names, "{}", file.strip_prefix(target).unwrap().display()).unwrap();
        }
    }
    assert!(total >= GIB, "{} holds less than 1 GiB of build output", target.display());
    run(
        Command::new("tar").arg("-cf").arg(archive).arg("-C").arg(target).args(["--hard-dereference", "-T", "-"]),
        names.as_bytes(),
    )
    .exits(0);
}

pub fn memory() {
    let world = World::on_kubernetes();
    let runner = world.start(&[]);
    // Random, so that all of it really passes through the runner.
    let script = "[ -e out/big ] || dd if=/dev/urandom of=out/big bs=1M count=2048; ls -l out/big";
    let commit = world.push_workflow("ci", &(one_step(script) + "cache: [out]\n"));
    passed(&world);
    world.log(&commit, "ci").says(&["saved 2"]);
    let commit = world.push("main", []);
    passed(&world);
    world.log(&commit, "ci").says(&["warm", "GiB"]);
    bounded("The runner's peak memory while it saves, then restores, 2 GiB", peak_memory(&runner), "MiB", 64.0);
}

pub fn checkout(rounds: usize) {
    let world = World::on_kubernetes();
    let image = world.image(Image::Debian);
    let mut history = String::new();
    for commit in 0..10_000 {
        let parent = if commit == 0 { "from refs/heads/main^0\n" } else { "" };
        write!(
            history,
            "commit refs/heads/main\ncommitter a <a@example.invalid> {} +0000\ndata 1\n.\n{parent}",
            1_700_000_000 + commit
        )
        .unwrap();
        for file in [2 * commit, 2 * commit + 1] {
            let text = lines(file, 20);
            write!(history, "M 100644 inline src/{}/{file}.txt\ndata {}\n{text}\n", file % 200, text.len()).unwrap();
        }
    }
    run(world.user.command("git").current_dir(&world.url).args(["fast-import", "--quiet"]), history.as_bytes())
        .exits(0);
    world.remote_git(&["repack", "-adfq"]);
    let _runner = world.start(&["--default-image", image]);
    world.push_workflow("ci", PASSES);
    passed(&world);
    let [baseline, whole, after_start] = medians(rounds, |_| {
        world.assert_nothing_left();
        let pod = Pod::start(&world, image);
        let baseline = timed(|| pod.check_out());
        pod.remove();
        world.push("main", []);
        let check = passed(&world).remove(0);
        [baseline, spent(&check, &["scheduling", "image", "checkout"]), spent(&check, &["checkout"])]
    });
    ratio("Checkout of 20,000 files with 10,000 commits, once the pod runs", after_start, baseline, 1.0);
    ratio("The same with all its preparation, so with our pod's start and not the baseline's", whole, baseline, 1.0);
}

pub fn log(rounds: usize) {
    let world = World::on_kubernetes();
    let image = world.image(Image::Debian);
    let secrets: Map<_, _> = (0..20)
        .map(|number| (format!("SECRET_{number}"), json!(format!("{:016x}{:016x}", mix(number), mix(!number)))))
        .collect();
    let names = secrets.keys().cloned().collect::<Vec<_>>().join(", ");
    fs::write(world.secrets_file(), json!({ &world.url: secrets }).to_string()).unwrap();
    let _runner = world.start(&["--default-image", image]);
    let script = "for i in $(seq 50); do cat /work/log.txt; done";
    world.write("log.txt", &lines(1, 200_000)[..10 << 20]);
    world.push_workflow("ci", &format!("{}secrets: [{names}]\n", one_step(script)));
    passed(&world);
    let [baseline, ours] = medians(rounds, |_| {
        world.assert_nothing_left();
        let pod = Pod::start(&world, image);
        pod.check_out();
        let baseline = timed(|| pod.exec_into(script, &world.root().join("log.txt")));
        pod.remove();
        world.push("main", []);
        [baseline, passed(&world)[0]["steps"][0]["durationMs"].as_f64().unwrap() / 1000.0]
    });
    let (rate, result) = (|seconds: f64| format!("{:.0} MiB/s", 500.0 / seconds), baseline / ours);
    row(
        "500 MiB of log with 20 secrets to mask",
        &rate(ours),
        &rate(baseline),
        &format!("{result:.3}"),
        "≥ 0.8",
        result >= 0.8,
    );
}

/// Like a build's output: words that recur, and numbers that do not.
fn lines(seed: u64, count: u64) -> String {
    let words = ["Compiling", "Checking", "Running", "test result: ok", "warning: unused variable", "Downloaded"];
    let line = |number| {
        let bits = mix(seed << 32 | number);
        format!(
            "   {} module_{} v{}.{} (src/part_{:x}/lib.rs:{}) in {} ms\n",
            words[bits as usize % 6],
            bits >> 54,
            bits % 7,
            bits % 31,
            bits >> 36,
            bits % 997,
            bits % 4999
        )
    };
    (0..count).map(line).collect()
}

/// Scatters a number's bits, the same way in every run.
fn mix(number: u64) -> u64 {
    let product = number.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (product ^ product >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9)
}
