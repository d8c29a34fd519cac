//! Lists: tabs between the columns for a program, and a table for a person.

use std::collections::HashMap;
use std::io::{IsTerminal, stdout};

use anstyle::{AnsiColor, Style};
use clap::Args;
use knotless_core::check::Status;
use knotless_core::oid::Oid;
use knotless_core::text;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

use super::terminal::{self, paint, say};

#[derive(Args, Clone, Copy, Default)]
pub struct Format {
    /// Print an array of objects
    #[arg(long)]
    pub json: bool,
}

pub struct Cell {
    text: String,
    /// For a terminal.
    brief: Option<String>,
    style: Style,
}

impl Cell {
    /// Whatever the text has, it stays in its column.
    pub fn new(text: impl AsRef<str>, max: usize) -> Self {
        Self { text: text::line(text.as_ref(), max), brief: None, style: Style::new() }
    }

    pub fn of(value: impl ToString) -> Self {
        Self::new(value.to_string(), 300)
    }

    pub fn commit(commit: &Oid) -> Self {
        Self::of(commit).or_briefly(commit.short())
    }

    pub fn status(status: Status) -> Self {
        Self::of(status).coloured(terminal::colour(status))
    }

    pub fn or_briefly(self, brief: impl Into<String>) -> Self {
        Self { brief: Some(brief.into()), ..self }
    }

    pub fn coloured(self, colour: AnsiColor) -> Self {
        Self { style: colour.on_default(), ..self }
    }

    fn shown(&self) -> &str {
        self.brief.as_ref().unwrap_or(&self.text)
    }
}

pub struct Table<const N: usize> {
    headings: [&'static str; N],
    rows: Vec<[Cell; N]>,
    objects: Vec<Value>,
    /// By the number of the row that each is under, from 1.
    notes: HashMap<usize, String>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&'static str; N]) -> Self {
        Self { headings, rows: Vec::new(), objects: Vec::new(), notes: HashMap::new() }
    }

    pub fn add(&mut self, row: [Cell; N], object: Value) {
        self.rows.push(row);
        self.objects.push(object);
    }

    /// A line under the last row, on a terminal alone.
    pub fn note(&mut self, note: Option<String>) {
        self.notes.extend(note.map(|note| (self.rows.len(), text::line(&note, 2000))));
    }

    pub fn print(self, format: Format) {
        if format.json {
            say!("{:#}", Value::from(self.objects));
        } else if !stdout().is_terminal() {
            self.rows.iter().for_each(|row| say!("{}", row.each_ref().map(|cell| &*cell.text).join("\t")));
        } else if !self.rows.is_empty() {
            self.aligned().iter().for_each(|line| say!("{line}"));
        }
    }

    fn aligned(&self) -> Vec<String> {
        let headings = self.headings.map(|heading| Cell { style: Style::new().dimmed(), ..Cell::of(heading) });
        let rows = || std::iter::once(&headings).chain(&self.rows);
        let widths: [usize; N] =
            std::array::from_fn(|column| rows().map(|row| row[column].shown().width()).max().unwrap_or(0));
        let padded = |(cell, width): (&Cell, usize)| {
            paint(cell.style, cell.shown()) + &" ".repeat(width - cell.shown().width() + 2)
        };
        let mut lines = Vec::new();
        for (number, row) in rows().enumerate() {
            lines.push(row.iter().zip(widths).map(padded).collect::<String>().trim_end().to_owned());
            let indented = |note: &String| " ".repeat(widths[0] + 2) + &paint(Style::new().dimmed(), note);
            lines.extend(self.notes.get(&number).map(indented));
        }
        lines
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn columns_line_up_whatever_their_characters_width() {
        let mut table = Table::new(["A", "B"]);
        table.add([Cell::of("日本語"), Cell::of("x")], Value::Null);
        table.add([Cell::of("long text").or_briefly("é"), Cell::of("y")], Value::Null);

        assert_eq!(table.aligned()[1..], ["日本語  x", "é       y"]);
    }
}
