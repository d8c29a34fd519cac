//! Reading a runner's checks ref, which holds `runner`, its profile, and `AB/COMMIT` for each commit that it has checked.

use anyhow::Result;
use knotless_core::oid::Oid;
use knotless_core::record::{self, Checks, Ignored, Opened, Profile, Record};

use super::Records;

pub(super) const PROFILE: &str = "runner";
/// Ends the path of a record that lies beside one of a newer format.
pub(super) const BESIDE: &str = ".v1";

pub(super) fn path_of(commit: &Oid) -> String {
    format!("{}/{commit}", &commit.as_str()[..2])
}

pub(super) fn is_newer(bytes: &[u8]) -> bool {
    matches!(record::open_with::<Checks>(bytes, |_, _, _| true), Err(Ignored::Newer(_)))
}

impl Records {
    /// None or one; or two, where one of our format lies beside a newer release's.
    pub async fn checks(&self, head: &Oid, commit: &Oid) -> Result<Vec<Result<Opened<Checks>, Ignored>>> {
        self.open_file(head, &path_of(commit)).await
    }

    pub async fn profile(&self, head: &Oid) -> Result<Option<Opened<Profile>>> {
        Ok(self.open_file(head, PROFILE).await?.into_iter().find_map(Result::ok))
    }

    async fn open_file<T: Record>(&self, head: &Oid, path: &str) -> Result<Vec<Result<Opened<T>, Ignored>>> {
        let objects = &self.mirror.objects;
        let Some(bytes) = objects.file(head, path, record::MAX_BYTES).await? else { return Ok(Vec::new()) };

        let mut records = vec![record::open(&bytes)];
        if matches!(records[0], Err(Ignored::Newer(_)))
            && let Some(beside) = objects.file(head, &format!("{path}{BESIDE}"), record::MAX_BYTES).await?
        {
            records.push(record::open(&beside));
        }
        Ok(records)
    }
}
