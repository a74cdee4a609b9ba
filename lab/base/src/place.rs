//! Where a value came from, so that an error can point at it.

use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

/// A file and its text.
#[derive(Debug)]
pub struct File {
    /// What messages call it.
    pub name: String,
    /// All of it.
    pub text: String,
}

/// Where something is.
#[derive(Clone, Debug)]
pub enum Place {
    /// Some bytes of a file.
    File(Arc<File>, Range<usize>),
    /// Anything else, such as an option on the command line.
    Named(Arc<str>),
}

impl<T: Display> From<T> for Place {
    fn from(name: T) -> Self {
        Self::Named(name.to_string().into())
    }
}

impl From<&Place> for Place {
    fn from(place: &Place) -> Self {
        place.clone()
    }
}

impl File {
    /// The number of the line that holds the byte at `offset`, from 1.
    fn line_number(&self, offset: usize) -> usize {
        self.text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1
    }
}

impl Place {
    /// Whether it is in a file, and so not on the command line.
    pub fn is_in_file(&self) -> bool {
        matches!(self, Self::File(..))
    }

    /// `file:line`, or the name.
    pub fn brief(&self) -> String {
        match self {
            Self::File(file, span) => format!("{}:{}", file.name, file.line_number(span.start)),
            Self::Named(name) => name.to_string(),
        }
    }

    /// The lines that point at it in an error. Of a span of several lines, only the first is shown.
    pub fn snippet(&self) -> String {
        let (file, span) = match self {
            Self::File(file, span) => (file, span),
            Self::Named(name) => return format!("  --> {name}"),
        };
        let start = file.text.floor_char_boundary(span.start);
        let line_start = file.text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let line = file.text[line_start..].split('\n').next().unwrap_or_default();
        let marked = start - line_start..line.floor_char_boundary(span.end.max(start) - line_start);
        let snippet = Snippet::source(line)
            .path(&file.name)
            .line_start(file.line_number(start))
            .annotation(AnnotationKind::Primary.span(marked));
        Renderer::plain().term_width(110).render(&[Group::with_level(Level::ERROR).element(snippet)])
    }
}
