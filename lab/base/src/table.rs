//! Aligned columns of text, for a terminal or as CSV.

use std::fmt;

use textwrap::core::display_width;

use crate::terminal::bold;
use crate::text::{one_line, printable};

/// Rows under a heading. A column with nothing in it is left out.
pub struct Table {
    /// The heading first. A title that starts with `<` is that of a column of text, set flush left.
    rows: Vec<Vec<String>>,
    /// The rows that are set in bold.
    headings: Vec<usize>,
}

impl Table {
    /// A table with these titles, and no rows yet.
    pub fn new(titles: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self {
            rows: vec![titles.into_iter().map(|title| one_line(&title.into())).collect()],
            headings: vec![0],
        }
    }

    /// Adds a row, which may be short.
    pub fn row(&mut self, cells: impl IntoIterator<Item = String>) {
        self.rows.push(cells.into_iter().map(|cell| one_line(&cell)).collect());
    }

    /// Starts a new part, with the same columns.
    pub fn heading(&mut self, title: &str) {
        self.row([]);
        self.headings.push(self.rows.len());
        self.row([title.to_owned()]);
    }

    /// The columns that its widest line takes on a terminal.
    pub fn width(&self) -> usize {
        self.to_string().lines().map(display_width).max().unwrap_or(0)
    }

    /// Whether it has nothing but its heading.
    pub fn is_empty(&self) -> bool {
        self.rows.len() == 1
    }
}

impl fmt::Display for Table {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |rows: &[Vec<String>], column: usize| {
            let cells = rows.iter().filter_map(|row| row.get(column));
            cells.map(|cell| display_width(cell)).max().unwrap_or(0)
        };
        let columns: Vec<_> = (self.rows[0].iter().enumerate())
            .filter(|&(column, _)| width(&self.rows[1..], column) > 0)
            .map(|(column, title)| {
                let (left, title) = title.strip_prefix('<').map_or((false, &**title), |title| (true, title));
                (column, left, title, width(&self.rows[1..], column).max(display_width(title)))
            })
            .collect();
        for (index, row) in self.rows.iter().enumerate() {
            let cells = columns.iter().map(|&(column, left, title, width)| {
                let cell = if index == 0 { title } else { row.get(column).map_or("", String::as_str) };
                let padding = " ".repeat(width - display_width(cell));
                if left { format!("{cell}{padding}") } else { format!("{padding}{cell}") }
            });
            let line = cells.collect::<Vec<_>>().join("  ");
            let line = line.trim_end();
            writeln!(f, "{}", if self.headings.contains(&index) { bold(line) } else { line.into() })?;
        }
        Ok(())
    }
}

/// One line of CSV. Text that a spreadsheet would run as a formula gets an apostrophe first.
pub fn csv_line(cells: impl IntoIterator<Item = String>) -> String {
    let field = |cell: String| {
        let cell = printable(&cell).into_owned();
        let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
        let is_formula = cell.trim_start().starts_with(['=', '+', '-', '@']) && !is_number;
        let cell = if is_formula { format!("'{cell}") } else { cell };
        if cell.contains([',', ';', '"', '\n']) { format!("\"{}\"", cell.replace('"', "\"\"")) } else { cell }
    };
    cells.into_iter().map(field).collect::<Vec<_>>().join(",") + "\n"
}

/// The paragraphs of `text`, filled to the width of a page, with `indent` before each line.
pub fn fill(text: &str, indent: &str) -> String {
    let paragraphs: Vec<_> =
        text.split("\n\n").map(|paragraph| wrap(paragraph, 100, indent).join("\n")).collect();
    paragraphs.join("\n\n")
}

/// The words of `text` in lines of `width` columns, each of which starts with `prefix`.
pub fn wrap(text: &str, width: usize, prefix: &str) -> Vec<String> {
    let words: Vec<_> = text.split_whitespace().map(printable).collect();
    if words.is_empty() {
        return Vec::new();
    }
    let options = textwrap::Options::new(width)
        .initial_indent(prefix)
        .subsequent_indent(prefix)
        .break_words(false)
        .word_separator(textwrap::WordSeparator::AsciiSpace)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .wrap_algorithm(textwrap::WrapAlgorithm::FirstFit);
    textwrap::wrap(&words.join(" "), options).into_iter().map(String::from).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text_in_csv() {
        let cells = ["-5", "=1+1", "0-3,8", "a \"b\""].map(String::from);
        assert_eq!(csv_line(cells), "-5,'=1+1,\"0-3,8\",\"a \"\"b\"\"\"\n");
    }
}
