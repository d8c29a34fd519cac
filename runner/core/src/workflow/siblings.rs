//! What can be judged only with all of a commit's workflows at hand.

use std::collections::{BTreeMap, VecDeque};

use super::root::Draft;
use super::{MAX_FILES, Parsed, name_of};
use crate::yaml::{nearest, quoted};

type Drafts<'a> = BTreeMap<&'a str, Draft>;

/// Reads a commit's workflow files, each a path and its bytes. Gives one result for each name, in order of name.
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
    let finish = |(mut draft, faults): (Draft, Vec<(usize, String)>)| {
        faults.into_iter().for_each(|(line, message)| draft.reader.error(line, message));
        draft.finish()
    };
    drafts.into_values().zip(faults).map(finish).collect()
}

fn after_faults(drafts: &Drafts<'_>, name: &str) -> Vec<(usize, String)> {
    let draft = &drafts[name];
    let towards = ways_to(drafts, name);
    let fault = |(&line, earlier): (&usize, &String)| {
        if !drafts.contains_key(earlier.as_str()) {
            let others = drafts.keys().copied().filter(|other| *other != name).take(MAX_FILES);
            let hint = nearest(earlier, others).map(|other| format!("; the nearest is {}", quoted(other)));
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
