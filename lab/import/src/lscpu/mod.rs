//! What `lscpu` prints: its summary, its table of CPUs (`-p` or `-e`), or both; as text or as JSON.
//!
//! The table says exactly which CPUs share what. The summary only counts them, so it is the last resort.

mod summary;
mod table;

use lagvisor_base::error::Result;

use self::summary::Summary;
use self::table::Table;
use super::json::Json;
use super::layout::{Host, Layout};
use super::source::{At, Source, is_comment_or_prompt};

/// Whether only lscpu would print `line`.
pub fn recognises(line: &str) -> bool {
    let field = line.split_once(':').map(|(field, _)| field.trim());
    field.is_some_and(|field| field.eq_ignore_ascii_case("cpu(s)")) || Table::from_header(line).is_some()
}

pub fn read(source: &Source) -> Result<Host<'_>> {
    let (mut summary, mut tables) = (Summary::default(), Vec::<(Table<'_>, At<'_>)>::new());
    for (line, at) in source.lines(0..source.text().len()) {
        match (Table::from_header(line), tables.last_mut()) {
            (Some(table), _) => tables.push((table, at)),
            _ if is_comment_or_prompt(line) && !line.contains(": ") => {}
            (None, Some((table, _))) if table.fits(line) => table.add_line(line, at)?,
            (None, table) => match line.split_once(':') {
                Some((field, value)) => summary.extend([(field, value, at)]),
                // A long value of the summary goes on over several lines.
                None if table.is_none() => {}
                None => at.assume("this line is neither a row of the table nor a field, and is left out"),
            },
        }
    }
    // The table of `--physical` may follow, with the same CPUs under the platform's own numbers.
    let mut tables = tables.into_iter();
    let first = tables.next();
    for (other, at) in tables {
        if first.as_ref().is_some_and(|(first, _)| first.rows() != other.rows()) {
            at.assume("only the first table is read");
        }
    }
    host(&summary, first, source.at(0..0))
}

pub fn read_json<'a>(root: &Json<'a>) -> Result<Host<'a>> {
    fn flatten<'a>(entries: &Json<'a>, summary: &mut Summary<'a>) -> Result<()> {
        entries.items()?.iter().try_for_each(|entry| {
            let [field, value] = ["field", "data"].map(|key| entry.read(key, Json::text));
            summary.extend([(field?.unwrap_or_default(), value?.unwrap_or_default(), entry.at)]);
            entry.read("children", |children| flatten(children, summary)).map(drop)
        })
    }
    let mut summary = Summary::default();
    root.read("lscpu", |entries| flatten(entries, &mut summary))?;
    host(&summary, root.read("cpus", |rows| Ok((Table::from_json(rows)?, rows.at)))?, root.at)
}

fn host<'a>(summary: &Summary<'a>, table: Option<(Table<'a>, At<'a>)>, top: At<'a>) -> Result<Host<'a>> {
    let nodes = summary.count("numa node(s)")?;
    let Some((table, at)) = table else {
        let at = summary.at("cpu(s)").unwrap_or(top);
        let (cpus, is_guess) = summary.cpus(at)?;
        let layout = Layout::new(cpus, at)?;
        return Ok(Host { speeds: summary.speeds(&layout.numbers()), layout, nodes, is_guess, at });
    };
    let cpus = table.cpus(summary.has_one_thread_a_core(), at)?;
    let speeds = table.speeds(&cpus, at);
    let layout = Layout::new(cpus, at)?;
    let speeds = speeds.unwrap_or_else(|| summary.speeds(&layout.numbers()));
    if summary.online()?.is_some_and(|online| online != layout.numbers()) {
        at.assume("the summary has other CPUs online than this table, which is used");
    }
    if let Some(books) = summary.at("socket(s) per book").filter(|_| !table.has("book"))
        && summary.count("socket(s) per book")? > Some(1)
    {
        books.note(
            "the table does not say which sockets share a book, so books are left out; `lscpu -e` does",
        );
    }
    Ok(Host { layout, nodes, is_guess: false, speeds, at })
}
