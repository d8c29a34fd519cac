//! What Gitea, GitHub and GitLab are told: commit statuses, and what became of a pull.

use hyper::{Method, Uri};
use knotless_core::check::{Event, Status};
use knotless_core::engine::Delivery;
use knotless_core::oid::{Oid, short_ref};
use knotless_core::report::{CheckReport, OutcomeReport, Report};
use knotless_core::text;
use knotless_host::address::Address;
use serde_json::{Value, json};

use super::Letter;
use super::hosts::{Host, Kind};
use crate::git::Remote;
use crate::http::encode;

/// GitHub takes 140 characters, the ellipsis included.
const MAX_DESCRIPTION: usize = 139;
/// GitLab's level for a developer.
const MAY_PUSH: u64 = 30;

/// One repository on its host.
pub struct Forge {
    host: Host,
    /// Its path in the API.
    path: String,
}

impl Forge {
    pub fn new(host: Host, repository: &Remote) -> Self {
        let path = match host.kind {
            Kind::GitLab => format!("projects/{}", encode(&project_path(&host.api, &repository.to_string()))),
            _ => format!("repos/{}", repository.slug().split('/').map(encode).collect::<Vec<_>>().join("/")),
        };
        Self { host, path }
    }

    /// For `doctor`. It changes nothing, so it cannot tell a token that may only read from its owner's rights.
    pub async fn try_token(&self) -> Result<(), String> {
        let rights = self.host.call(Method::GET, &self.path, None).await.map_err(complaint)?["permissions"].clone();
        let level = |name: &str| rights[name]["access_level"].as_u64().unwrap_or(0);
        let may_push = rights["push"] == true || level("project_access").max(level("group_access")) >= MAY_PUSH;
        if may_push || rights.is_null() { Ok(()) } else { Err("the token's user may not write to it".to_owned()) }
    }

    /// The same for a host that no repository is on.
    pub async fn try_token_of(host: &Host) -> Result<(), String> {
        host.call(Method::GET, "user", None).await.map(drop).map_err(complaint)
    }

    pub(super) async fn tell(&self, letter: &Letter<'_>) -> Result<(), Delivery> {
        match letter.report {
            Report::Check(check) => {
                let mut refusal = Ok(());
                for commit in &check.commits {
                    match self.set_status(check, commit, letter.url.as_deref()).await {
                        refused @ Err(Delivery::Refused(_)) => refusal = refused,
                        other => other?,
                    }
                }
                refusal
            }
            Report::Outcome(outcome) => self.conclude(outcome, letter).await,
            Report::DeleteBranch { .. } => Ok(()),
        }
    }

    async fn set_status(&self, check: &CheckReport, commit: &Oid, url: Option<&str>) -> Result<(), Delivery> {
        let is_gitlab = self.host.kind == Kind::GitLab;
        let state = match check.status {
            Status::Queued | Status::Running => "pending",
            Status::Success => "success",
            Status::Cancelled if is_gitlab => "canceled",
            _ if is_gitlab => "failed",
            Status::Failure => "failure",
            Status::Error | Status::Cancelled => "error",
        };
        let context = match check.id.target.event {
            Event::Push => format!("knotless/{}", check.id.workflow),
            event => format!("knotless/{}/{event}", check.id.workflow),
        };
        // GitHub refuses what UTF-8 needs four bytes for.
        let description = text::line(&check.reason.replace(|c: char| c.len_utf8() == 4, "?"), MAX_DESCRIPTION);
        let mut body = json!({ "state": state, "description": description });
        body[if is_gitlab { "name" } else { "context" }] = context.into();
        // Or it takes any branch that has the commit, and finds none for a tag's.
        if is_gitlab && check.id.target.event != Event::Batch {
            body["ref"] = short_ref(&check.id.target.git_ref).into();
        }
        if let Some(url) = url {
            body["target_url"] = url.into();
        }

        match self.host.call(Method::POST, &format!("{}/statuses/{commit}", self.path), Some(body)).await {
            // GitLab has that state already.
            Err(Delivery::Refused(why)) if why.contains("Cannot transition status") => Ok(()),
            result => result.map(drop),
        }
    }

