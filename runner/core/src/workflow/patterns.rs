//! The patterns that pick refs and changed files.

use std::fmt;

use globset::{Candidate, Glob, GlobBuilder, GlobSet};

use crate::text::is_hazard;
use crate::yaml::quoted;

pub const MAX_PATTERN_BYTES: usize = 512;

/// Patterns over full ref names, in which `*` crosses `/`. One that does not begin with `refs/` names branches.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RefPatterns(Patterns);

/// Patterns over paths from the repository's root, in which `*` stays in one directory and `**` crosses them.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct PathPatterns(Patterns);

impl RefPatterns {
    /// For a secret's grant, which every release must read alike.
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        match patterns.iter().find(|pattern| pattern.starts_with('!')) {
            Some(pattern) => {
                Err(format!("{} excludes, which a grant cannot do; list what should match", quoted(pattern)))
            }
            None => Self::with_excludes(patterns),
        }
    }

    pub fn with_excludes(patterns: &[String]) -> Result<Self, String> {
        let full = patterns.iter().map(|pattern| Self::check(pattern)).collect::<Result<_, _>>()?;
        Patterns::new(full, |pattern| Ok(vec![glob(pattern, false)?])).map(Self)
    }

    pub fn matches(&self, full_ref: &str) -> bool {
        self.0.matches(full_ref.as_bytes())
    }

    /// The patterns, with bare branch names written out in full.
    pub fn patterns(&self) -> &[String] {
        &self.0.texts
    }

    /// Gives back, in full, a pattern that [`Self::with_excludes`] would take.
    pub(super) fn check(pattern: &str) -> Result<String, String> {
        let (sign, pattern) = split_sign(pattern);
        let full = full_ref_pattern(pattern)?;
        glob(&full, false).map(|_| format!("{sign}{full}"))
    }
}

impl PathPatterns {
    pub fn new(patterns: &[String]) -> Result<Self, String> {
        Patterns::new(patterns.to_vec(), path_globs).map(Self)
    }

    pub fn matches(&self, path: &[u8]) -> bool {
        self.0.matches(path)
    }

    pub fn patterns(&self) -> &[String] {
        &self.0.texts
    }

    /// Gives back a pattern that [`Self::new`] would take.
    pub(super) fn check(pattern: &str) -> Result<String, String> {
        path_globs(split_sign(pattern).1).map(|_| pattern.to_owned())
    }
}

/// The last that matches decides, and one that begins with `!` excludes.
#[derive(Clone)]
struct Patterns {
    texts: Vec<String>,
    set: GlobSet,
    /// For each glob of the set.
    includes: Vec<bool>,
}

impl Patterns {
    fn new(texts: Vec<String>, globs_of: impl Fn(&str) -> Result<Vec<Glob>, String>) -> Result<Self, String> {
        let (mut globs, mut includes) = (Vec::new(), Vec::new());
        for (sign, pattern) in texts.iter().map(|text| split_sign(text)) {
            globs.extend(globs_of(pattern)?);
            includes.resize(globs.len(), sign.is_empty());
        }
        let set = GlobSet::new(globs).map_err(|_| "the patterns are too intricate to match".to_owned())?;
        Ok(Self { texts, set, includes })
    }

    fn matches(&self, name: &[u8]) -> bool {
        self.set.matches_candidate(&Candidate::from_bytes(name)).last().is_some_and(|&last| self.includes[last])
    }
}

fn split_sign(pattern: &str) -> (&str, &str) {
    pattern.split_at(pattern.starts_with('!').into())
}

impl PartialEq for Patterns {
    fn eq(&self, other: &Self) -> bool {
        self.texts == other.texts
    }
}

impl Eq for Patterns {}

impl fmt::Debug for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.texts.fmt(f)
    }
}

fn full_ref_pattern(pattern: &str) -> Result<String, String> {
    let full = if pattern.starts_with("refs/") { pattern.to_owned() } else { format!("refs/heads/{pattern}") };
    check_form(pattern, &full)?;
    if let Some(c) = pattern.chars().find(|&c| c.is_whitespace() || is_hazard(c) || "~^:\\".contains(c)) {
        let hint = if c == ' ' { "; write several as [a, b]" } else { "" };
        return Err(format!("{} can match nothing, since no ref holds {c:?}{hint}", quoted(pattern)));
    }
    if full.split('/').any(str::is_empty) {
        return Err(format!("{} can match nothing; write one such as main or refs/tags/v*", quoted(pattern)));
    }
    Ok(full)
}

fn path_globs(pattern: &str) -> Result<Vec<Glob>, String> {
    check_form(pattern, pattern)?;
    if pattern.split('/').any(|part| part == "..") {
        return Err(format!("{} can match nothing; paths start at the repository's root", quoted(pattern)));
    }
    if pattern.split('\\').skip(1).any(|rest| !rest.starts_with(['*', '?', '[', ']', '{', '}'])) {
        return Err(format!("{} holds a backslash; separate directories with /", quoted(pattern)));
    }
    let parts = pattern.split('/').filter(|part| !matches!(*part, "" | "."));
    // To the glob library `**.md` is `*.md`; people mean it at any depth.
    let deep = |part: &str| match part.strip_prefix("**") {
        Some(rest) if !rest.is_empty() => format!("**/*{rest}"),
        _ => part.to_owned(),
    };
    let path = parts.map(deep).collect::<Vec<_>>().join("/");
    if path.is_empty() {
        return Ok(vec![glob("**", true)?]);
    }
    // Some frameworks name directories `[id]`, so brackets are also tried as themselves.
    let literal = if path.contains('\\') { path.clone() } else { path.replace('[', "\\[").replace(']', "\\]") };
    let mut forms = vec![path, literal];
    forms.dedup();
    if pattern.ends_with('/') || !pattern.contains(['*', '?']) {
        forms.extend(forms.clone().iter().map(|directory| format!("{directory}/**")));
    }
    forms.iter().map(|form| glob(form, true)).collect()
}

fn check_form(typed: &str, full: &str) -> Result<(), String> {
    if typed.is_empty() {
        Err("a pattern is empty".to_owned())
    } else if full.len() > MAX_PATTERN_BYTES {
        Err(format!("{} is longer than the limit of {MAX_PATTERN_BYTES} bytes", quoted(typed)))
    } else if typed.starts_with('!') {
        Err("an exclude begins with one !, not two".to_owned())
    } else {
        Ok(())
    }
}

fn glob(pattern: &str, star_stops_at_slash: bool) -> Result<Glob, String> {
    let built = GlobBuilder::new(pattern).literal_separator(star_stops_at_slash).backslash_escape(true).build();
    built.map_err(|error| format!("{} is not a valid pattern: {}", quoted(pattern), error.kind()))
}
