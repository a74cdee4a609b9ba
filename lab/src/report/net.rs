//! The network's part of a report, and what counts it.

use std::collections::HashMap;
use std::fmt;

use lagvisor_abi::{NetEvent, Plan, Source};
use lagvisor_sched::{Nanos, TaskId};
use serde::Serialize;

use super::units::{count, significant};
use crate::output::bold;

/// What crossed the network after the warm-up. Losses count from the start.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Net {
    /// Payload that a receiver took.
    pub bytes: u64,
    pub verified_bytes: u64,
    pub gbps: f64,
    pub dropped: u64,
    pub corrupt: u64,
}

impl Net {
    /// What makes the run a failed one.
    pub fn failures(&self) -> Vec<String> {
        let corrupt = format!("{} pieces of payload arrived corrupt", count(self.corrupt));
        (self.corrupt > 0).then_some(corrupt).into_iter().collect()
    }
}

impl fmt::Display for Net {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [bytes, verified, dropped, corrupt] =
            [self.bytes, self.verified_bytes, self.dropped, self.corrupt].map(count);
        writeln!(f, "{} {} Gb/s of payload", bold("Network:"), significant(self.gbps, 3))?;
        writeln!(
            f,
            "  {bytes} bytes received, {verified} verified; {corrupt} corrupt, {dropped} frames dropped"
        )
    }
}

/// Counts the network's events.
#[derive(Default)]
pub struct NetTally {
    net: Net,
    /// Each receiver's totals so far: bytes, verified bytes, corrupt pieces.
    receivers: HashMap<(Source, TaskId), [u64; 3]>,
}

impl NetTally {
    /// A tally, if `plan` has a network.
    pub fn new(plan: &Plan) -> Option<Self> {
        plan.vms.iter().any(|vm| vm.guest.net.is_some()).then(Self::default)
    }

    /// Takes an event of a task that exists. It is `measured` if the warm-up is over.
    pub fn observe(&mut self, source: Source, task: TaskId, event: NetEvent, measured: bool) {
        let net = &mut self.net;
        match (source, event) {
            (Source::Guest(_), NetEvent::Received { bytes, verified, corrupt }) => {
                let totals = [bytes, verified, corrupt.into()];
                let before = self.receivers.insert((source, task), totals).unwrap_or_default();
                let add = |sum: &mut u64, index: usize| {
                    *sum = sum.saturating_add(totals[index].saturating_sub(before[index]))
                };
                if measured {
                    add(&mut net.bytes, 0);
                    add(&mut net.verified_bytes, 1);
                }
                add(&mut net.corrupt, 2);
            }
            (Source::Host, NetEvent::Moved(moved)) => net.dropped += u64::from(moved.dropped),
            _ => {}
        }
    }

    /// The result, for statistics that cover the time `measured`.
    pub fn finish(self, measured: Nanos) -> Net {
        Net { gbps: self.net.bytes as f64 * 8.0 / measured.0.max(1) as f64, ..self.net }
    }
}
