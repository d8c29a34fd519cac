//! Which of a commit's workflows an event calls for.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::cause::Cause;
use crate::check::{Event, Target};
use crate::workflow::{Action, Parsed, Severity, Superseded, Trigger, Workflow};

#[derive(Clone)]
pub struct Planned {
    pub workflow: String,
    pub rules: Rules,
    /// Those that it comes after and that were not triggered.
    pub untriggered: Vec<String>,
    /// Set when the check ends at once, without a run.
    pub ending: Option<Cause>,
}

/// What scheduling needs to know of a workflow.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Rules {
    /// Only those that were triggered.
    pub after: Vec<String>,
    /// Those that `paths` left out, each with where its latest run is, unless that had passed.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub after_earlier: BTreeMap<String, Target>,
    /// The rest of those that `paths` left out. They count only if they are run for this commit after all.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub after_passed: Vec<String>,
    /// It starts only while its commit is the tip.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_tip: bool,
    pub superseded: Superseded,
    pub runners: Option<Vec<String>>,
    /// The same for workflows that are joined by `after`, which are claimed together.
    pub group: String,
    pub preflight: bool,
    /// It has secrets or a `finish` step.
    pub may_deploy: bool,
    /// It has a `finish` step.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub finishes: bool,
}

impl Rules {
    pub fn allow(&self, runner: &str) -> bool {
        self.runners.as_ref().is_none_or(|names| names.iter().any(|name| name == runner))
    }
}

/// `git_ref` is the pushed ref, or the base of a pull or a batch. `changed` is `None` when anything may have.
pub fn plan(files: &[Parsed], event: Event, git_ref: &str, changed: Option<&[Vec<u8>]>) -> Vec<Planned> {
    plan_with(files, event, git_ref, changed, &[])
}

/// The workflows that are `due` run whatever has changed. For a schedule, `files` are those whose time it is.
pub fn plan_with(
    files: &[Parsed],
    event: Event,
    git_ref: &str,
    changed: Option<&[Vec<u8>]>,
    due: &[String],
) -> Vec<Planned> {
    let plan_one = |file: &Parsed| plan_one(file, event, git_ref, changed.filter(|_| !due.contains(&file.name)));
    let mut planned: Vec<_> = files.iter().filter_map(plan_one).collect();
    // Nothing lands untested: where `paths` would skip all of a batch's workflows, they all run.
    if event == Event::Batch && changed.is_some() && planned.iter().all(|one| one.ending == Some(Cause::Skipped)) {
        return plan(files, event, git_ref, None);
    }
    let triggered: BTreeSet<_> = planned.iter().map(|one| one.workflow.clone()).collect();
    for one in &mut planned {
        one.untriggered = one.rules.after.extract_if(.., |name| !triggered.contains(name)).collect();
    }
    join_groups(&mut planned);
    planned
}

/// Whether the list of changed files could make a difference, since it costs a diff.
pub fn uses_paths(files: &[Parsed], event: Event) -> bool {
    let mut triggers = files.iter().filter_map(|file| trigger(file.workflow.as_ref()?, event));
    triggers.any(|trigger| trigger.paths.is_some())
}

/// The workflows that a push to this ref runs only for some paths.
pub fn filtered<'a>(files: &'a [Parsed], git_ref: &'a str) -> impl Iterator<Item = &'a String> {
    let is_filtered = |trigger: &Trigger| trigger.paths.is_some() && trigger.refs.matches(git_ref);
    let pushed = files.iter().filter_map(|file| Some((&file.name, file.workflow.as_ref()?.on.push.as_ref()?)));
    pushed.filter(move |(_, trigger)| is_filtered(trigger)).map(|(name, _)| name)
}

/// The workflows marked `queue: first`, with all that they come after.
pub fn preflights(planned: &[Planned]) -> BTreeSet<&str> {
    let mut wanted: Vec<&str> =
        planned.iter().filter(|one| one.rules.preflight).map(|one| one.workflow.as_str()).collect();
    let mut all = BTreeSet::new();
    while let Some(name) = wanted.pop() {
        if all.insert(name) {
            wanted.extend(
                planned.iter().filter(|one| one.workflow == name).flat_map(|one| &one.rules.after).map(String::as_str),
            );
        }
    }
    all
}

/// A schedule has no refs and no paths, and so is none.
pub fn trigger(workflow: &Workflow, event: Event) -> Option<&Trigger> {
    match event {
        Event::Push => workflow.on.push.as_ref(),
        Event::Asked => workflow.on.asked.as_ref(),
        Event::Pull | Event::Batch => workflow.on.pull.as_ref(),
        Event::Schedule(_) => None,
    }
}

fn plan_one(file: &Parsed, event: Event, git_ref: &str, changed: Option<&[Vec<u8>]>) -> Option<Planned> {
    let name = file.name.clone();
    // A broken file's triggers cannot be known, so it answers to every event.
    let Some(workflow) = &file.workflow else {
        let rules = Rules { group: name.clone(), ..Rules::default() };
        return Some(Planned { workflow: name, rules, untriggered: Vec::new(), ending: Some(broken(file)) });
    };
    let paths = match event {
        Event::Schedule(_) => workflow.on.schedule.as_ref().map(|_| &None)?,
        _ => &trigger(workflow, event).filter(|trigger| trigger.refs.matches(git_ref))?.paths,
    };
    let touched = match (paths, changed) {
        (Some(patterns), Some(changed)) => changed.iter().any(|path| patterns.matches(path)),
        _ => true,
    };
    if !touched && event == Event::Push {
        return None;
    }
    let trusted = event.is_trusted();
    let finishes = workflow.steps.iter().any(|step| step.finish && step.runs_on(trusted.then_some(git_ref)));
    let rules = Rules {
        after: workflow.after.clone(),
        superseded: workflow.superseded,
        runners: workflow.runners.clone(),
        group: name.clone(),
        preflight: workflow.queue_first,
        may_deploy: trusted && !workflow.secrets.is_empty() || finishes,
        finishes,
        ..Rules::default()
    };
    let ending = if touched { unrunnable(workflow) } else { Some(Cause::Skipped) };
    Some(Planned { workflow: name, rules, untriggered: Vec::new(), ending })
}