    /// Every part can be repeated, since any of them may fail.
    async fn conclude(&self, outcome: &OutcomeReport, letter: &Letter<'_>) -> Result<(), Delivery> {
        let Some(number) = self.find_pull(outcome).await? else { return Ok(()) };
        let (pull, comments) = match self.host.kind {
            Kind::GitLab => (
                format!("{}/merge_requests/{number}", self.path),
                format!("{}/merge_requests/{number}/notes", self.path),
            ),
            _ => (format!("{}/pulls/{number}", self.path), format!("{}/issues/{number}/comments", self.path)),
        };

        let mark = format!("<!-- knotless-run {} -->", letter.id);
        let is_ours = |comment: &Value| comment["body"].as_str().is_some_and(|body| body.contains(&mark));
        if self.host.find(&format!("{comments}?"), is_ours).await?.is_none() {
            let body = json!({ "body": format!("{}\n\n{mark}", comment(outcome)) });
            self.host.call(Method::POST, &comments, Some(body)).await?;
        }

        let Some(commit) = &outcome.landed else { return Ok(()) };
        if self.host.kind == Kind::Gitea {
            // It works only where the repository allows manual merges.
            let body = json!({ "Do": "manually-merged", "MergeCommitID": commit });
            if self.host.call(Method::POST, &format!("{pull}/merge"), Some(body)).await.is_ok() {
                return Ok(());
            }
        }
        let (method, body) = match self.host.kind {
            Kind::GitLab => (Method::PUT, json!({ "state_event": "close" })),
            _ => (Method::PATCH, json!({ "state": "closed" })),
        };
        self.host.call(method, &pull, Some(body)).await.map(drop)
    }

    /// An ejection is also told to a pull whose head has moved, since that may be its very cause.
    async fn find_pull(&self, outcome: &OutcomeReport) -> Result<Option<u64>, Delivery> {
        let (base, branch) = (short_ref(&outcome.base), short_ref(&outcome.branch));
        let (list, [number, its_base, its_branch, its_head, from, into]) = match self.host.kind {
            Kind::GitLab => (
                format!("{}/merge_requests?state=opened&source_branch={}&", self.path, encode(branch)),
                ["/iid", "/target_branch", "/source_branch", "/sha", "/source_project_id", "/target_project_id"],
            ),
            _ => (
                format!("{}/pulls?state=open&", self.path),
                ["/number", "/base/ref", "/head/ref", "/head/sha", "/head/repo/id", "/base/repo/id"],
            ),
        };
        let is_it = |pull: &Value| {
            let has = |field: &str, wanted: &str| pull.pointer(field).is_some_and(|value| value == wanted);
            has(its_base, base)
                && has(its_branch, branch)
                && pull.pointer(from) == pull.pointer(into)
                && (outcome.landed.is_none() || has(its_head, outcome.head.as_str()))
        };
        Ok(self.host.find(&list, is_it).await?.and_then(|pull| pull.pointer(number)?.as_u64()))
    }
}

fn comment(OutcomeReport { pull, landed, reason, .. }: &OutcomeReport) -> String {
    match landed {
        Some(commit) => format!("The merge queue has landed this as {commit}."),
        // As code, so that a step's name can mention nobody and command no bot.
        None => format!(
            "The merge queue has ejected this:\n\n    {}\n\nFor the log, run `knotless-run show {pull} --log`.",
            text::line(reason, 1500)
        ),
    }
}

/// With all its groups, and without the folder in which a GitLab may be installed.
fn project_path(api: &str, repository: &str) -> String {
    let api: Uri = api.parse().unwrap_or_default();
    let folder = api.path().rsplit_once("/api/").map_or("", |(folder, _)| folder);
    let path = Address::parse(repository).path;
    let path = path.strip_prefix(&format!("{folder}/")).filter(|_| repository.starts_with("http")).unwrap_or(path);
    path.trim_matches('/').trim_end_matches(".git").to_owned()
}

fn complaint(delivery: Delivery) -> String {
    match delivery {
        Delivery::Refused(why) | Delivery::Failed(why) => why,
        Delivery::Limited(_) | Delivery::Done => "the host limits the rate of requests; try again later".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_gitlab_project_keeps_its_groups_and_loses_its_installations_folder() {
        for (api, repository) in [
            ("https://h/api/v4", "git@h:team/tools/app.git"),
            ("https://h/team/api/v4", "ssh://git@h/team/tools/app.git"),
            ("https://h/lab/api/v4", "https://h/lab/team/tools/app"),
        ] {
            assert_eq!(super::project_path(api, repository), "team/tools/app");
        }
    }
}
