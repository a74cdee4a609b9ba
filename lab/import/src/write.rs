//! A completed draft as TOML that a person can read and edit. Text from the files stays text: it is quoted
//! in values, and cannot end a comment.

use lagvisor_base::table::wrap;
use lagvisor_base::text::one_line;
use lagvisor_sched::CpuSet;

use super::draft::{Pin, Step, Thread, Vm};
use super::layout::Layout;
use super::merge::Merged;
use super::source::{Remark, Severity};

const WIDTH: usize = 110;

pub fn scenario(scenario: &Merged<'_>, remarks: &[Remark]) -> String {
    let mut out = Toml::default();
    out.comment(&format!("Imported from {}.", scenario.origins.join(", ")));
    let (notes, caveats): (Vec<_>, Vec<_>) =
        remarks.iter().partition(|remark| remark.severity == Severity::Note);
    if !notes.is_empty() {
        out.0 += "#\n# Notes, which do not bear on the result:\n";
        notes.iter().for_each(|note| out.comment(&format!("- {}", note.text)));
    }
    out.0 += "\nversion = 1\n";
    if !caveats.is_empty() {
        out.key(
            "caveats",
            &array(caveats.iter().map(|caveat| Item::Value(quoted(&caveat.text))).collect(), ""),
        );
    }
    let all_threads = || scenario.threads.iter().chain(scenario.vms.iter().flat_map(|vm| &vm.threads));
    let some_end = all_threads().any(|thread| thread.repeat.is_some());
    match &scenario.length {
        Some(length) => {
            out.key("duration", &quoted(&length.text));
            if length.ends_threads && some_end {
                out.key("until", "\"duration\"");
            }
        }
        None if some_end => {
            out.comment("No file gives a duration: the run ends when the threads with a `repeat` have.")
        }
        None => out.0 += "duration = \"2s\"  # No file gives one.\n",
    }
    if !scenario.params.is_empty() {
        out.table(
            "[params]",
            "The profile's variables that --set and --vary can change. The others were filled in.",
        );
        scenario.params.iter().for_each(|(name, value)| out.key(name, &quoted(value)));
    }
    out.table("[host]", &scenario.host_comment);
    out.topology(&scenario.host);
    for (cpus, hundredths) in &scenario.speeds {
        out.key(&format!("speeds.{}", quoted(cpus)), &format!("0.{hundredths:02}"));
    }
    out.inheritance("[sched]", scenario.inheritance);
    for (name, parent) in &scenario.groups.tables {
        out.table("[[group]]", "");
        out.key("name", &quoted(name));
        parent.iter().for_each(|parent| out.key("parent", &quoted(parent)));
    }
    scenario.threads.iter().for_each(|thread| out.thread("[[thread]]", thread));
    scenario.vms.iter().for_each(|vm| out.vm(vm));
    if scenario.has_traffic {
        out.table("[score]", "");
        out.key("metric", "\"throughput\"");
    }
    out.0
}

pub fn quoted(text: impl ToString) -> String {
    format!("\"{}\"", one_line(&text.to_string()).replace('\\', "\\\\").replace('"', "\\\""))
}

/// `text` as lines of comment.
fn comment(text: &str, indent: &str) -> Vec<String> {
    wrap(text, WIDTH, &format!("{indent}# "))
}

/// The `values` of an array in lines of `width`. A value may hold spaces, and is never split.
fn fill(values: Vec<String>, width: usize) -> Vec<String> {
    let mut lines: Vec<String> = Vec::new();
    for value in values {
        match lines.last_mut() {
            Some(line) if line.len() + value.len() < width && !value.contains('\n') => {
                *line += &format!(" {value}")
            }
            _ => lines.push(value),
        }
    }
    lines
}

/// An item of an array.
enum Item {
    Value(String),
    Comment(String),
}

/// An array on one line if it is short, and otherwise on several, which are indented past `indent`.
fn array(items: Vec<Item>, indent: &str) -> String {
    let values =
        items.iter().map(|item| if let Item::Value(value) = item { Some(value.as_str()) } else { None });
    let line = values.collect::<Option<Vec<_>>>().map(|values| values.join(", "));
    if let Some(line) = line.filter(|line| line.len() + indent.len() < WIDTH - 30 && !line.contains('\n')) {
        return format!("[{line}]");
    }
    let (inner, mut lines, mut run) = (format!("{indent}  "), Vec::new(), Vec::new());
    for item in items.into_iter().chain([Item::Comment(String::new())]) {
        match item {
            Item::Value(value) => run.push(value + ","),
            Item::Comment(text) => {
                let filled = fill(std::mem::take(&mut run), WIDTH - inner.len());
                lines
                    .extend(filled.iter().map(|line| format!("{inner}{line}")).chain(comment(&text, &inner)));
            }
        }
    }
    format!("[\n{}\n{indent}]", lines.join("\n"))
}