pub fn broken(file: &Parsed) -> Cause {
    let mut errors = file.problems.iter().filter(|problem| problem.severity == Severity::Error);
    let first = errors.next().map(|first| format!("{}:{}: {}", first.file, first.line, first.message));
    let first = first.unwrap_or_else(|| format!("{} cannot be read", file.file));
    Cause::BrokenWorkflow(match errors.count() {
        0 => first,
        more => format!("{first} (and {more} more: run knotless-run lint)"),
    })
}

pub fn unrunnable(workflow: &Workflow) -> Option<Cause> {
    workflow.steps.iter().find_map(|step| match &step.action {
        Action::Uses { step: uses, .. } => Some(Cause::SharedStep { step: step.name.clone(), uses: uses.clone() }),
        Action::Run(_) => None,
    })
}

/// Artifacts stay on the host that made them, so a group keeps to the runners that all its members allow, if any.
fn join_groups(planned: &mut [Planned]) {
    for index in 0..planned.len() {
        for earlier in planned[index].rules.after.clone() {
            let Some(other) = planned.iter().find(|one| one.workflow == earlier) else { continue };
            let (from, to) = (planned[index].rules.group.clone(), other.rules.group.clone());
            if from != to {
                planned.iter_mut().filter(|one| one.rules.group == from).for_each(|one| one.rules.group = to.clone());
            }
        }
    }
    for group in planned.iter().map(|one| one.rules.group.clone()).collect::<BTreeSet<_>>() {
        let members = || planned.iter().map(|one| &one.rules).filter(|rules| rules.group == group);
        let named = members().find_map(|rules| rules.runners.as_ref()).into_iter().flatten();
        let common: BTreeSet<_> = named.filter(|name| members().all(|rules| rules.allow(name))).cloned().collect();
        for one in planned.iter_mut().filter(|one| one.rules.group == group && !common.is_empty()) {
            one.rules.runners = Some(common.iter().cloned().collect());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workflow::parse_all;

    const MAIN: &str = "refs/heads/main";

    fn planned(files: &[(&str, &str)], event: Event, changed: &str) -> Vec<Planned> {
        let file = |(name, keys): &(&str, &str)| (format!("{name}.yml"), format!("{keys}\nsteps: [{{run: x}}]").into());
        plan(&parse_all(&files.iter().map(file).collect::<Vec<_>>()), event, MAIN, Some(&[changed.into()]))
    }

    fn endings(planned: &[Planned]) -> Vec<(&str, Option<Cause>)> {
        planned.iter().map(|one| (one.workflow.as_str(), one.ending.clone())).collect()
    }

    const CODE: (&str, &str) = ("code", "on: {push: {refs: main, paths: src/**}, pull: {base: main, paths: src/**}}");
    const ALL: (&str, &str) = ("all", "on: {push: {refs: main}, pull: {base: main}}");

    #[test]
    fn a_push_outside_the_paths_triggers_nothing() {
        assert_eq!(endings(&planned(&[CODE], Event::Push, "README")), []);
        assert_eq!(endings(&planned(&[CODE], Event::Push, "src/a/b")), [("code", None)]);
    }

    #[test]
    fn a_pull_outside_the_paths_is_skipped() {
        assert_eq!(endings(&planned(&[CODE], Event::Pull, "README")), [("code", Some(Cause::Skipped))]);
    }

    #[test]
    fn a_batch_skips_a_workflow_only_when_another_checks_it() {
        assert_eq!(endings(&planned(&[CODE], Event::Batch, "README")), [("code", None)]);
        assert!(endings(&planned(&[ALL, CODE], Event::Batch, "README")).contains(&("code", Some(Cause::Skipped))));
    }

    #[test]
    fn a_finish_step_that_is_skipped_cannot_deploy() {
        let text = "on: [push, pull]\nsteps: [{run: x, finish: true, on: {refs: main}}]";
        let files = parse_all(&[("ci.yml".to_owned(), text.into())]);
        let may_deploy = |event, git_ref| plan(&files, event, git_ref, None)[0].rules.may_deploy;
        assert!(may_deploy(Event::Push, MAIN));
        assert!(!may_deploy(Event::Push, "refs/heads/other"));
        assert!(!may_deploy(Event::Pull, MAIN) && !may_deploy(Event::Batch, MAIN));
    }

    #[test]
    fn a_workflow_that_was_not_triggered_does_not_block() {
        let planned = planned(&[CODE, ("ship", "on: {push: {refs: main}}\nafter: code")], Event::Push, "README");
        assert_eq!((planned.len(), planned[0].rules.after.len()), (1, 0));
    }

    #[test]
    fn workflows_joined_by_after_share_a_group_and_their_runners() {
        let planned = planned(&[ALL, ("ship", "on: {push: {refs: main}}\nafter: all\nrunners: b")], Event::Push, "x");
        assert_eq!(planned[0].rules.group, planned[1].rules.group);
        assert!(planned.iter().all(|one| one.rules.allow("b") && !one.rules.allow("a")));
    }
}
