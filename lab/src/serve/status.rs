//! What `serve` says while it runs: who comes and goes, and on a terminal each port's rates.

use std::io::{self, IsTerminal};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use lagvisor_abi::{Entry, NetEvent, Plan, PortEvent, PortPlan, Record, Source};
use lagvisor_analysis::{Analysis, Observer, ports};
use lagvisor_base::error::Result;
use lagvisor_base::table::Table;
use lagvisor_base::units::{count, plural, significant};
use lagvisor_cli::output;
use lagvisor_report::net::Port;

use crate::terminal;

const REFRESH: Duration = Duration::from_secs(1);

pub struct Status {
    plans: Vec<PortPlan>,
    rows: Arc<Mutex<Vec<Row>>>,
    /// The thread that shows them. It ends when the sender is dropped.
    display: Option<(mpsc::Sender<()>, JoinHandle<()>)>,
}

#[derive(Default)]
struct Row {
    /// Since they were last shown, but for `missed`.
    counts: Port,
    /// How many queue pairs can receive, while it has a front end.
    pairs: Option<u16>,
}

impl Status {
    pub fn start(plan: &Plan) -> Self {
        let row = |port: &PortPlan| Row { counts: Port::called(&port.name), pairs: None };
        let rows = Arc::new(Mutex::new(plan.switch.ports.iter().map(row).collect::<Vec<_>>()));
        // Rates fall to 0 when records stop, so the records cannot be what draws them.
        let (shared, (stop, stopped)) = (Arc::clone(&rows), mpsc::channel());
        let show = move || {
            let mut last = Instant::now();
            while stopped.recv_timeout(REFRESH) == Err(RecvTimeoutError::Timeout) {
                let since = std::mem::replace(&mut last, Instant::now());
                let table = take_rates(&mut shared.lock().expect("no holder panics"), last - since);
                terminal::status(&table);
            }
        };
        let thread = io::stderr().is_terminal().then(|| thread::Builder::new().spawn(show).ok()).flatten();
        Self { plans: plan.switch.ports.clone(), rows, display: thread.map(|thread| (stop, thread)) }
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.display.take() {
            drop(stop);
            _ = thread.join();
        }
    }
}

impl Observer for Status {
    fn observe(&mut self, source: Source, record: &Record, _: &Analysis<'_>) -> Result<()> {
        let (Source::Host, Entry::Net { event: NetEvent::Port { port, event }, .. }) = (source, record.entry)
        else {
            return Ok(());
        };
        let PortPlan { name, socket, .. } = &self.plans[usize::from(port)];
        let row = &mut self.rows.lock().expect("no holder panics")[usize::from(port)];
        ports::count(&mut row.counts, record.at, event, true);
        row.pairs = match event {
            PortEvent::Connected => Some(0),
            PortEvent::Receiving { pairs, .. } => Some(pairs),
            PortEvent::Disconnected | PortEvent::Closed(_) => None,
            _ => row.pairs,
        };
        match event {
            PortEvent::Listening => output::say(name, format_args!("listening at {socket}")),
            PortEvent::Connected => output::say(name, "connected"),
            PortEvent::TurnedAway => output::say(name, "turned a second front end away"),
            PortEvent::Disconnected => output::say(name, "disconnected"),
            PortEvent::Closed(fault) => output::say(name, format_args!("closed: {fault}")),
            PortEvent::Receiving { .. } | PortEvent::Traffic(_) => {}
        }
        Ok(())
    }
}

/// The table of rates over the last `time`. It starts the counts again.
fn take_rates(rows: &mut [Row], time: Duration) -> String {
    let mut table =
        Table::new(["<port", "<state", "sends, Gb/s", "frames/s", "receives, Gb/s", "frames/s", "missed"]);
    let gbps = |bytes: u64| significant(bytes as f64 * 8.0 / time.as_nanos() as f64, 3);
    let rate = |frames: u64| count((frames as f64 / time.as_secs_f64()).round() as u64);
    for Row { counts, pairs } in rows {
        let state = match *pairs {
            None => "listening".into(),
            Some(0) => "connected".into(),
            Some(pairs) => plural(pairs.into(), "queue pair"),
        };
        table.row([
            counts.name.clone(),
            state,
            gbps(counts.sent_bytes),
            rate(counts.sent_frames),
            gbps(counts.received_bytes),
            rate(counts.received_frames),
            count(counts.missed),
        ]);
        *counts = Port { missed: counts.missed, ..Port::called(&counts.name) };
    }
    table.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rates_are_of_the_last_interval_and_losses_of_the_whole_run() {
        let counts = Port { sent_bytes: 500_000_000, sent_frames: 9000, missed: 3, ..Port::called("a") };
        let mut rows = [Row { counts, pairs: Some(2) }];
        let mut words =
            || take_rates(&mut rows, Duration::from_secs(2)).split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words().ends_with("a 2 queue pairs 2.00 4,500 0 0 3"));
        assert!(words().ends_with("a 2 queue pairs 0 0 0 0 3"));
    }
}