fn steps(list: &[Step<'_>], indent: &str) -> String {
    let block = |head: String, inner: &[Step<'_>]| {
        Item::Value(format!("{{ {head}, steps = {} }}", steps(inner, &format!("{indent}  "))))
    };
    let item = |step: &Step<'_>| match step {
        Step::Plain(text) => Item::Value(quoted(text)),
        Step::Cpus(pin) => Item::Value(quoted(format!("cpus {}", cpus(pin.as_ref())))),
        Step::Repeat(times, inner) => block(format!("repeat = {times}"), inner),
        Step::For(time, inner) => block(format!("for = \"{time}\""), inner),
        Step::Note(text) => Item::Comment(text.clone()),
    };
    array(list.iter().map(item).collect(), indent)
}

fn cpus(pin: Option<&Pin<'_>>) -> String {
    pin.map_or("all".into(), |pin| pin.cpus.to_string())
}

#[derive(Default)]
struct Toml(String);

impl Toml {
    fn comment(&mut self, text: &str) {
        self.0.extend(comment(text, "").into_iter().map(|line| line + "\n"));
    }

    fn table(&mut self, header: &str, comment: &str) {
        self.0.push('\n');
        self.comment(comment);
        self.0 += &format!("{header}\n");
    }

    fn key(&mut self, key: &str, value: &str) {
        self.0 += &format!("{key} = {value}\n");
    }

    fn keys(&mut self, keys: &[(&str, String)]) {
        keys.iter().for_each(|(key, value)| self.key(key, value));
    }

    fn inheritance(&mut self, header: &str, is_on: bool) {
        if is_on {
            self.table(header, "");
            self.key("inheritance", "true");
        }
    }

    fn pin(&mut self, key: &str, pin: Option<&Pin<'_>>) {
        pin.inspect(|pin| self.key(key, &quoted(&pin.cpus)));
    }

    fn topology(&mut self, layout: &Layout) {
        if let Some([sockets, cores, threads]) = layout.shape() {
            return self.key("topology", &format!("\"{sockets}x{cores}x{threads}\""));
        }
        self.key("topology.cpus", &quoted(layout.numbers()));
        let mut parts = layout.parts();
        parts.cores.retain(|core| core.len() > 1);
        let levels: [(_, &[CpuSet], _); 4] = [
            ("cores", &parts.cores, !parts.cores.is_empty()),
            ("caches", &parts.caches, parts.caches != parts.sockets),
            ("sockets", &parts.sockets, parts.sockets.len() > 1),
            ("nodes", &parts.nodes, parts.nodes != parts.sockets),
        ];
        for (key, sets, _) in levels.into_iter().filter(|level| level.2) {
            self.key(
                &format!("topology.{key}"),
                &array(sets.iter().map(|set| Item::Value(quoted(set))).collect(), ""),
            );
        }
    }

    fn thread(&mut self, header: &str, thread: &Thread<'_>) {
        self.table(header, &thread.comment);
        self.key("name", &quoted(&thread.name));
        if let Some(param) = &thread.count_param {
            self.key("count", &quoted(param));
        } else if thread.count != 1 {
            self.key("count", &thread.count.to_string());
        }
        self.keys(&thread.keys);
        self.pin("cpus", thread.cpus.as_ref());
        if !thread.setup.is_empty() {
            self.key("setup", &steps(&thread.setup, ""));
        }
        self.key("steps", &steps(&thread.steps, ""));
        if let Some(passes) = thread.repeat {
            self.key("repeat", &thread.repeat_param.as_ref().map_or(passes.to_string(), quoted));
        }
    }

    fn vm(&mut self, vm: &Vm<'_>) {
        self.table("[[vm]]", &vm.comment);
        self.key("name", &quoted(&vm.name));
        self.key("vcpus", &vm.layout.count().to_string());
        if vm.layout.shape() != Some([1, vm.layout.count(), 1]) {
            self.topology(&vm.layout);
        }
        self.keys(&vm.keys);
        let mut workers = vm.worker_cpus.as_ref();
        if vm.pins.iter().any(Option::is_some) {
            let pin = |pin: &Option<Pin<'_>>| Item::Value(quoted(cpus(pin.as_ref().or(vm.cpus.as_ref()))));
            self.key("pin", &array(vm.pins.iter().map(pin).collect(), ""));
            workers = workers.or(vm.cpus.as_ref());
        } else {
            self.pin("cpus", vm.cpus.as_ref());
        }
        if let Some(keys) = &vm.net {
            self.table("[vm.net]", "");
            self.keys(keys);
            self.pin("worker_cpus", workers);
        }
        self.inheritance("[vm.sched]", vm.inheritance);
        vm.threads.iter().for_each(|thread| self.thread("[[vm.thread]]", thread));
    }
}
