//! A warm tree is the saved one, however many layers it comes in.

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use knotless_agent::protocol::{Ending, Event, Inbound, MAX_LAYERS, Outbound, Packed, Setup};

use crate::{Agent, trees};

/// The runner's side of one cache.
#[derive(Default)]
struct Kept(Vec<Vec<u8>>);

impl Kept {
    fn start(&self, cache: &[&str], files: &[(&str, &str)]) -> Agent {
        let mut agent =
            Agent::set_up(Setup { cache: cache.iter().map(ToString::to_string).collect(), ..Setup::default() });
        if !self.0.is_empty() {
            agent.unpack(Inbound::Cache, &self.0.concat()).unwrap();
        }
        agent.check_out(
            &files.iter().map(|(name, content)| (name.to_string(), content.to_string())).collect::<Vec<_>>(),
        );
        agent
    }

    fn save(&mut self, agent: &mut Agent) -> Packed {
        let (packed, archive, _) = agent.pack(Outbound::CacheOrLayer);
        match packed {
            Packed::Whole => self.0 = vec![archive],
            Packed::Layer => self.0.push(archive),
            Packed::Nothing => {}
            _ => panic!("{packed:?}"),
        }
        packed
    }

    /// A run of one step, which must pass, with the folder `kept` cached. Gives what it printed.
    fn run(&mut self, files: &[(&str, &str)], script: &str) -> (String, Packed) {
        let mut agent = self.start(&["kept"], files);
        let (ending, output) = agent.run(script);
        assert_eq!(ending, Ending::Code(0), "{output}");
        (output, self.save(&mut agent))
    }
}

const BALLAST: &str = "head -c 1000000 /dev/zero | tr '\\0' x >kept/ballast";

#[test]
fn a_generated_tree_comes_back_as_it_was_saved_with_only_the_commits_tracked_files() {
    let mut layers = 0;
    for seed in 0..25 {
        let (mut rng, mut kept, mut saved) = (Rng::with_seed(seed), Kept::default(), None);
        for run in 0..8 {
            let files: Vec<_> = ["one/git/x/file", "one/git/y/file"]
                .into_iter()
                .filter(|_| rng.bool())
                .map(|name| (name, ""))
                .collect();
            let mut agent = kept.start(&["one", "deep/two"], &[&files[..], &[("one/.gitkeep", "")]].concat());
            let (top, roots) = (agent.path(""), [agent.path("one"), agent.path("deep/two")]);
            let is_ours = |path: &Path| !path.starts_with(top.join("one/git")) && !path.ends_with(".gitkeep");
            // The checkout sets the time of a folder whose tracked files have changed.
            let describe =
                || trees::describe(&top, trees::paths(&roots).into_iter().skip(1).filter(|path| is_ours(path)));

            if let Some(saved) = &saved {
                assert_eq!(&describe(), saved, "seed {seed}, run {run}");
            }
            let tracked = trees::paths(&[top.join("one/git")]).into_iter().filter(|path| path.exists());
            assert_eq!(tracked.count(), 2 * files.len() + usize::from(!files.is_empty()), "seed {seed}, run {run}");

            if run == 0 {
                fs::write(roots[1].join("ballast"), [1; 100_000]).unwrap();
            }
            (0..if run == 0 { 30 } else { rng.u8(..8) }).for_each(|_| trees::change(&mut rng, &roots, is_ours));
            saved = Some(describe());
            layers += usize::from(kept.save(&mut agent) == Packed::Layer);
        }
    }
    assert!(layers > 50, "only {layers} saves were layers");
}

#[test]
fn a_file_that_was_cached_then_tracked_then_removed_does_not_come_back() {
    let mut kept = Kept::default();
    kept.run(&[], "touch kept/generated kept/other");

    kept.run(&[("kept/generated", "now tracked")], "true");

    assert_eq!(kept.run(&[], "ls kept").0, "other\n");
}

#[test]
fn a_cold_directory_and_its_parents_are_older_than_any_source() {
    let mut agent = Kept::default().start(&["build/deps"], &[("deps.lock", "1")]);

    assert_eq!(agent.run("test deps.lock -nt build/deps; test deps.lock -nt build").0, Ending::Code(0));
}

#[test]
fn a_touch_of_the_directory_is_kept_even_where_git_tracks_a_file_in_it() {
    let (mut kept, files) = (Kept::default(), [("kept/.gitkeep", "")]);
    kept.run(&files, "touch kept/file");

    kept.run(&files, "touch -d @1500000000 kept");

    assert_eq!(kept.run(&files, "stat -c %Y kept").0, "1500000000\n");
}

#[test]
fn a_changed_source_is_no_older_than_a_cache_from_a_node_whose_clock_was_ahead() {
    let mut kept = Kept::default();
    kept.run(&[("source", "1")], "touch kept/built");
    // The archive's first record is the time of its making, here moved on by centuries.
    let mut archive = zstd::decode_all(&kept.0[0][..]).unwrap();
    let digit = archive.windows(6).position(|bytes| bytes == b"mtime=").unwrap() + 6;
    archive[digit] = b'9';
    kept.0 = vec![zstd::encode_all(&archive[..], 1).unwrap()];

    let agent = kept.start(&["kept"], &[("source", "2")]);

    assert!(
        agent.path("source").metadata().unwrap().modified().unwrap()
            > SystemTime::UNIX_EPOCH + Duration::from_secs(9_000_000_000)
    );
}

