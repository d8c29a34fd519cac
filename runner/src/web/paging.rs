//! A long list, a page at a time.

use maud::{Markup, html};

use super::filter::filled;
use super::parts::{Refusal, number};

pub const PER_PAGE: usize = 40;

pub struct Paged<'a, T> {
    pub shown: &'a [T],
    /// From 1.
    number: usize,
    total: usize,
}

impl<'a, T> Paged<'a, T> {
    pub fn new(all: &'a [T], page: &str) -> Result<Self, Refusal> {
        let number = filled(page).map_or(Ok(1), |given| number("page", given))?;
        let last = all.len().div_ceil(PER_PAGE).max(1);
        if number > last as u64 {
            return Err(Refusal::Missing("page", format!("There is no page {number}: the last is page {last}.")));
        }

        let number = number as usize;
        Ok(Self { shown: all.chunks(PER_PAGE).nth(number - 1).unwrap_or_default(), number, total: all.len() })
    }

    pub fn navigation(&self, address: impl Fn(usize) -> String) -> Markup {
        let before = (self.number - 1) * PER_PAGE;
        let last = before + self.shown.len();
        html! {
            @if self.total > 0 {
                nav #paging aria-label="Pages" {
                    span.quiet { (before + 1) " to " (last) " of " (self.total) }
                    @if before > 0 { a rel="prev" href=(address(self.number - 1)) { "Newer" } }
                    @if last < self.total { a rel="next" href=(address(self.number + 1)) { "Older" } }
                }
            }
        }
    }
}
