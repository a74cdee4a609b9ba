//! The results of a sweep as a table, CSV, JSON or a plot.

use std::collections::BTreeSet;

use lagvisor_base::table::{Table, csv_line, fill};
use lagvisor_base::terminal::bold;
use lagvisor_base::text::printable;
use lagvisor_experiment::sample::{self, Sample};
use lagvisor_experiment::statistics::{self, Spread};
use lagvisor_report::{Figure, Platform};
use lagvisor_scenario::About;
use lagvisor_views::plot::{Captions, Panel, Plot, Series};
use serde_json::json;

use crate::commands::batch::spread_caption;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The most columns of text.
const WIDTH: usize = 100;

/// One combination of values, and its runs.
pub struct Point {
    /// Its value of each key.
    pub values: Vec<String>,
    pub samples: Vec<Sample>,
}

pub struct Grid<'a> {
    /// The scenario's name.
    pub name: &'a str,
    pub about: About,
    /// The words of the command line that made it, quoted for a shell.
    pub command: Vec<String>,
    pub platform: Platform,
    pub keys: Vec<&'a str>,
    /// The names of the figures that `--metric` added.
    pub metrics: Vec<&'a str>,
    pub runs: usize,
    pub points: Vec<Point>,
}

impl Grid<'_> {
    fn columns(&self) -> Vec<&Figure> {
        sample::columns(self.points.iter().flat_map(|point| &point.samples))
    }

    /// The figures that the user asked for: the score, and each `--metric`. Failing those, the first that there is.
    fn main_columns(&self) -> Vec<&Figure> {
        let samples = || self.points.iter().flat_map(|point| &point.samples);
        let is_score = |name: &str| samples().flat_map(|it| &it.score).any(|score| score.name == name);
        let (mut main, others): (Vec<_>, Vec<_>) = self
            .columns()
            .into_iter()
            .partition(|it| is_score(&it.name) || self.metrics.contains(&&*it.name));
        if main.is_empty() {
            main.extend(others.first());
        }
        main
    }

    fn caption(&self) -> String {
        if self.runs == 1 {
            return format!("On {}", self.platform.text);
        }
        format!("On {}; {}", self.platform.text, spread_caption(self.runs, &self.points[0].samples))
    }

    /// The command, in lines that fit and that a shell joins again.
    fn command_lines(&self) -> String {
        let mut lines = vec![String::from(" ")];
        for word in &self.command {
            match lines.last_mut() {
                Some(line) if line.len() + word.len() + 3 <= WIDTH => line.extend([" ", word]),
                _ => lines.push(format!("    {word}")),
            }
        }
        printable(&lines.join(" \\\n")).into_owned()
    }

    pub fn text(&self) -> String {
        let fits = |table: &[Column], more: &[Column]| self.table(table.iter().chain(more)).width() <= WIDTH;
        // What was asked for is shown, in as many tables as that takes. Each repeats the keys.
        let (main, mut tables, mut last) = (self.main_columns(), Vec::new(), Vec::new());
        for columns in main.iter().map(|it| [self.values(it), self.changes(it)]) {
            if !last.is_empty() && !fits(&last, &columns) {
                tables.push(std::mem::take(&mut last));
            }
            last.extend(columns);
        }
        let mut left_out = Vec::new();
        for figure in
            self.columns().into_iter().filter(|figure| !main.iter().any(|it| it.name == figure.name))
        {
            let column = [self.values(figure)];
            if fits(&last, &column) { last.extend(column) } else { left_out.push(figure.name.as_str()) }
        }
        tables.push(last);

        let mut text =
            format!("{}\n{}\n", bold(&fill(&self.about.heading(self.name), "")), fill(&self.caption(), ""));
        text.extend(self.about.caveat_lines().iter().map(|line| fill(line, "") + "\n"));
        text.extend(tables.iter().map(|columns| format!("\n{}", self.table(columns.iter()))));
        for point in &self.points {
            let (row, remark) = (point.values.join(", "), remark(&point.samples));
            if !remark.is_empty() {
                text += &(fill(&format!("With {row}: {remark}."), "  ") + "\n");
            }
        }
        if !left_out.is_empty() {
            text += &(fill(&format!("--csv also has: {}.", left_out.join(", ")), "  ") + "\n");
        }
        format!("{text}\nMade by lagvisor {VERSION}:\n{}\n", self.command_lines())
    }

    fn values(&self, figure: &Figure) -> Column {
        let cell =
            |point: &Point| statistics::cell(Spread::of_figure(&point.samples, figure).as_ref(), figure.unit);
        Column { title: figure.name.clone(), cells: self.points.iter().map(cell).collect() }
    }

    /// Each row against the first.
    fn changes(&self, figure: &Figure) -> Column {
        let spread = |point: &Point| Spread::of_figure(&point.samples, figure);
        let first = spread(&self.points[0]);
        let changes =
            self.points[1..].iter().map(|point| statistics::change(first.as_ref(), spread(point).as_ref()));
        Column { title: "change".into(), cells: [String::new()].into_iter().chain(changes).collect() }
    }

    fn table<'c>(&self, columns: impl Iterator<Item = &'c Column> + Clone) -> Table {
        let keys = self.keys.iter().map(|key| format!("<{key}"));
        let mut table = Table::new(keys.chain(columns.clone().map(|column| column.title.clone())));
        for (row, point) in self.points.iter().enumerate() {
            table.row(point.values.iter().chain(columns.clone().map(|column| &column.cells[row])).cloned());
        }
        table
    }

    pub fn csv(&self) -> String {
        const ABOUT_THE_RUN: [&str; 11] = [
            "run_jitter",
            "run_seed",
            "failed",
            "platform",
            "arch",
            "clock",
            "unscored",
            "unchecked",
            "caveats",
            "lagvisor_version",
            "command",
        ];
        let columns = self.columns();
        let keys = self.keys.iter().map(|key| key.to_string());
        let titles = columns.iter().map(|figure| csv_title(figure));
        let mut csv = csv_line(keys.chain(titles).chain(ABOUT_THE_RUN.map(String::from)));
        for point in &self.points {
            for sample in &point.samples {
                let cells =
                    columns.iter().map(|it| sample.value(it).map(|it| it.to_string()).unwrap_or_default());
                let about: [String; ABOUT_THE_RUN.len()] = [
                    sample.jitter.unwrap_or_default().into(),
                    sample.seed.to_string(),
                    (!sample.failures.is_empty()).to_string(),
                    self.platform.platform.clone().unwrap_or_default(),
                    self.platform.arch.clone().unwrap_or_default(),
                    self.platform.clock.clone().unwrap_or_default(),
                    sample.unscored.clone().unwrap_or_default(),
                    sample.unchecked.clone().unwrap_or_default(),
                    self.about.caveats.join("; "),
                    VERSION.into(),
                    self.command.join(" "),
                ];
                csv += &csv_line(point.values.iter().cloned().chain(cells).chain(about));
            }
        }
        csv
    }

    pub fn json(&self) -> serde_json::Value {
        let points = self.points.iter().map(|Point { values, samples }| {
            let values: serde_json::Map<_, _> =
                self.keys.iter().zip(values).map(|(key, it)| (key.to_string(), json!(it))).collect();
            json!({ "values": values, "score": Spread::of_score(samples), "runs": samples })
        });
        let Platform { platform, arch, clock, .. } = &self.platform;
        json!({
            "version": lagvisor_report::VERSION, "name": self.name, "platform": platform, "arch": arch, "clock": clock,
            "lagvisor_version": VERSION, "command": self.command.join(" "), "points": points.collect::<Vec<_>>(),
        })
    }

    /// The key with the most values goes along the bottom. Each combination of the others is a series.
    pub fn plot(&self) -> Plot {
        let values_of = |key: usize| distinct(self.points.iter().map(|point| point.values[key].clone()));
        let x = (0..self.keys.len()).max_by_key(|&key| values_of(key).len()).expect("a sweep varies a key");
        let series_of = |point: &Point| {
            let others = self.keys.iter().zip(&point.values).enumerate().filter(|&(key, _)| key != x);
            others.map(|(_, (key, value))| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
        };
        let (ticks, names) = (values_of(x), distinct(self.points.iter().map(series_of)));
        let panel = |figure: &Figure| {
            let series = names.iter().map(|name| {
                let mut spreads = vec![None; ticks.len()];
                for point in self.points.iter().filter(|point| series_of(point) == *name) {
                    let tick = ticks.iter().position(|tick| *tick == point.values[x]).expect("it is a tick");
                    spreads[tick] = Spread::of_figure(&point.samples, figure);
                }
                Series { name: name.clone(), spreads }
            });
            Panel { name: figure.name.clone(), unit: figure.unit, series: series.collect() }
        };
        let origin = format!("Made by lagvisor {VERSION}: {}", self.command.join(" "));
        Plot {
            captions: Captions {
                title: self.about.heading(self.name),
                subtitle: self.caption(),
                footer: [self.about.caveat_lines(), vec![origin]].concat(),
            },
            x_title: self.keys[x].to_owned(),
            panels: self.main_columns().into_iter().map(panel).collect(),
            ticks,
        }
    }
}

