//! An assignment: a TOML file of tests, each of which gives points for a figure within bounds or for a promise.

use lagvisor_base::error::{Error, Result};
use lagvisor_base::place::{File, Place};

use super::fields::Fields;
use super::figure::Metric;
use super::tree::Node;
use super::{limits, values};

const TEST_KEYS: [&str; 10] =
    ["name", "scenario", "set", "seeds", "metric", "tasks", "at_least", "at_most", "promise", "points"];
/// The most tests of an assignment, and the most seeds of a test.
const MAX_TESTS: usize = 256;
const DEFAULT_MAX_EVENTS: u64 = 10_000_000;

pub struct Assignment {
    pub title: Option<String>,
    /// The most records that one run may make. A policy whose turns last nanoseconds would otherwise take hours.
    pub max_events: u64,
    pub tests: Vec<Test>,
}

pub struct Test {
    pub name: String,
    pub place: Place,
    /// A file beside the assignment's, or a built-in scenario.
    pub scenario: String,
    /// Arguments of `--set`.
    pub set: Vec<String>,
    /// It must pass with each. `None` is the scenario's own.
    pub seeds: Vec<Option<u64>>,
    pub goal: Goal,
    pub points: u32,
}

pub enum Goal {
    Figure(Bounds),
    /// The promise of this name is kept.
    Promise(&'static str),
}

/// A figure, and its least and greatest value in the unit that a report gives it.
pub struct Bounds {
    pub metric: Metric,
    pub metric_name: String,
    pub tasks: Vec<String>,
    pub at_least: Option<f64>,
    pub at_most: Option<f64>,
}

impl Assignment {
    /// The assignment in `text`, which messages call `name`. A test may ask for one of `promises`.
    pub fn parse(name: &str, text: &str, promises: &[&'static str]) -> Result<Self> {
        let root = Node::parse_file(File { name: name.to_owned(), text: text.to_owned() })?;
        let top = Fields::new(&root, "an assignment", &["title", "max_events", "test"])?;
        let nodes = top.items("test");
        limits::check(nodes.len(), MAX_TESTS, "tests").map_err(|error| top.locate("test", error))?;
        let mut tests: Vec<Test> = Vec::new();
        for node in nodes {
            let test = Test::read(node, promises)?;
            if tests.iter().any(|other| other.name == test.name) {
                return Err(node.error(format!("two tests are called `{}`", test.name)));
            }
            tests.push(test);
        }
        if tests.is_empty() {
            return Err(top.error("test", "an assignment needs a [[test]]"));
        }
        Ok(Self {
            title: top.read("title", |title| Ok(title.to_owned()))?,
            max_events: top.read("max_events", values::integer(1..=u64::MAX))?.unwrap_or(DEFAULT_MAX_EVENTS),
            tests,
        })
    }

    /// The points of all its tests.
    pub fn points(&self) -> u32 {
        self.tests.iter().map(|test| test.points).sum()
    }
}

impl Test {
    fn read(node: &Node, promises: &[&'static str]) -> Result<Self> {
        let table = Fields::new(node, "[[test]]", &TEST_KEYS)?;
        let promises: Vec<_> = promises.iter().map(|&name| (name, name)).collect();
        let goal = match table.read("promise", values::choice("promise", &promises))? {
            Some(promise) => {
                for key in ["metric", "tasks", "at_least", "at_most"] {
                    table.at_most_one(["promise", key])?;
                }
                Goal::Promise(promise)
            }
            None => Goal::Figure(Bounds::read(&table)?),
        };
        let seeds =
            table.items("seeds").iter().map(|seed| seed.parse(values::integer(0..=u64::MAX)).map(Some));
        let seeds: Vec<_> = seeds.collect::<Result<_>>()?;
        limits::check(seeds.len(), MAX_TESTS, "seeds").map_err(|error| table.locate("seeds", error))?;
        Ok(Self {
            name: table.require("name")?.text()?.into_owned(),
            place: node.place.clone(),
            scenario: table.require("scenario")?.text()?.into_owned(),
            set: table.texts("set")?,
            seeds: if seeds.is_empty() { vec![None] } else { seeds },
            goal,
            points: table.read("points", values::integer(1..=10_000))?.unwrap_or(1),
        })
    }
}

impl Bounds {
    fn read(table: &Fields<'_>) -> Result<Self> {
        let name = table.require("metric").map_err(|error| error.help("or give it a `promise`"))?;
        let metric = name.parse(Metric::named)?;
        let read = |key| table.read(key, |text| bound(metric, text));
        match (read("at_least")?, read("at_most")?) {
            (None, None) => Err(table.error("metric", "a metric needs `at_least` or `at_most`")),
            (Some(least), Some(most)) if least > most => {
                Err(table.error("at_most", "this is less than `at_least`"))
            }
            (at_least, at_most) => Ok(Self {
                metric,
                metric_name: name.text()?.into_owned(),
                tasks: table.texts("tasks")?,
                at_least,
                at_most,
            }),
        }
    }

    pub fn admit(&self, value: f64) -> bool {
        self.at_least.is_none_or(|least| value >= least) && self.at_most.is_none_or(|most| value <= most)
    }
}

/// A bound on a time has its unit, since reports give some times in seconds and others in microseconds.
fn bound(metric: Metric, text: &str) -> Result<f64> {
    let number = match metric {
        Metric::Wait(_) | Metric::Wakeup(_) | Metric::Loop(_) => {
            return Ok(values::time(text)?.0 as f64 / 1e3);
        }
        Metric::EndTime | Metric::ResponseTime | Metric::TurnaroundTime => {
            return Ok(values::time(text)?.0 as f64 / 1e9);
        }
        Metric::CpuUse => text.trim().trim_end_matches('%'),
        _ => text,
    };
    let error =
        || Error::input(format!("`{text}` is not a number of 0 or more")).help("leave out the metric's unit");
    number.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number >= 0.0).ok_or_else(error)
}
