//! A file that is being imported, and places in it: where errors and remarks point.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Display;
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use lagvisor_base::error::{Error, Result};
use lagvisor_base::place::{File, Place};
use lagvisor_base::text;
use lagvisor_scenario::{cpu_list, values};
use lagvisor_sched::{CpuId, CpuSet};

/// How far a difference between a file and its scenario bears on the result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// Not at all.
    Note,
    /// The file leaves something open, and the likeliest reading is taken.
    Assumption,
    /// The file asks for something that is not modelled, so the result would differ from the real thing's.
    Approximation,
}

/// One such difference.
pub struct Remark {
    pub severity: Severity,
    /// The file, the line, and what is done there.
    pub text: String,
}

/// A file, and the remarks about it so far.
pub struct Source {
    file: Arc<File>,
    /// Where each line starts.
    lines: Vec<usize>,
    /// Each remark's lines.
    remarks: RefCell<BTreeMap<(Severity, String), BTreeSet<usize>>>,
}

/// Some bytes of a source.
#[derive(Clone, Copy)]
pub struct At<'a> {
    source: &'a Source,
    start: usize,
    end: usize,
}

impl Source {
    /// The file that messages call `name`.
    pub fn new(name: &str, text: String) -> Self {
        let lines = [0].into_iter().chain(text.match_indices('\n').map(|(end, _)| end + 1)).collect();
        Self { file: Arc::new(File { name: name.to_owned(), text }), lines, remarks: RefCell::default() }
    }

    pub fn name(&self) -> &str {
        &self.file.name
    }

    pub fn text(&self) -> &str {
        &self.file.text
    }

    pub(super) fn at(&self, Range { start, end }: Range<usize>) -> At<'_> {
        At { source: self, start, end }
    }

    /// The lines among `bytes` that are not blank, trimmed, each with its place.
    pub(super) fn lines(&self, bytes: Range<usize>) -> impl Iterator<Item = (&str, At<'_>)> {
        let mut next = bytes.start;
        self.text().get(bytes).unwrap_or_default().split_inclusive('\n').filter_map(move |line| {
            let (start, content) = (next + line.len() - line.trim_start().len(), line.trim());
            next += line.len();
            (!content.is_empty()).then(|| (content, self.at(start..start + content.len())))
        })
    }

    /// Notes any text around a `document`.
    pub(super) fn check_around(&self, document: Range<usize>) {
        for (line, at) in self.lines(0..document.start).chain(self.lines(document.end..self.text().len())) {
            if !is_comment_or_prompt(line) {
                at.note("this text is outside the document, and is left out");
            }
        }
    }

    /// Each remark once, in the order of their first lines.
    pub(super) fn remarks(&self) -> Vec<Remark> {
        const MOST_LINES: usize = 12;
        let describe = |((severity, message), lines): (&(Severity, String), &BTreeSet<usize>)| {
            let first = *lines.first()?;
            let others: Vec<_> = lines.iter().skip(1).take(MOST_LINES).map(usize::to_string).collect();
            let also = match lines.len() - 1 {
                0 => String::new(),
                1 => format!(" (also line {})", others[0]),
                2..=MOST_LINES => format!(" (also lines {})", others.join(", ")),
                all => format!(" (also lines {} and {} more)", others.join(", "), all - MOST_LINES),
            };
            Some((first, format!("{}:{first}: {message}{also}", self.name()), *severity))
        };
        let sorted: BTreeSet<_> = self.remarks.borrow().iter().filter_map(describe).collect();
        sorted.into_iter().map(|(_, text, severity)| Remark { severity, text }).collect()
    }
}

/// Whether `line` is a comment, or what a copy from a terminal or a web page brings along.
pub fn is_comment_or_prompt(line: &str) -> bool {
    text::is_prompt(line) || line.starts_with("```") || line == "#" || line.starts_with("# ")
}

impl At<'_> {
    /// The name of its file.
    pub fn file(&self) -> &str {
        self.source.name()
    }

    pub fn line(self) -> usize {
        self.source.lines.partition_point(|&start| start <= self.start)
    }

    /// Says what is done differently here.
    pub fn remark(self, severity: Severity, message: impl Into<String>) {
        self.source.remarks.borrow_mut().entry((severity, message.into())).or_default().insert(self.line());
    }

    pub fn note(self, message: impl Into<String>) {
        self.remark(Severity::Note, message);
    }

    pub fn assume(self, message: impl Into<String>) {
        self.remark(Severity::Assumption, message);
    }

    pub fn approximate(self, message: impl Into<String>) {
        self.remark(Severity::Approximation, message);
    }

    /// An input error here.
    pub fn error(self, cause: impl Into<String>) -> Error {
        self.locate(Error::input(cause))
    }

    /// Places `error` here.
    pub fn locate(self, error: Error) -> Error {
        error.at(Place::File(Arc::clone(&self.source.file), self.start..self.end))
    }

    /// The whole number `text`, which was found here.
    pub fn integer<T>(self, text: &str, range: RangeInclusive<T>) -> Result<T>
    where
        T: TryFrom<i128> + PartialOrd + Display,
    {
        values::integer(range)(text.trim()).map_err(|error| self.locate(error))
    }

    /// The list of CPUs `text`, which was found here.
    pub fn cpus(self, text: &str) -> Result<CpuSet> {
        let numbers = cpu_list(text, None).map_err(|error| self.locate(error))?;
        Ok(numbers.into_iter().map(|number| CpuId(number as u16)).collect())
    }
}