struct Column {
    title: String,
    /// One for each point.
    cells: Vec<String>,
}

/// Each of `texts` once, in their order.
fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    texts.filter(|text| seen.insert(text.clone())).collect()
}

/// What went wrong at one point.
fn remark(samples: &[Sample]) -> String {
    let failed = samples.iter().any(|sample| !sample.failures.is_empty());
    let broken = samples.iter().flat_map(|sample| &sample.promises).filter(|it| it.is_broken());
    let broken = Vec::from_iter(broken.map(|it| it.name).collect::<BTreeSet<_>>());
    let broken = (!broken.is_empty()).then(|| format!("not kept: {}", broken.join(", ")));
    let unscored = samples.iter().any(|sample| sample.unscored.is_some());
    let unchecked = samples.iter().any(|sample| sample.unchecked.is_some());
    let flags = [(failed, "failed"), (unscored, "no score"), (unchecked, "promises not checked")];
    let flags = flags.into_iter().filter(|&(is_set, _)| is_set).map(|(_, text)| text.to_owned());
    flags.chain(broken).collect::<Vec<_>>().join("; ")
}

/// `wait_p99_us`.
fn csv_title(figure: &Figure) -> String {
    let unit = match figure.unit {
        "/s" | "/frame" if figure.name.contains("-per-") => "",
        "/frame" => "per frame",
        "ns/B" => "ns",
        "/s" => "per s",
        "Gb/s" => "gbps",
        "%" => "percent",
        "x" => "",
        unit => unit,
    };
    let title = format!("{} {unit}", figure.name).to_lowercase();
    title.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).collect::<Vec<_>>().join("_")
}
