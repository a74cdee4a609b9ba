//! Reads a page of Markdown, runs its commands in order, and writes it again with what they print now.

use std::fs;
use std::path::Path;

use super::shell::{Ran, Shell};
use super::{excerpt, links, repository};

type Result<T> = std::result::Result<T, String>;

/// The comments above a block.
#[derive(Default)]
struct Marks<'a> {
    not_run: bool,
    varies: bool,
    /// The status of the block's last command.
    exit: i32,
    file: Option<&'a str>,
    quote: Option<&'a str>,
}

impl<'a> Marks<'a> {
    fn add(&mut self, key: &str, value: &'a str) -> Result<()> {
        match key {
            "not run" | "varies" if value.is_empty() => return Err(format!("say why: `{key}: REASON`")),
            "not run" => self.not_run = true,
            "varies" => self.varies = true,
            "exit" => self.exit = value.parse().map_err(|_| format!("`{value}` is no exit status"))?,
            "file" => self.file = Some(value),
            "quote" => self.quote = Some(value),
            _ => return Err(format!("`{key}` is no mark; they are listed in docs/examples.md")),
        }
        Ok(())
    }
}

/// The page as it should be, and what is wrong on which line. Its links start from `folder`.
pub fn refresh(text: &str, shell: &Shell<'_>, folder: &Path) -> (String, Vec<(usize, String)>) {
    let (mut page, mut errors, mut marks) = (Vec::<String>::new(), Vec::new(), Marks::default());
    let lines: Vec<_> = text.lines().collect();
    let mut next = 0;
    while let Some(&line) = lines.get(next) {
        next += 1;
        let (number, trimmed) = (next, line.trim());
        let mut note = |error| errors.push((number, error));
        let comment = trimmed.strip_prefix("<!--").and_then(|rest| rest.strip_suffix("-->"));
        let mark =
            comment.map(|it| it.split_once(':').unwrap_or((it, ""))).map(|(k, v)| (k.trim(), v.trim()));
        let language = trimmed.trim_start_matches('`');
        let closer = match mark {
            Some(("output", _)) => "<!-- end -->",
            None if trimmed.starts_with("```") => &trimmed[..trimmed.len() - language.len()],
            Some((key, value)) => {
                marks.add(key, value).unwrap_or_else(note);
                page.push(line.into());
                continue;
            }
            None => {
                page.push(links::refresh(line, folder).map_err(note).unwrap_or_else(|()| line.into()));
                marks = if trimmed.is_empty() { marks } else { Marks::default() };
                continue;
            }
        };
        page.push(line.into());
        let Some(length) = lines[next..].iter().position(|line| line.trim() == closer) else {
            note(format!("this has no closing {closer}"));
            continue;
        };
        let (body, indent) = (&lines[next..next + length], &line[..line.len() - line.trim_start().len()]);
        let inner: Vec<_> = body.iter().map(|line| line.strip_prefix(indent).unwrap_or(line)).collect();
        let marks = std::mem::take(&mut marks);
        let fresh = match mark {
            Some((_, command)) => table(command, &inner, &marks, shell),
            None => block(language, &inner, &marks, shell),
        };
        let fresh = fresh.map_err(note).unwrap_or_else(|()| owned(&inner));
        page.extend(
            fresh.iter().map(|line| if line.is_empty() { String::new() } else { format!("{indent}{line}") }),
        );
        page.push(lines[next + length].into());
        next += length + 1;
    }
    (page.join("\n") + "\n", errors)
}

fn owned(lines: &[&str]) -> Vec<String> {
    lines.iter().map(|&line| line.into()).collect()
}

/// Markdown that a command prints.
fn table(command: &str, shown: &[&str], marks: &Marks<'_>, shell: &Shell<'_>) -> Result<Vec<String>> {
    let printed = output(command, marks, true, shell)?.filter(|_| !marks.varies || shown.is_empty());
    Ok(printed.map_or(owned(shown), |text| text.lines().map(|line| line.trim_end().into()).collect()))
}

