//! Links within the repository lead somewhere, and those to a line of code follow it as it moves.

use std::fs;
use std::path::Path;

/// `line`, in which each `](FILE#L7 "TEXT")` has the number of the first line of FILE that holds TEXT.
pub fn refresh(line: &str, folder: &Path) -> Result<String, String> {
    let mut parts = line.split("](");
    let mut fresh = parts.next().unwrap_or_default().to_owned();
    for part in parts {
        let (target, rest) = part.split_at(part.find([' ', ')']).unwrap_or(part.len()));
        let (file, anchor) = target.split_once('#').unwrap_or((target, ""));
        let is_code = fresh.matches('`').count() % 2 == 1;
        if !is_code && !file.contains(':') && !folder.join(file).exists() {
            return Err(format!("the link to {file} leads nowhere"));
        }
        let title = rest.strip_prefix(" \"").and_then(|rest| rest.split_once('"'));
        match title.filter(|_| !is_code && anchor.starts_with('L')) {
            Some((text, _)) => {
                let source = fs::read_to_string(folder.join(file)).map_err(|it| format!("{file}: {it}"))?;
                let index = source.lines().position(|line| line.contains(text));
                let index = index.ok_or_else(|| format!("{file} no longer has `{text}`"))?;
                fresh += &format!("]({file}#L{}{rest}", index + 1);
            }
            None => fresh += &format!("]({part}"),
        }
    }
    Ok(fresh)
}
