//! Where a value came from, so that an error can point at it.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// A file and its text.
#[derive(Debug)]
pub struct File {
    pub name: String,
    pub text: String,
}

/// Some bytes of a file, or an option on the command line.
#[derive(Clone, Debug)]
pub enum Place {
    File(Arc<File>, Range<usize>),
    Option(Arc<str>),
}

/// `file:line:column`, and then the line with the place underlined.
impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const BEFORE: usize = 60;
        const WIDTH: usize = 110;
        let (file, span) = match self {
            Self::File(file, span) => (file, span),
            Self::Option(option) => return f.write_str(option),
        };
        let (before, after) = file.text.split_at(file.text.floor_char_boundary(span.start));
        let number = before.matches('\n').count() + 1;
        let before = before.rsplit('\n').next().unwrap_or_default();
        let after = after.split('\n').next().unwrap_or_default();
        let column = before.chars().count();
        let skipped = column.saturating_sub(BEFORE);
        let line: String = before.chars().chain(after.chars()).skip(skipped).take(WIDTH).collect();
        let marked = after[..after.floor_char_boundary(span.len())].chars().count();
        let indent = " ".repeat(column - skipped);
        writeln!(f, "{}:{number}:{}", file.name, column + 1)?;
        writeln!(f, "{number:>5} | {}", line.replace('\t', " "))?;
        write!(f, "{:>5} | {indent}{}", "", "^".repeat(marked.clamp(1, WIDTH - indent.len())))
    }
}
