//! `--html`: one page that holds its runs, its script and its style, and asks the network for nothing.
//!
//! The script and the style are the files in `web/src`. Users' text reaches the page only as JSON, which the
//! script shows only as text.

mod figures;
mod findings;
mod marks;
mod run;

use std::io::Write;

use lagvisor_analysis::story::{Names, Story};
use lagvisor_base::text::printable;
use lagvisor_report::Report;
use serde::Serialize;

use self::findings::{Finding, Findings};
use self::run::Run;
use crate::timeline::Recording;

const HTML: &str = include_str!("../../../web/src/page.html");
const STYLE: &str = include_str!("../../../web/src/page.css");

macro_rules! modules {
    ($($name:literal),*) => { &[$(include_str!(concat!("../../../web/src/", $name, ".js"))),*] };
}

/// The script's modules, each after those that it imports.
const MODULES: &[&str] = modules![
    "dom",
    "format",
    "numbers",
    "track",
    "run",
    "decisions",
    "wakers",
    "state",
    "theme",
    "modes",
    "phrases",
    "choice",
    "describe",
    "findings",
    "layout",
    "selection",
    "strips",
    "arrows",
    "chart",
    "lanes",
    "lag",
    "rate",
    "ruler",
    "gestures",
    "pane",
    "histograms",
    "figures",
    "panel",
    "picture",
    "address",
    "main"
];

/// A page, before it is written.
#[derive(Default)]
pub struct Page {
    title: String,
    subtitle: String,
    runs: Vec<Run>,
    findings: Findings,
}

/// What the script is given.
#[derive(Serialize)]
struct Data<'a> {
    title: &'a str,
    subtitle: &'a str,
    runs: &'a [Run],
    /// The most important first.
    findings: Vec<Finding>,
    /// What a task's cells hold.
    columns: Vec<&'static str>,
    /// What the command printed, or would have without `--json`.
    tables: String,
}

impl Page {
    /// Adds a run, below those that it has.
    pub fn add(&mut self, report: &Report, recording: Recording, stories: &[Story], names: &dyn Names) {
        self.title = report.about.heading(&report.name);
        self.subtitle = format!("{} on {}", lagvisor_report::machine(report), report.platform.text);
        self.findings.add(report, &recording.layout, stories, names);
        self.runs.push(Run::new(report, recording));
    }

    /// Writes it, with `tables` as they are printed.
    pub fn write(self, out: &mut impl Write, tables: &str) -> std::io::Result<()> {
        let data = Data {
            title: &self.title,
            subtitle: &self.subtitle,
            findings: self.findings.rank(&self.runs),
            runs: &self.runs,
            columns: lagvisor_report::COLUMNS.concat(),
            tables: printable(&tables.replace("\x1b[1m", "").replace("\x1b[0m", "")).into_owned(),
        };
        HTML.lines().try_for_each(|line| match line.trim() {
            "<!-- style -->" => writeln!(out, "<style>\n{STYLE}</style>"),
            "<!-- script -->" => {
                out.write_all(br#"<script id="data" type="application/json">"#)?;
                data.serialize(&mut serde_json::Serializer::with_formatter(&mut *out, ScriptSafe))?;
                writeln!(out, "</script>\n<script type=\"module\">")?;
                MODULES.iter().try_for_each(|module| out.write_all(without_imports(module).as_bytes()))?;
                writeln!(out, "</script>")
            }
            _ => writeln!(out, "{line}"),
        })
    }
}

/// `module` without its imports, so that all can be one. Their names are then shared, so no two may clash.
fn without_imports(module: &str) -> String {
    let mut importing = false;
    let kept = module.split_inclusive('\n').filter(|line| {
        let is_import = importing || line.starts_with("import ");
        importing = is_import && !line.trim_end().ends_with(';');
        !is_import
    });
    kept.collect()
}

/// Writes JSON with no `<` in it, so that no name can end the element that holds it.
struct ScriptSafe;

impl serde_json::ser::Formatter for ScriptSafe {
    fn write_string_fragment<W: ?Sized + Write>(&mut self, out: &mut W, text: &str) -> std::io::Result<()> {
        let mut pieces = text.split('<');
        out.write_all(pieces.next().unwrap_or_default().as_bytes())?;
        pieces.try_for_each(|piece| write!(out, "\\u003c{piece}"))
    }
}
