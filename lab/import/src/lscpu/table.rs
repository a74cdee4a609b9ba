//! The table of `lscpu -p` and `lscpu -e`: a row a CPU, with whichever columns were asked for.

use std::collections::{HashMap, HashSet};

use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::CpuId;

use super::super::json::Json;
use super::super::layout::Cpu;
use super::super::source::At;
use super::super::speeds::{self, Speeds};

/// The columns that say where a CPU sits, besides the caches.
const PLACES: [&str; 6] = ["core", "socket", "cluster", "node", "book", "drawer"];
const OTHERS: [&str; 13] = [
    "",
    "cpu",
    "online",
    "configured",
    "polarization",
    "address",
    "bogomips",
    "mhz",
    "maxmhz",
    "minmhz",
    "scalmhz%",
    "modelname",
    "microcode",
];

pub struct Table<'a> {
    /// In lower case. All caches are one column, such as `l1d:l1i:l2`, unless `-p` was left to choose.
    columns: Vec<String>,
    /// `None` for white space.
    separator: Option<char>,
    rows: Vec<Row<'a>>,
}

/// The cells that have a value, by column. Each cache is a column here.
struct Row<'a> {
    cells: HashMap<String, String>,
    at: At<'a>,
}

impl Row<'_> {
    fn core(&self) -> [Option<&String>; 5] {
        ["drawer", "book", "socket", "cluster", "core"].map(|column| self.cells.get(column))
    }
}

fn split(line: &str, separator: Option<char>) -> Vec<&str> {
    match separator {
        Some(separator) => line.split(separator).map(|cell| cell.trim().trim_matches('"')).collect(),
        None => line.split_whitespace().collect(),
    }
}

/// The level of a cache that holds data, from its name: `l1d`, `l3`.
fn level(column: &str) -> Option<u8> {
    column.strip_prefix('l')?.trim_end_matches('d').parse().ok()
}

impl<'a> Table<'a> {
    /// An empty table, if `line` is the header of one.
    pub fn from_header(line: &str) -> Option<Self> {
        let (line, is_parsable) = (line.trim().trim_start_matches('#').to_lowercase(), line.contains('#'));
        let separator = line.trim().chars().find(|&c| ",;".contains(c) || is_parsable && c == '\t');
        let name = |cell: &str| cell.trim_start_matches(['#', ' ']).to_owned();
        let columns: Vec<String> = split(&line, separator).into_iter().map(name).collect();
        let is_cache = |name: &str| name.split(':').all(|name| level(name.trim_end_matches('i')).is_some());
        let is_place = |name: &String| PLACES.contains(&name.as_str()) || is_cache(name);
        let known = columns.iter().filter(|name| is_place(name) || OTHERS.contains(&name.as_str())).count();
        let is_header = columns.iter().any(|name| name == "cpu") && columns.iter().any(is_place)
            || known > 1 && known == columns.len() && columns.iter().any(is_place);
        (is_header && known * 3 > columns.len() * 2 && line.len() < 512).then(|| Self {
            columns,
            separator,
            rows: Vec::new(),
        })
    }

    pub fn from_json(rows: &Json<'a>) -> Result<Self> {
        let mut table = Self { columns: Vec::new(), separator: None, rows: Vec::new() };
        for row in rows.items()? {
            let cells = row.members()?.iter().map(|(column, cell)| Ok((column.to_lowercase(), cell.text()?)));
            table.add(cells.collect::<Result<_>>()?, row.at)?;
        }
        Ok(table)
    }

    /// Whether `line` is meant for one of its rows.
    pub fn fits(&self, line: &str) -> bool {
        line.trim_start_matches('"').starts_with(|c: char| c.is_ascii_digit() || "-,;".contains(c))
            || split(line, self.separator).len() == self.columns.len() && !line.contains(": ")
    }

    pub fn add_line(&mut self, line: &str, at: At<'a>) -> Result<()> {
        let mut cells = split(line, self.separator);
        let extra = cells.len().saturating_sub(self.columns.len());
        let model;
        if let Some(first) = self.columns.iter().position(|name| name == "modelname").filter(|_| extra > 0) {
            model = cells[first..=first + extra].join(" ");
            cells.splice(first..=first + extra, [model.as_str()]);
        }
        // Only a row's last cells may be missing or split, as a frequency with a decimal comma is.
        let needed =
            self.columns.iter().rposition(|name| name == "cpu" || name == "core").map_or(0, |last| last + 1);
        // The empty cells at the end of a row with tabs have been trimmed away.
        if cells.len() < needed && self.separator != Some('\t') {
            return Err(at.error(format!(
                "this row has {} of the {} columns",
                cells.len(),
                self.columns.len()
            )));
        }
        self.add(self.columns.iter().cloned().zip(cells).collect(), at)
    }

