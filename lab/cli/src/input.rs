//! Everything that the command reads: files, standard input, and the scenarios in them.

use std::io::{self, Read};
use std::path::{Path, PathBuf};

use clap::Args;
use lagvisor_base::error::{Error, Result};
use lagvisor_base::text;
use lagvisor_import::{Cgroup, Severity, Source};
use lagvisor_scenario::{Override, Scenario, builtin, limits};

use crate::output;
use crate::system::system;

/// How to read other tools' files.
#[derive(Args)]
pub struct ImportOptions {
    /// With another tool's file: go on where the result would differ from the real thing's
    #[arg(long)]
    pub approximate: bool,
    /// With another tool's file: refuse it for any note or warning
    #[arg(long, conflicts_with = "approximate")]
    strict: bool,
    /// The host's version of cgroups, which sets the scale of libvirt's <shares>. Default: v2
    #[arg(long, ignore_case = true)]
    pub cgroup: Option<Cgroup>,
}

/// The text of a scenario, a script or a file to import, as it would be if it had been saved plainly.
pub fn read(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    system()
        .open(path)?
        .reader
        .take(limits::FILE_BYTES + 1)
        .read_to_end(&mut bytes)
        .map_err(|it| cannot_read(path, &it))?;
    let name = path.to_string_lossy();
    let text = text::without_colours(&text::normalise(&auto_encoder::auto_encode_bytes(&bytes)));
    if bytes.len() as u64 > limits::FILE_BYTES {
        let too_large = Error::input(format!("{name} is over the limit of {} MiB", limits::FILE_BYTES >> 20));
        return Err(wrong_kind(&name, &text).unwrap_or(too_large));
    }
    if text.contains('\0') {
        let cause = format!("{name} has zero bytes: it is not text, or is UTF-16 without a byte order mark");
        return Err(Error::input(cause).help("save it as UTF-8"));
    }
    Ok(text)
}

pub fn cannot_read(path: &Path, error: &io::Error) -> Error {
    Error::input(format!("cannot read {}: {error}", path.display()))
}

/// The built-in scenario called `name`, or else the file, which may be another tool's.
///
/// Among `keys`, those of `[params]` stand in for the environment's variables.
pub fn scenario(name: &str, options: &ImportOptions, keys: &[Override]) -> Result<Scenario> {
    if builtin::text(name).is_some() {
        return Scenario::builtin(name);
    }
    let path = Path::new(name);
    if name != "-" && !name.trim_start_matches("suite/").contains('/') && system().find(path).is_none() {
        let with_extension =
            Some(format!("{name}.toml")).filter(|file| system().find(Path::new(file)).is_some());
        let known =
            builtin::ALL.iter().chain(builtin::SUITE).map(|(name, _)| name.to_string()).chain(with_extension);
        return Err(Error::input(format!("there is no scenario or file `{name}`")).suggest(name, known));
    }
    let text = read(path)?;
    match Scenario::parse(name, &text) {
        Err(_) if lagvisor_import::recognises(&text) => {
            import_sources(&[Source::new(name, text)], options, keys)
        }
        parsed => parsed.map_err(|error| wrong_kind(name, &text).unwrap_or(error)),
    }
}

/// The scenario that other tools' files make. Its notes go to standard error.
pub fn import(paths: &[PathBuf], options: &ImportOptions) -> Result<Scenario> {
    let source = |path: &PathBuf| Ok(Source::new(&path.to_string_lossy(), read(path)?));
    let sources = paths.iter().map(source).collect::<Result<Vec<_>>>()?;
    for (name, text) in sources.iter().map(|source| (source.name(), source.text())) {
        if Scenario::parse(name, text).is_ok_and(|it| it.resolve(&Default::default()).is_ok()) {
            let help = format!("use `lagvisor run {}`", text::shell_word(name));
            return Err(Error::input(format!("{name} is a scenario already")).help(help));
        }
    }
    import_sources(&sources, options, &[])
}

fn import_sources(sources: &[Source], options: &ImportOptions, keys: &[Override]) -> Result<Scenario> {
    const MOST_SHOWN: usize = 40;
    let environment = |name: &str| {
        let given = keys.iter().find(|key| key.key().eq_ignore_ascii_case(&format!("params.{name}")));
        given.map(Override::value).or_else(|| system().variable(name))
    };
    let imported = lagvisor_import::import(sources, &environment, options.cgroup)
        .map_err(|error| sources.iter().find_map(|it| wrong_kind(it.name(), it.text())).unwrap_or(error))?;

    let (refused, help) = if options.strict {
        (Severity::Note, "without --strict, this is accepted or says how it can be")
    } else {
        (Severity::Approximation, "give --approximate to go on; every output then carries this caveat")
    };
    let refusals: Vec<_> = imported.remarks.iter().filter(|remark| remark.severity >= refused).collect();
    if !refusals.is_empty() && !options.approximate {
        let lines: Vec<_> = refusals.iter().take(MOST_SHOWN).map(|remark| remark.text.as_str()).collect();
        let cause =
            if options.strict { "--strict refuses this" } else { "the result would not be the real thing's" };
        return Err(Error::input(format!("{cause}:\n  {}", lines.join("\n  "))).help(help));
    }
    // The other remarks are the scenario's caveats, of which whatever uses it warns.
    let notes = imported.remarks.iter().filter(|remark| remark.severity == Severity::Note);
    notes.take(MOST_SHOWN).for_each(|note| output::say("note", &note.text));

    let name = sources.iter().map(Source::name).collect::<Vec<_>>().join(" + ");
    let mut scenario = Scenario::parse(&format!("{name}, as imported"), &imported.text)?;
    scenario.name = name;
    Ok(scenario)
}

/// For a file that could not be used: says what it is and what to do, if it is of a known kind.
fn wrong_kind(name: &str, text: &str) -> Option<Error> {
    const TRACE_MARKS: [&str; 4] = ["# tracer: ", "sched_switch: ", "sched_wakeup: ", "sched_waking: "];
    const PROXMOX_KEYS: [&str; 7] = ["boot", "cores", "cpuunits", "memory", "net0", "scsi0", "sockets"];
    let proxmox_lines = text.lines().filter_map(|line| line.split_once(": "));
    let file = text::shell_word(name);
    let (kind, help) = if TRACE_MARKS.iter().any(|mark| text.contains(mark)) {
        ("a trace, not a scenario or a file to import", format!("use `lagvisor report {file}`"))
    } else if text.contains("\"elapsed_ns\":") {
        ("a report of lagvisor's, not a scenario", "give the scenario that it is the report of".into())
    } else if proxmox_lines.filter(|(key, _)| PROXMOX_KEYS.contains(key)).count() >= 2 {
        let help = "write it as a [[vm]], with `vcpus` (sockets times cores), `shares` (1024 for the default \
                    cpuunits) and `quota` (100ms for each CPU of cpulimit)";
        ("the configuration of a Proxmox VM, which cannot be imported", help.into())
    } else {
        return None;
    };
    Some(Error::input(format!("{name} is {kind}")).help(help))
}
