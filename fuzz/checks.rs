//! What the fuzz targets call. Each takes any bytes at all, and panics if it finds a fault.

use std::io;
use std::ops::ControlFlow;
use std::sync::LazyLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{Plan, Record, Ring, RingReader, Source, VmId};
use lagvisor_analysis::{Focus, Selection};
use lagvisor_base::error::Result;
use lagvisor_base::text;
use lagvisor_experiment::Experiment;
use lagvisor_report::{Report, Summary};
use lagvisor_scenario::{Changes, Override, Scenario, Setup, Sink, Target};
use lagvisor_sched::Nanos;
use lagvisor_trace::read::{self, TraceReport};
use lagvisor_views::Views;

/// As the command reads a file.
fn decode(bytes: &[u8]) -> String {
    text::without_colours(&text::normalise(&auto_encoder::auto_encode_bytes(bytes)))
}

fn setup(text: &str) -> Result<Setup> {
    Scenario::parse("input", text)?.resolve(&Changes::default())
}

/// The plan of a scenario that has no mistake.
pub fn plan(text: &str) -> Plan {
    setup(text).unwrap_or_else(|error| panic!("{error}")).plan
}

/// A scenario, among whose lines those that start with `--` are options.
pub fn scenario(bytes: &[u8]) {
    let text = decode(bytes);
    let (options, lines): (Vec<_>, Vec<_>) = text.lines().partition(|line| line.starts_with("--"));
    let resolve = || {
        let mut changes = Changes::default();
        for option in options {
            match option.split_once(' ').unwrap_or_default() {
                ("--policy", name) => changes.policy = Some(name.into()),
                ("--variant", name) => changes.variants.push(name.into()),
                ("--vary", values) => changes.keys.extend(Override::parse_each(values)?),
                (_, key) => changes.keys.push(Override::parse(key)?),
            }
        }
        Scenario::parse("input", &lines.join("\n"))?.resolve(&changes)
    };
    let Ok(mut accepted) = resolve() else { return };
    if let Ok(printed) = toml::to_string(&accepted.resolved) {
        match setup(&printed) {
            Ok(again) => assert!(again.plan == accepted.plan, "printed, it means something else:\n{printed}"),
            // Only an override may leave a figure with nothing to measure.
            Err(_) if accepted.score.is_some() || !accepted.figures.is_empty() => {}
            Err(error) => panic!("printed, it is refused: {error}"),
        }
    }
    let size: usize = accepted.kernels().map(|(_, it, _)| it.tasks.len() + it.topology.cpu_count()).sum();
    let memory: usize =
        accepted.plan.vms.iter().map(|vm| vm.guest.heap_bytes() + vm.guest.layout().bytes()).sum();
    if size <= 32 && memory <= 32 << 20 && !accepted.plan.has_calls() {
        (accepted.plan.duration, accepted.warmup) =
            (accepted.plan.duration.min(Nanos::micros(200)), Nanos::ZERO);
        let outcome = Experiment::new(accepted, Target::Sim).run(lagvisor_launch::run, &mut []);
        let report =
            outcome.and_then(|it| it.error.map_or(Ok(it.report), Err)).unwrap_or_else(|it| panic!("{it}"));
        format(&report);
    }
}

/// Files to import, between form feeds.
pub fn import(bytes: &[u8]) {
    let text = decode(bytes);
    let sources: Vec<_> =
        text.split('\x0c').map(|file| lagvisor_import::Source::new("input", file.into())).collect();
    let Ok(imported) = lagvisor_import::import(&sources, &|name| (name != "unset").then(|| "2".into()), None)
    else {
        return;
    };
    if let Err(error) = setup(&imported.text) {
        let (error, excuses) =
            (error.to_string(), ["over the limit", "without taking time", "second time round"]);
        assert!(excuses.iter().any(|excuse| error.contains(excuse)), "{error}\n{}", imported.text);
    }
}

/// A trace, which is also drawn.
pub fn trace(mut bytes: &[u8]) {
    let mut views = Views::new(Some(io::sink()), None).unwrap();
    if let Ok(TraceReport { report, .. }) = read::read("trace", &mut bytes, &Selection::default(), &mut views)
    {
        serde_json::to_string(&report).unwrap();
        views.finish(Summary { report: &report, all: false }, |_| Ok(())).unwrap();
    }
}

/// Records that a guest forges halfway through a run. Each is a byte that gives its length, and its bytes.
pub fn records(mut bytes: &[u8]) {
    static RUN: LazyLock<(Experiment, Vec<(Source, Record)>)> = LazyLock::new(|| {
        let text = r#"
            duration = "60us"
            thread = [{ name = "honest", steps = ["run 5us", "sleep 5us"] }]
            [[vm]]
            name = "rogue"
            vcpus = 2
            net = { queue_size = 8, rx_buffer = "1k" }
            thread = [{ name = "t", count = 2, steps = ["lock m", "run 2us", "await c m", "unlock m", "accept"] }]"#;
        let (experiment, mut records) = (Experiment::new(setup(text).unwrap(), Target::Sim), Vec::new());
        let mut keep = |source, new: &[Record]| {
            records.extend(new.iter().map(|&record| (source, record)));
            ControlFlow::Continue(())
        };
        lagvisor_launch::run(Target::Sim, &experiment.setup.plan, &mut keep).unwrap();
        (experiment, records)
    });
    let (ring, mut reader, mut forged) =
        ([0; Ring::bytes(1) / 8].map(AtomicU64::new), RingReader::default(), Vec::new());
    let (stamp, words) = ring[Ring::bytes(0) / 8..].split_first().unwrap();
    while let Some(&length) = bytes.split_off_first() {
        let mut record =
            bytes.split_off(..bytes.len().min(usize::from(length) % (8 * words.len()))).unwrap().iter();
        for word in words {
            word.store(u64::from_ne_bytes([(); 8].map(|()| record.next().copied().unwrap_or(0))), Relaxed);
        }
        stamp.update(Relaxed, Relaxed, |number| (u64::from_le(number) + 1).to_le());
        reader.drain(Ring::new(&ring), |record| forged.push((Source::Guest(VmId::from_index(0)), record)));
    }
    static HONEST: LazyLock<String> = LazyLock::new(|| host_figures(&replay(&RUN.0, &RUN.1)));
    let (before, after) = RUN.1.split_at(RUN.1.len() / 2);
    assert_eq!(host_figures(&replay(&RUN.0, &[before, &forged, after].concat())), *HONEST);
}

/// The report of `records`, which are also drawn.
fn replay(experiment: &Experiment, records: &[(Source, Record)]) -> Report {
    let mut views = Views::new(Some(io::sink()), None).unwrap();
    let feed = |sink: &mut Sink<'_>| {
        records.iter().for_each(|(source, record)| _ = sink(*source, &[*record]));
        Ok(())
    };
    let focus = Focus::all(&experiment.setup);
    let report =
        views.watch(&experiment.setup, &focus, |all| experiment.analyse(&focus, all, feed)).unwrap().0.report;
    format(&report);
    report
}

fn host_figures(report: &Report) -> String {
    let thread = report.tasks.iter().find(|task| task.name == "honest");
    serde_json::to_string(&(report.elapsed_ns, &report.cpus, thread)).unwrap()
}

/// Formats a report as JSON and as tables.
fn format(report: &Report) {
    serde_json::to_string(report).unwrap();
    Summary { report, all: true }.to_string();
}