    fn add(&mut self, cells: Vec<(String, &str)>, at: At<'a>) -> Result<()> {
        limits::check(self.rows.len() + 1, 2 * limits::CPUS, "rows").map_err(|error| at.locate(error))?;
        let mut row = Row { cells: HashMap::new(), at };
        for (column, cell) in &cells {
            let values = cell.splitn(column.split(':').count(), ':');
            let named = column.split(':').zip(values).filter(|(_, value)| !["", "-"].contains(value));
            row.cells.extend(named.map(|(name, value)| (name.to_owned(), value.to_lowercase())));
        }
        self.rows.push(row);
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.rows.len()
    }

    /// Whether any row has a value in `column`.
    pub fn has(&self, column: &str) -> bool {
        self.rows.iter().any(|row| row.cells.contains_key(column))
    }

    fn online(&self) -> Vec<&Row<'a>> {
        let has_cores = self.has("core");
        let is_online = |row: &&Row<'_>| match row.cells.get("online") {
            Some(word) => !["n", "no", "false", "0"].contains(&word.as_str()),
            None => !has_cores || row.cells.contains_key("core"),
        };
        self.rows.iter().filter(is_online).collect()
    }

    /// The speeds of `cpus`, which [`Self::cpus`] returned, if the table says anything of them.
    pub fn speeds(&self, cpus: &[Cpu], header: At<'_>) -> Option<Speeds> {
        let online = self.online();
        let frequency = |(cpu, row): (&Cpu, &&Row<'_>)| {
            Some((CpuId(cpu.number), speeds::megahertz(row.cells.get("maxmhz")?)?))
        };
        if let Some(frequencies) = cpus.iter().zip(&online).map(frequency).collect::<Option<Vec<_>>>() {
            return Some(speeds::from_frequencies(&frequencies, header));
        }
        let other_model =
            online.iter().find(|row| row.cells.get("modelname") != online[0].cells.get("modelname"));
        other_model.map(|row| speeds::unknown(row.at))
    }

    /// Its online CPUs. The summary may know that there is `one_thread` a core.
    pub fn cpus(&self, one_thread: bool, header: At<'_>) -> Result<Vec<Cpu>> {
        let has_numbers = self.has("cpu");
        if !self.has("core") && !one_thread {
            header.assume("this table has no cores, so each CPU is taken for one");
        }
        if !has_numbers {
            header.note("this table has no CPU numbers, so its rows are numbered from 0");
        }
        let online = self.online();
        let last_level = online.iter().flat_map(|row| row.cells.keys()).filter_map(|name| level(name)).max();
        // Core numbers start again for each model of CPU. A number that returns is the same core only if it
        // has the same caches and speed; but s390 gives adjacent threads caches of their own.
        let runs = online.chunk_by(|a, b| a.core() == b.core()).count();
        let returns = runs > online.iter().map(|row| row.core()).collect::<HashSet<_>>().len();
        let mut cores = HashMap::new();
        let cpu = |(index, row): (usize, &&Row<'_>)| {
            let id =
                |name: &str| row.cells.get(name).map(|id| row.at.integer(id, 0..=usize::MAX)).transpose();
            let cache = |level: u8| Ok(id(&format!("l{level}"))?.or(id(&format!("l{level}d"))?));
            let model = (cache(2)?.or(cache(1)?), row.cells.get("maxmhz").cloned());
            let core = (id("core")?, id("cluster")?, returns.then_some(model));
            let next = cores.len();
            Ok(Cpu {
                number: match row.cells.get("cpu") {
                    None if !has_numbers => index as u16,
                    number => row.at.integer(number.map_or("", String::as_str), 0..=u16::MAX)?,
                },
                core: (core.0.is_some() && !one_thread).then(|| *cores.entry(core).or_insert(next)),
                cache: last_level.map(cache).transpose()?.flatten(),
                socket: id("socket")?,
                book: id("book")?,
                drawer: id("drawer")?,
                node: id("node")?,
            })
        };
        online.iter().enumerate().map(cpu).collect()
    }
}
