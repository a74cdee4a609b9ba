//! Other tools' files as one scenario: uperf, rt-app, libvirt, lscpu and hwloc.
//!
//! Each reader follows its tool's own units and defaults, and adds to one [`Draft`], which is then
//! completed and written as TOML. That text is read like any other scenario, so an import can say nothing
//! that a user could not. A reader makes a remark, with the line, on whatever it cannot model. It opens no file
//! and no connection that its input names.

#![expect(missing_docs, reason = "only the lab uses this crate")]

mod draft;
mod hwloc;
mod json;
mod layout;
mod libvirt;
mod lscpu;
mod merge;
mod rt_app;
mod source;
mod speeds;
mod uperf;
mod write;
mod xml;

use lagvisor_base::error::{Error, Result};
use lagvisor_base::text;

use self::draft::Draft;
pub use self::libvirt::shares::Cgroup;
pub use self::source::{Remark, Severity, Source};

/// The value of an environment variable.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// What some files became.
pub struct Imported {
    /// The scenario.
    pub text: String,
    /// What could not be modelled, and what was done instead.
    pub remarks: Vec<Remark>,
}

/// How a file is written. Those with a root say at which byte it starts.
enum Syntax {
    Xml(usize),
    Json(usize),
    Lscpu,
}

/// Whether `text` looks like a file of one of the tools.
pub fn recognises(text: &str) -> bool {
    syntax(text).is_some()
}

/// One scenario from all `sources`. `cgroup` is the host's version, if the user has given it.
pub fn import(sources: &[Source], environment: Environment<'_>, cgroup: Option<Cgroup>) -> Result<Imported> {
    let (mut draft, mut profiles) = (Draft::default(), Vec::new());
    for source in sources {
        let kind = read(source, &mut draft, &mut profiles)?;
        draft.origins.push(format!("{} ({kind})", source.name()));
    }
    if !profiles.is_empty() {
        uperf::read(&profiles, environment, &merge::endpoints(&mut draft), &mut draft)?;
    }
    libvirt::add_partitions(&mut draft)?;
    libvirt::shares::apply(&mut draft.vms, !draft.threads.is_empty(), cgroup)?;
    let scenario = merge::complete(draft)?;
    let remarks: Vec<Remark> = sources.iter().flat_map(Source::remarks).collect();
    Ok(Imported { text: write::scenario(&scenario, &remarks), remarks })
}

/// Adds a file to `draft`, and says what kind it is. uperf's `profiles` wait until every VM has its name.
fn read<'a>(
    source: &'a Source,
    draft: &mut Draft<'a>,
    profiles: &mut Vec<xml::Element<'a>>,
) -> Result<&'static str> {
    let known =
        "lagvisor imports uperf profiles, rt-app workloads, libvirt domains, hwloc XML and lscpu's output";
    match syntax(source.text()) {
        Some(Syntax::Xml(start)) => {
            let root = xml::parse(source, start)?;
            match (root.name.as_str(), root.child("domain")) {
                ("profile", _) => {
                    profiles.push(root);
                    Ok("uperf")
                }
                ("domain", _) => libvirt::read(&root, draft).map(|()| "libvirt"),
                ("domstatus", Some(domain)) => libvirt::read(domain, draft).map(|()| "libvirt"),
                ("topology" | "root", _) => draft.set_host(hwloc::read(&root)?).map(|()| "hwloc"),
                (name, _) => {
                    Err(root.at.error(format!("XML with the root <{name}> cannot be imported")).help(known))
                }
            }
        }
        Some(Syntax::Json(start)) => {
            let root = json::parse(source, start)?;
            if root.get("tasks").is_some() {
                rt_app::read(&root, draft).map(|()| "rt-app")
            } else if root.get("lscpu").or(root.get("cpus")).is_some() {
                draft.set_host(lscpu::read_json(&root)?).map(|()| "lscpu")
            } else {
                Err(root
                    .at
                    .error("this JSON has neither rt-app's `tasks` nor lscpu's `lscpu` or `cpus`")
                    .help(known))
            }
        }
        Some(Syntax::Lscpu) => draft.set_host(lscpu::read(source)?).map(|()| "lscpu"),
        None if source.text().trim().is_empty() => Err(Error::input(format!("{} is empty", source.name()))),
        None => Err(Error::input(format!("{} is not a kind of file that can be imported", source.name()))
            .help(format!("{known} (in English: LC_ALL=C lscpu)"))),
    }
}

fn syntax(text: &str) -> Option<Syntax> {
    let mut start = 0;
    for line in text.split_inclusive('\n') {
        let content = line.trim_start();
        let at = start + line.len() - content.len();
        if content.starts_with('<') {
            return Some(Syntax::Xml(at));
        } else if ["{", "/*", "//"].iter().any(|opening| content.starts_with(opening)) {
            return Some(Syntax::Json(at));
        } else if lscpu::recognises(line) {
            return Some(Syntax::Lscpu);
        } else if !text::is_prompt(line) && (content.starts_with('[') || is_assignment(content)) {
            // A scenario, some of whose steps would pass for JSON.
            return None;
        }
        start += line.len();
    }
    None
}

fn is_assignment(line: &str) -> bool {
    let is_key = |key: &str| key.trim().chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
    line.split_once('=').is_some_and(|(key, value)| is_key(key) && value.trim().starts_with(['"', '[']))
}