#[test]
fn layers_pile_up_only_so_far() {
    let mut kept = Kept::default();
    kept.run(&[], BALLAST);

    for _ in 0..MAX_LAYERS {
        assert_eq!(kept.run(&[], "echo >>kept/count").1, Packed::Layer);
    }

    assert_eq!(kept.run(&[], "echo >>kept/count").1, Packed::Whole);
}

#[test]
fn a_cache_that_has_mostly_changed_or_gone_is_sent_whole() {
    let mut kept = Kept::default();
    kept.run(&[], BALLAST);

    assert_eq!(kept.run(&[], "touch kept/ballast").1, Packed::Whole);
    assert_eq!(kept.run(&[], "rm kept/ballast").1, Packed::Whole);
}

#[test]
fn a_stack_with_a_layer_missing_is_refused_whole() {
    let mut kept = Kept::default();
    for script in [BALLAST, "touch kept/a", "touch kept/b"] {
        kept.run(&[], script);
    }
    kept.0.remove(1);
    let mut agent = Agent::set_up(Setup { cache: vec!["kept".into()], ..Setup::default() });

    assert_eq!(agent.unpack(Inbound::Cache, &kept.0.concat()), Err("a layer is missing".into()));

    assert_eq!(trees::paths(&[agent.path("kept")]), [agent.path("kept")]);
}

#[test]
fn a_step_that_takes_a_cached_path_for_a_file_is_told() {
    let mut agent = Kept::default().start(&["out/é b", "other"], &[]);

    agent.run("echo built >'out/é b'");

    assert!(matches!(agent.next(), Event::Note(note) if note.starts_with("cache: out/é b is a directory")));
    assert_eq!(agent.pack(Outbound::Cache).2, [""; 0]);
}

#[test]
fn a_cached_path_that_is_a_file_is_told_of() {
    let mut agent = Agent::set_up(Setup { cache: vec!["lock".into(), "app".into()], ..Setup::default() });

    assert_eq!(
        agent.check_out(&[("lock".into(), "".into())]),
        ["cache: lock is a file, and only directories are cached", "cache: made as empty directories: app"]
    );

    agent.run("rmdir app; touch app");
    assert_eq!(agent.pack(Outbound::Cache).2, ["cache: app is no longer a directory, and only directories are cached"]);
}

/// The image has a link, and a file where the cache goes.
fn in_image(kept: &Kept, cache: &str) -> Agent {
    let setup = Setup { cache: vec![cache.into()], ..Setup::default() };
    let mut agent = Agent::launch("60", setup, |_, work| {
        fs::create_dir(work.join("real")).unwrap();
        fs::write(work.join("real/old"), "").unwrap();
        std::os::unix::fs::symlink("real", work.join("link")).unwrap();
    });
    if !kept.0.is_empty() {
        agent.unpack(Inbound::Cache, &kept.0.concat()).unwrap();
    }
    agent.check_out(&[]);
    agent
}

#[test]
fn folders_keep_their_modes_behind_a_link_of_the_image_and_past_two_dots() {
    let mut kept = Kept::default();
    let mut cold = in_image(&kept, "absent/../link/kept");
    cold.run("mkdir -m 751 real/kept/folder");
    kept.save(&mut cold);

    assert_eq!(in_image(&kept, "absent/../link/kept").run("stat -c %a real/kept/folder").1, "751\n");
}

#[test]
fn a_folder_of_the_image_that_a_step_removed_is_empty_next_time() {
    let mut kept = Kept::default();
    let mut cold = in_image(&kept, "real");
    cold.run("rm -r real");
    kept.save(&mut cold);

    assert_eq!(in_image(&kept, "real").run("ls -A real"), (Ending::Code(0), String::new()));
}

#[test]
fn a_path_behind_a_link_that_came_later_is_told_of_and_not_saved() {
    let mut agent = Agent::set_up(Setup { cache: vec!["web/kept".into()], ..Setup::default() });
    agent.run("mkdir real; ln -s real web");

    assert!(agent.check_out(&[])[0].starts_with("cache: web/kept is behind a link"));

    agent.run("touch web/kept/file");
    assert_eq!(agent.pack(Outbound::Cache).0, Packed::Nothing);
}

#[test]
fn a_cache_of_the_first_release_brings_back_no_removed_folder_and_no_fresh_empty_one() {
    let mut archive = tar::Builder::new(Vec::new());
    // One tracked path, with an empty id and the time 0.
    let times = b"\x01\x08kept/pkg\x00\x00\x00";
    for (name, content) in [("times", &times[..]), ("0/", b""), ("0/pkg/", b"")] {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(if name == "times" { tar::EntryType::Regular } else { tar::EntryType::Directory });
        header.set_size(content.len() as u64);
        header.set_mode(0o755);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_pax_extensions((name != "times").then_some(("mtime", &b"4000000000.0"[..]))).unwrap();
        archive.append_data(&mut header, name, content).unwrap();
    }
    let mut kept = Kept(vec![zstd::encode_all(&archive.into_inner().unwrap()[..], 1).unwrap()]);

    assert_eq!(kept.run(&[("deps.lock", "")], "ls -A kept; test deps.lock -nt kept").0, "");
}
