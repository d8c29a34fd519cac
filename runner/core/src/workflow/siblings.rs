//! What can be judged only with all of a commit's workflows at hand.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::root::Draft;
use super::{MAX_CELLS_IN_ALL, MAX_FILES, Parsed, answers_to, name_of};
use crate::yaml::{nearest, quoted};

type Drafts<'a> = BTreeMap<&'a str, Draft>;

/// Reads a commit's workflow files, each a path and its bytes. Gives one result for each name, in order of name,
/// or for each cell where there is a matrix.
pub fn parse_all(files: &[(String, Vec<u8>)]) -> Vec<Parsed> {
    let mut files: Vec<_> = files.iter().collect();
    files.sort_by_key(|(file, _)| (name_of(file), file.len(), file));
    let mut drafts = Drafts::new();
    for (index, (file, bytes)) in files.into_iter().enumerate() {
        if let Some(first) = drafts.get_mut(name_of(file)) {
            first.reader.error(1, format!("{file} names the same workflow; remove or rename one of them"));
        } else if index < MAX_FILES {
            drafts.insert(name_of(file), Draft::read(file, bytes));
        } else {
            let draft = drafts.entry(name_of(file)).or_insert(Draft::unread(file));
            draft.reader.error(1, format!("there are more workflow files than the limit of {MAX_FILES}"));
        }
    }
    let faults: Vec<_> = drafts.keys().map(|name| after_faults(&drafts, name)).collect();
    for (draft, faults) in drafts.values_mut().zip(faults) {
        faults.into_iter().for_each(|(line, message)| draft.reader.error(line, message));
    }
    check_cells(&mut drafts);
    check_schedules(&mut drafts);

    let names: BTreeMap<_, _> = drafts.iter().map(|(name, draft)| (*name, draft.names())).collect();
    for draft in drafts.values_mut() {
        let after = draft.workflow.after.iter().filter_map(|earlier| names.get(earlier.as_str()));
        draft.workflow.after = after.flatten().cloned().collect();
    }
    drafts.into_values().flat_map(Draft::finish).collect()
}

/// `after` does not wait for a workflow that was not triggered, so a nightly deploy could go untested.
fn check_schedules(drafts: &mut Drafts<'_>) {
    let schedules: BTreeMap<_, _> =
        drafts.iter().map(|(name, draft)| (*name, draft.workflow.on.schedule.clone())).collect();
    for Draft { workflow, after_lines, reader, .. } in
        drafts.values_mut().filter(|draft| draft.workflow.on.schedule.is_some())
    {
        for (line, earlier) in after_lines.iter().zip(&workflow.after) {
            if schedules.get(earlier.as_str()).is_some_and(|theirs| *theirs != workflow.on.schedule) {
                let what =
                    format!("a scheduled run may not wait for {}, which has not the same schedule", quoted(earlier));
                reader.warn(*line, format!("after: {what}"));
            }
        }
    }
}

fn check_cells(drafts: &mut Drafts<'_>) {
    let mut taken: BTreeSet<_> = drafts.keys().map(|name| (*name).to_owned()).collect();
    let most = taken.len() + MAX_CELLS_IN_ALL;
    for draft in drafts.values_mut().filter(|draft| !draft.cells.is_empty() && !draft.reader.has_errors_since(0)) {
        let names = draft.names();
        if let Some(name) = names.iter().find(|name| taken.contains(*name)) {
            draft.reader.error(draft.matrix_line, format!("matrix: another workflow is named {} too", quoted(name)));
        } else if taken.len() + names.len() > most {
            let message =
                format!("matrix: all workflows together have more cells than the limit of {MAX_CELLS_IN_ALL}");
            draft.reader.error(draft.matrix_line, message);
        } else {
            taken.extend(names);
        }
    }
}

fn after_faults(drafts: &Drafts<'_>, name: &str) -> Vec<(usize, String)> {
    let draft = &drafts[name];
    let towards = ways_to(drafts, name);
    let fault = |(&line, earlier): (&usize, &String)| {
        if !drafts.contains_key(earlier.as_str()) {
            let others = drafts.keys().copied().filter(|other| *other != name).take(MAX_FILES);
            let whole = others.clone().find(|other| *other == name_of(earlier) || answers_to(earlier, other));
            let hint = whole.or(nearest(earlier, others)).map(|other| format!("; the nearest is {}", quoted(other)));
            return Some((
                line,
                format!("after: no workflow is named {}{}", quoted(earlier), hint.unwrap_or_default()),
            ));
        }
        let way: Vec<_> = std::iter::successors(Some(earlier.as_str()), |at| towards.get(at).copied()).collect();
        (way.len() > 1)
            .then(|| (line, format!("after: these wait for each other in a cycle: {name} -> {}", way.join(" -> "))))
    };
    draft.after_lines.iter().zip(&draft.workflow.after).filter_map(fault).collect()
}

/// For each other workflow that waits for `goal`, however indirectly, the next on its shortest way there.
fn ways_to<'a>(drafts: &Drafts<'a>, goal: &'a str) -> BTreeMap<&'a str, &'a str> {
    let mut towards = BTreeMap::new();
    let mut queue = VecDeque::new();
    if !drafts[goal].workflow.after.is_empty() {
        queue.push_back(goal);
    }
    while let Some(awaited) = queue.pop_front() {
        for (&name, draft) in drafts {
            if name != goal && !towards.contains_key(name) && draft.workflow.after.iter().any(|other| other == awaited)
            {
                towards.insert(name, awaited);
                queue.push_back(name);
            }
        }
    }
    towards
}
