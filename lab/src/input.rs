//! Everything that the command reads: files, standard input, and the scenarios in them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use lagvisor_base::error::{Error, Result};
use lagvisor_base::text::{self, Decoder};
use lagvisor_import::Source;
use lagvisor_scenario::{Scenario, builtin, limits};

use crate::output;

/// The bytes of the file at `path`, or of standard input for `-`.
pub fn open(path: &Path) -> Result<Box<dyn Read>> {
    match path.to_str() {
        Some("-") => Ok(Box::new(io::stdin())),
        _ => Ok(Box::new(File::open(path).map_err(|error| cannot_read(path, &error))?)),
    }
}

/// The whole text of such a file, as a [`Decoder`] gives it, if the file has at most `limit` bytes.
pub fn read(path: &Path, limit: u64) -> Result<String> {
    let mut bytes = open(path)?.take(limit + 1);
    let text = io::read_to_string(Decoder::new(&mut bytes));
    if bytes.limit() == 0 {
        return Err(Error::input(format!("{} is over the limit of {} MiB", path.display(), limit >> 20)));
    }
    text.map_err(|error| cannot_read(path, &error))
}

/// What to say when reading the file at `path` has failed.
pub fn cannot_read(path: &Path, error: &io::Error) -> Error {
    Error::input(format!("cannot read {}: {error}", path.display()))
}

/// The built-in scenario called `name`, or else the file, which may be another tool's.
pub fn scenario(name: &str) -> Result<Scenario> {
    if builtin::ALL.iter().any(|(builtin, _)| *builtin == name) {
        return Scenario::builtin(name);
    }
    let path = Path::new(name);
    if name != "-" && !name.contains('/') && !path.exists() {
        let with_extension = Some(format!("{name}.toml")).filter(|file| Path::new(file).exists());
        let known = builtin::ALL.iter().map(|(name, _)| name.to_string()).chain(with_extension);
        return Err(Error::input(format!("there is no scenario or file `{name}`")).suggest(name, known));
    }
    let text = read(path, limits::FILE_BYTES)?;
    match Scenario::parse(name, &text) {
        Err(_) if text.contains("sched_switch: ") => {
            Err(Error::input(format!("{name} is a trace, not a scenario"))
                .help(format!("use `lagvisor report {}`", text::shell_word(name))))
        }
        Err(_) if lagvisor_import::recognises(&text) => import(&[Source::new(name, text)]),
        parsed => parsed,
    }
}

/// The scenario that other tools' files make. What it cannot model goes to standard error.
pub fn import(sources: &[Source]) -> Result<Scenario> {
    const MOST_SHOWN: usize = 40;
    let imported = lagvisor_import::import(sources, &|name| std::env::var(name).ok())?;
    imported.warnings.iter().take(MOST_SHOWN).for_each(|warning| output::say("warning", warning));
    if let more @ 1.. = imported.warnings.len().saturating_sub(MOST_SHOWN) {
        output::say("warning", format_args!("and {more} more, which the imported scenario lists"));
    }
    let name = sources.iter().map(Source::name).collect::<Vec<_>>().join(" + ");
    let mut scenario = Scenario::parse(&format!("{name}, as imported"), &imported.text)?;
    (scenario.name, scenario.unmodelled) = (name, imported.warnings.len());
    Ok(scenario)
}
