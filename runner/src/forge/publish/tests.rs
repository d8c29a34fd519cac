use knotless_core::cause::Cause;
use knotless_core::check::Target;
use knotless_core::record::Authority;
use knotless_core::trust::Trust;

use super::*;
use crate::git::{Git, Remote};

#[tokio::test]
async fn cutting_the_history_prunes_what_is_old_and_keeps_the_rest() {
    let dir = tempfile::tempdir().unwrap();
    let (keys, git) = (Keys::open(dir.path()).unwrap(), Git { dir: dir.path().join("mirror"), interactive: false });
    git.init(false).unwrap();
    let authority = Authority { trust: Trust::Absent, own: Some(("ci".into(), keys.public.clone())) };
    let mut forge = Forge::new(git.clone(), Remote::new("unused").unwrap(), None, authority);
    let mut publisher = Publisher::resume(&mut forge, "ci").await.unwrap();
    let [old, old_tip, recent]: [Oid; 3] = ["a", "b", "c"].map(|digit| digit.repeat(40).parse().unwrap());
    std::sync::Arc::make_mut(&mut forge.refs).refs.insert("refs/heads/main".into(), old_tip.clone());
    let log = dir.path().join("log");
    std::fs::write(&log, "output\n").unwrap();
    let profile = Profile {
        runner: "ci".into(),
        recipient: String::new(),
        alive_until: 0,
        oldest_pending: 0,
        batches: Vec::new(),
    };
    for (commit, created) in [(&old, 1), (&old_tip, 2), (&recent, util::now_ms())] {
        let id = CheckId { target: Target::push("refs/heads/main", commit), workflow: "ci".into(), attempt: 1 };
        let mut check = Box::new(Check::queued(id, "ci", created));
        check.end(Cause::Skipped.into());
        publisher
            .record(&mut forge, &keys, vec![Update::Put { check, log: log.clone() }], profile.clone())
            .await
            .unwrap();
    }

    publisher.history = MAX_HISTORY;
    publisher.record(&mut forge, &keys, Vec::new(), profile).await.unwrap();

    assert_eq!(git.call(["rev-list", "--count", OWN_CHECKS, OWN_LOGS]).text().await.unwrap(), "2");
    for (commit, kept) in [(old, 0), (old_tip, 1), (recent, 1)] {
        assert_eq!(forge.checks(&commit).await.unwrap().verified.len(), kept, "{commit}");
    }
    assert_eq!(files(&forge, publisher.logs.clone()).await.unwrap().len(), 1);
}
