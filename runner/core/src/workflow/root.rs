//! A workflow file's top-level keys.

use super::matrix::{self, Cell};
use super::reader::{Fields, Reader};
use super::{
    Parsed, Problem, Superseded, Workflow, bashisms, check_variable_name, checkout, env, foreign, keys, name_of, names,
    services, steps, triggers,
};
use crate::trust;
use crate::yaml::{self, Entry, Node, quoted};

/// More than anyone reads; a file that is no workflow at all can have a problem on every line.
const MAX_PROBLEMS: usize = 100;

/// As much of a workflow as could be read, to which its siblings may still add problems.
pub(super) struct Draft {
    pub workflow: Workflow,
    /// The line of each name in `workflow.after`.
    pub after_lines: Vec<usize>,
    /// None without a matrix.
    pub cells: Vec<Cell>,
    pub matrix_line: usize,
    pub reader: Reader,
}

impl Draft {
    pub fn unread(file: &str) -> Self {
        Self {
            workflow: Workflow { name: name_of(file).to_owned(), ..Workflow::default() },
            after_lines: Vec::new(),
            cells: Vec::new(),
            matrix_line: 1,
            reader: Reader { file: file.to_owned(), problems: Vec::new(), own_variables: Vec::new() },
        }
    }

    pub fn read(file: &str, bytes: &[u8]) -> Self {
        let mut draft = Self::unread(file);
        draft.reader.accept("the file's name", 1, names::workflow_name(name_of(file)));
        let mut flaws = Vec::new();
        match yaml::decode(bytes).and_then(|text| yaml::parse(&text, &mut flaws)) {
            Ok(root) if root.is_null() => draft.reader.error(1, "the file is empty; a workflow needs on and steps"),
            Ok(root) => draft.read_keys(&root),
            Err(flaw) => flaws.push(flaw),
        }
        for flaw in flaws {
            draft.reader.error(flaw.line, flaw.message);
        }
        draft
    }

    /// The names of its checks.
    pub fn names(&self) -> Vec<String> {
        let name = &self.workflow.name;
        if self.cells.is_empty() || self.reader.has_errors_since(0) {
            return vec![name.clone()];
        }
        self.cells.iter().map(|cell| cell.name(name)).collect()
    }

    /// One for each of its [`Self::names`].
    pub fn finish(self) -> Vec<Parsed> {
        let (name, is_broken) = (self.workflow.name.clone(), self.reader.has_errors_since(0));
        let Reader { file, mut problems, .. } = self.reader;
        // What an alias repeats is reported once.
        problems.sort();
        problems.dedup();
        let rest = problems.split_off(problems.len().min(MAX_PROBLEMS));
        if let Some(worst) = rest.iter().min_by_key(|problem| problem.severity) {
            problems.push(Problem { message: format!("and {} more problems", rest.len()), ..worst.clone() });
        }
        if is_broken || self.cells.is_empty() {
            return vec![Parsed { name, file, workflow: (!is_broken).then_some(self.workflow), problems }];
        }

        let parsed = |workflow: Workflow| Parsed {
            name: workflow.name.clone(),
            file: file.clone(),
            workflow: Some(workflow),
            problems: std::mem::take(&mut problems),
        };
        self.cells.iter().map(|cell| cell.apply(&self.workflow)).map(parsed).collect()
    }

    fn read_keys(&mut self, root: &Node) {
        let Self { workflow, after_lines, reader, .. } = self;
        let Some(fields) = reader.fields(root, "a workflow", keys::WORKFLOW) else { return };

        let on = fields.get("on").and_then(|entry| triggers::read(reader, entry));
        let is_off = on.as_ref().is_some_and(|on| *on == Default::default());
        workflow.on = on.unwrap_or_default();
        workflow.image = fields.filled("image").and_then(|entry| reader.value(entry, names::word));
        workflow.size = fields.filled("executor").and_then(|entry| size(reader, entry));
        workflow.runners = fields.get("runners").map(|entry| runners(reader, entry));
        if let Some(entry) = fields.filled("secrets") {
            workflow.secrets = reader.list(entry, |name| check_variable_name(name).map(|()| name.to_owned()));
        }
        reader.own_variables.clone_from(&workflow.secrets);
        if let Some(entry) = fields.filled("env") {
            workflow.env = env::read(reader, entry, &workflow.secrets);
        }
        workflow.cache = paths(reader, fields.filled("cache"), names::cache_path);
        if let Some(entry) =
            fields.filled("cache").filter(|_| workflow.on.schedule.is_some() && workflow.on.push.is_none())
        {
            reader.warn(entry.line, "cache does nothing without on.push: only a push saves one");
        }
        workflow.artifacts = paths(reader, fields.filled("artifacts"), names::artifact_path);
        workflow.checkout = fields.get("checkout").and_then(|entry| checkout::read(reader, entry)).unwrap_or_default();
        if let Some(entry) = fields.filled("queue") {
            workflow.queue_first = reader.value(entry, queue_first).is_some();
            if workflow.queue_first && workflow.on.pull.is_none() && !is_off {
                reader.warn(entry.line, "queue: first does nothing in a workflow without on.pull");
            }
        }
        if let Some(entry) = fields.filled("superseded") {
            workflow.superseded = reader.value(entry, superseded).unwrap_or_default();
        }
        if let Some(entry) = fields.filled("after") {
            (*after_lines, workflow.after) = after(reader, entry, &workflow.name).into_iter().unzip();
        }
        let mut script = |key| fields.filled(key).and_then(|entry| reader.text(&entry.node, key)).map(str::to_owned);
        workflow.stop = script("stop");
        workflow.attach = script("attach");
        if let (Some(entry), Some(script)) = (fields.get("stop"), &workflow.stop) {
            bashisms::warn(reader, entry, script);
            foreign::warn_of_habits(reader, entry.line, "stop", script);
        }
        if let Some(entry) = fields.get("steps") {
            workflow.steps = steps::read(reader, entry, &workflow.secrets, is_off);
        }
        missing_keys(reader, &fields, root.line, is_off);
        self.read_services_and_matrix(&fields);
    }