fn block(language: &str, body: &[&str], marks: &Marks<'_>, shell: &Shell<'_>) -> Result<Vec<String>> {
    if let Some(name) = marks.file {
        shell.save(name, &(body.join("\n") + "\n"))?;
    }
    match (language, marks.quote) {
        (_, Some(path)) => {
            let source = fs::read_to_string(repository().join(path)).map_err(|it| format!("{path}: {it}"))?;
            excerpt::quote(body, &source).map_err(|error| format!("{path}: {error}"))
        }
        _ if marks.file.is_some() => Ok(owned(body)),
        ("console", _) => session(body, marks, shell),
        ("sh" | "bash" | "shell", _) => {
            let script = body.join("\n").replace("\\\n", "");
            let commands: Vec<_> = script.lines().filter(|line| !line.trim().is_empty()).collect();
            for (index, command) in commands.iter().enumerate() {
                output(command, marks, index + 1 == commands.len(), shell)?;
            }
            Ok(owned(body))
        }
        _ if !marks.not_run && body.first().is_some_and(|line| line.starts_with("$ ")) => {
            Err("a block of commands must be `console` or `sh`, so that it is run".into())
        }
        _ => Ok(owned(body)),
    }
}

/// Commands after `$ `, each with its output.
fn session(body: &[&str], marks: &Marks<'_>, shell: &Shell<'_>) -> Result<Vec<String>> {
    let mut fresh = Vec::new();
    let mut exchanges = body.chunk_by(|_, next| !next.starts_with("$ ")).peekable();
    while let Some(exchange) = exchanges.next() {
        let continued = exchange.iter().take_while(|line| line.ends_with('\\')).count();
        let (typed, shown) = exchange.split_at(exchange.len().min(continued + 1));
        let command = typed.join("\n").replace("\\\n", "");
        let command = command.strip_prefix("$ ").ok_or("a `console` block starts with `$ `")?;
        let gap = shown.iter().rev().take_while(|line| line.is_empty()).count();
        let (shown, gap) = shown.split_at(shown.len() - gap);
        fresh.extend(owned(typed));
        fresh.extend(match output(command, marks, exchanges.peek().is_none(), shell)? {
            Some(printed) if !marks.varies || shown.is_empty() => {
                excerpt::follow(shown, &printed).map_err(|error| format!("`{command}`: {error}"))?
            }
            _ => owned(shown),
        });
        fresh.extend(owned(gap));
    }
    Ok(fresh)
}

/// What `command` prints, unless it is not run.
fn output(command: &str, marks: &Marks<'_>, is_last: bool, shell: &Shell<'_>) -> Result<Option<String>> {
    let (ran, expected) = match marks.not_run {
        true => (shell.parse(command), 0),
        false => (shell.run(command), if is_last { marks.exit } else { 0 }),
    };
    match ran {
        None => Ok(None),
        Some(Ran { status, text }) if status == Some(expected) => Ok(Some(text).filter(|_| !marks.not_run)),
        Some(Ran { status, text }) => {
            let status = status.map_or("a signal".into(), |status| format!("status {status}"));
            let lines: Vec<_> = text.lines().collect();
            let end = lines[lines.len().saturating_sub(8)..].join("\n    ");
            Err(format!("`{command}` ended with {status}, not {expected}\n    {end}"))
        }
    }
}

mod tests {
    use super::super::shell::Cache;
    use super::*;

    fn refreshed(page: &str) -> (String, Vec<(usize, String)>) {
        refresh(page, &Shell::new(&Cache::default()), repository())
    }

    #[test]
    fn stale_output_and_tables_are_written_anew() {
        let page = |shown: &str| {
            let file = "<!-- file: a -->\n```toml\nnew\n```\n";
            format!(
                "{file}```console\n$ cat a\n{shown}\n```\n<!-- output: cat a -->\n{shown}\n<!-- end -->\n"
            )
        };
        assert_eq!(refreshed(&page("old")), (page("new"), vec![]));
    }

    #[test]
    fn no_command_escapes_without_a_mark_and_a_reason() {
        for page in [
            "```sh\nfalse\n```",
            "```text\n$ true\n```",
            "<!-- varies: it does -->\n```console\n$ false\nno\n```",
            "<!-- not run -->\n```sh\ntrue\n```",
            "<!-- not run: slow -->\n```sh\nlagvisor run --no-such-option | wc\n```",
            "<!-- exit: 2 -->\n```sh\ntrue\n```",
            "[gone](no/such/file.md)",
        ] {
            assert_eq!(refreshed(page).1.len(), 1, "{page}");
        }
    }
}
