//! What a commit's `.knotless` folder says.

use std::sync::Arc;

use anyhow::Result;
use knotless_core::engine::Workflows;
use knotless_core::oid::Oid;
use knotless_core::trust::{self, Trust};
use knotless_core::workflow::{self, Parsed};

use super::{Mirror, Objects};

pub async fn read_workflows(objects: &Objects, commit: &Oid) -> Result<Vec<Parsed>> {
    let entries = objects.folder(commit, workflow::DIR).await?;
    let entries = entries.iter().filter(|entry| workflow::is_workflow_file(&entry.name));

    let mut files = Vec::new();
    // One more than is allowed, so that the excess is reported.
    for entry in entries.take(workflow::MAX_FILES + 1).collect::<Vec<_>>() {
        let path = format!("{}/{}", workflow::DIR, entry.name);
        let bytes = match entry.is_link() {
            true => objects.file(commit, &path, workflow::MAX_FILE_BYTES).await?,
            false => objects.content(entry, workflow::MAX_FILE_BYTES).await?,
        };
        files.push((path, bytes.unwrap_or_default()));
    }
    Ok(workflow::parse_all(&files))
}

impl Mirror {
    pub async fn workflows(&self, commit: &Oid) -> Result<Workflows> {
        match self.objects.find(commit, 0).await? {
            None => self.confirm_sound().await.map(|()| Workflows::Missing),
            Some(object) if object.kind != "commit" => Ok(Workflows::NotACommit),
            Some(_) => Ok(Workflows::Found(Arc::new(read_workflows(&self.objects, commit).await?))),
        }
    }

    pub async fn trust_blob(&self, commit: &Oid) -> Result<Option<Oid>> {
        Ok(self.objects.entry(commit, trust::FILE).await?.map(|entry| entry.oid))
    }

    /// The inner error is the file's.
    pub async fn trust(&self, blob: &Oid) -> Result<Result<Trust, String>> {
        match self.objects.find(blob, trust::MAX_FILE_BYTES).await? {
            None => self.confirm_sound().await.map(|()| Err(format!("that version of {} is gone", trust::FILE))),
            Some(object) if object.kind != "blob" => Ok(Err(format!("{} is not a file", trust::FILE))),
            Some(object) => Ok(Trust::parse(&object.bytes)),
        }
    }
}