    fn read_services_and_matrix(&mut self, fields: &Fields<'_>) {
        let Self { workflow, cells, matrix_line, reader, .. } = self;
        let services = fields.filled("services").map(|entry| services::read(reader, entry, &workflow.secrets));
        let (image_lines, services): (Vec<_>, _) = services.into_iter().flatten().unzip();
        workflow.services = services;

        if let Some(entry) = fields.filled("matrix") {
            (*matrix_line, *cells) = (entry.line, matrix::read(reader, entry, workflow));
            if cells.is_empty() {
                return;
            }
        }
        for (key, word) in [("image", &workflow.image), ("executor", &workflow.size)] {
            if let Some((entry, word)) = fields.get(key).zip(word.as_ref()) {
                matrix::check_word(reader, cells, key, entry.line, word);
            }
        }
        for (line, service) in image_lines.into_iter().zip(&workflow.services) {
            matrix::check_word(reader, cells, "image", line, &service.image);
        }
    }
}

fn missing_keys(reader: &mut Reader, fields: &Fields<'_>, line: usize, is_off: bool) {
    if fields.has_unknown {
        return;
    }
    if fields.get("on").is_none() {
        reader.error(line, "the key \"on\" is missing; write on: push to run on every branch");
    }
    if fields.get("steps").is_none() && !is_off {
        reader.error(line, "the key \"steps\" is missing");
    }
}

fn size(reader: &mut Reader, entry: &Entry) -> Option<String> {
    let size = reader.value(entry, names::word)?;
    if matches!(size.as_str(), "kubernetes" | "docker" | "shell") {
        reader.warn(entry.line, format!("executor names a machine size (--size); it does not choose {size}"));
    }
    Some(size)
}

fn runners(reader: &mut Reader, entry: &Entry) -> Vec<String> {
    if entry.node.is_empty_list() {
        reader.error(entry.line, "runners is empty, so none could take it; remove the key to allow any");
    }
    reader.list(entry, |name| trust::check_name(name).map(|()| name.to_owned()))
}

fn paths(reader: &mut Reader, entry: Option<&Entry>, rule: fn(&str) -> Result<String, String>) -> Vec<String> {
    let Some(entry) = entry else { return Vec::new() };
    let (lines, paths): (Vec<_>, Vec<_>) = reader.items(entry, rule).into_iter().unzip();
    for (line, path) in lines.into_iter().zip(&paths) {
        if path.contains(['$', '*']) {
            reader.warn(line, format!("{}: {} is taken as written; $ and * are not expanded", entry.key, quoted(path)));
        }
    }
    paths
}

fn after(reader: &mut Reader, entry: &Entry, own_name: &str) -> Vec<(usize, String)> {
    reader.items(entry, |name| match name {
        _ if name == own_name => Err(format!("{} waits for itself, which is a cycle", quoted(name))),
        _ => names::workflow_name(name),
    })
}

fn queue_first(text: &str) -> Result<(), String> {
    match text {
        "first" => Ok(()),
        _ => Err(format!("the only value is first, not {}", quoted(text))),
    }
}

fn superseded(text: &str) -> Result<Superseded, String> {
    match text {
        "cancel" => Ok(Superseded::Cancel),
        "finish" => Ok(Superseded::Finish),
        _ => Err(format!("must be cancel or finish, not {}", quoted(text))),
    }
}
