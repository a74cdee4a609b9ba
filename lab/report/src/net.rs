//! The network's part of a report.

use std::fmt;

use lagvisor_base::table::{Table, fill};
use lagvisor_base::terminal::bold;
use lagvisor_base::units::{count, plural, significant, time};
use lagvisor_sched::Nanos;
use serde::Serialize;

/// What crossed the network after the warm-up. Losses count from the start.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Net {
    /// Payload that a receiver took.
    pub bytes: u64,
    pub verified_bytes: u64,
    /// This and the other rates also leave out the set-up.
    pub gbps: Option<f64>,
    /// Why there are no rates, if there are none.
    pub unmeasured: Option<String>,
    pub dropped: u64,
    pub corrupt: u64,
    /// Frames delivered, acknowledgements among them.
    pub frames: u64,
    pub frames_per_second: Option<f64>,
    /// Frames that had to wait for room at their receiver.
    pub held: u64,
    /// Copies of flooded frames that skipped a full port.
    pub skipped: u64,
    pub kicks_per_frame: Option<f64>,
    pub interrupts_per_frame: Option<f64>,
    /// This and the next count the VMs that have a device, with all that their threads do.
    pub exits_per_frame: Option<f64>,
    pub cpu_ns_per_byte: Option<f64>,
    pub over_time: Series,
    /// One for each thread that received anything.
    pub connections: Vec<Connection>,
    /// The vhost-user ports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<Port>,
    /// Whether any of lagvisor's own guests is on the switch. Only they count payload.
    #[serde(skip)]
    pub has_guests: bool,
}

/// One vhost-user port. Its bytes count from the Ethernet header on.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Port {
    pub name: String,
    /// How many front ends it has had.
    pub connections: u64,
    /// The most that received at once, and the virtio features that were last in use.
    pub queue_pairs: u16,
    pub features: Option<u64>,
    pub sent_frames: u64,
    pub sent_bytes: u64,
    pub received_frames: u64,
    pub received_bytes: u64,
    /// Frames for it that were dropped.
    pub missed: u64,
    /// How often it was closed for breaking a rule, and why it first was.
    pub faults: u64,
    pub fault: Option<String>,
}

impl Port {
    pub fn called(name: &str) -> Self {
        Self { name: name.to_owned(), ..Self::default() }
    }
}

/// The rate of payload in each whole interval since the run began, the warm-up included.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Series {
    pub interval_ns: Nanos,
    pub gbps: Vec<f64>,
}

/// What one thread received.
#[derive(Clone, Debug, Serialize)]
pub struct Connection {
    pub name: String,
    pub bytes: u64,
    pub gbps: Option<f64>,
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.has_guests {
            self.payload(f)?;
        } else {
            let [frames, held, dropped] = [self.frames, self.held, self.dropped].map(count);
            writeln!(
                f,
                "{} {frames} frames delivered, {held} after a wait for room; {dropped} dropped",
                bold("Network:")
            )?;
            if let [Some(kicks), Some(interrupts)] = [self.kicks_per_frame, self.interrupts_per_frame] {
                let [kicks, interrupts] = [kicks, interrupts].map(|ratio| significant(ratio, 3));
                writeln!(f, "  each took {kicks} kicks and {interrupts} interrupts")?;
            }
        }
        let mut table = Table::new([
            "<Ports",
            "connections",
            "queue pairs",
            "sent bytes",
            "frames",
            "received bytes",
            "frames",
            "missed",
        ]);
        for port in &self.ports {
            let Port {
                connections, sent_bytes, sent_frames, received_bytes, received_frames, missed, ..
            } = *port;
            let counts = [
                connections,
                port.queue_pairs.into(),
                sent_bytes,
                sent_frames,
                received_bytes,
                received_frames,
                missed,
            ];
            table.row([port.name.clone()].into_iter().chain(counts.map(count)));
        }
        if table.is_empty() { Ok(()) } else { write!(f, "\n{table}") }
    }
}

impl Net {
    fn payload(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let number = |value: f64| significant(value, 3);
        let [bytes, verified, dropped, corrupt] =
            [self.bytes, self.verified_bytes, self.dropped, self.corrupt].map(count);
        let verified =
            if self.verified_bytes == self.bytes { "all".into() } else { format!("only {verified}") };
        let rate = match (self.gbps, &self.unmeasured) {
            (Some(gbps), _) => format!("{} Gb/s of payload", number(gbps)),
            (None, Some(why)) => format!("no rate: {why}."),
            (None, None) => "no rate".into(),
        };
        writeln!(f, "{} {}", bold("Network:"), fill(&rate, "  ").trim_start())?;
        writeln!(
            f,
            "  {bytes} bytes received, {verified} verified; {corrupt} corrupt, {dropped} frames dropped"
        )?;

        if let Some((least, _, most)) = spread(self.over_time.gbps.iter().copied()).filter(|it| it.2 > 0.0) {
            let bar = |gbps: &f64| {
                [' ', '▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'][(gbps / most * 8.0).ceil() as usize]
            };
            let (bars, interval): (String, _) =
                (self.over_time.gbps.iter().map(bar).collect(), self.over_time.interval_ns);
            writeln!(
                f,
                "  over time     {bars}  {} to {} Gb/s, a bar for each {}",
                number(least),
                number(most),
                time(interval)
            )?;
        }
        if let Some((least, median, most)) = spread(self.connections.iter().filter_map(|it| it.gbps)) {
            let [least, median, most] = [least, median, most].map(number);
            let among = plural(self.connections.len(), "receiver");
            writeln!(f, "  a connection  {least} to {most} Gb/s, with a median of {median}, among {among}")?;
        }
        let ratios =
            [self.frames_per_second, self.kicks_per_frame, self.interrupts_per_frame, self.exits_per_frame];
        if let [Some(rate), Some(kicks), Some(interrupts), Some(exits)] = ratios.map(|it| it.map(number)) {
            writeln!(
                f,
                "  frames        {rate} a second; each took {kicks} kicks, {interrupts} interrupts and {exits} exits"
            )?;
        }
        self.cpu_ns_per_byte.map_or(Ok(()), |cost| writeln!(f, "  CPU time      {} ns a byte", number(cost)))
    }
}

/// The least, the median and the most.
fn spread(values: impl Iterator<Item = f64>) -> Option<(f64, f64, f64)> {
    let mut values: Vec<f64> = values.collect();
    values.sort_by(f64::total_cmp);
    Some((*values.first()?, values[values.len() / 2], *values.last()?))
}
