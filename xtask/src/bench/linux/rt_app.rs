//! rt-app: three hogs and a periodic waker on two CPUs.

use lagvisor_images::Result;
use xshell::Shell;

use crate::linux::{Initramfs, Linux};

/// The workload, which lagvisor is given too.
pub const HOGS: usize = 3;
pub const SECONDS: u64 = 10;
pub const PERIOD_MICROS: u64 = 5000;
pub const BURST_MICROS: u64 = 200;

/// What one run came to.
pub struct Outcome {
    /// Each hog's CPU time, in any one unit.
    pub hogs: Vec<f64>,
    /// The waker's latency at the median and the 99th percentile, in µs.
    pub latency: [f64; 2],
}

impl Outcome {
    /// `None` if a hog is missing, or the waker never woke.
    pub fn new(hogs: Vec<f64>, mut latencies: Vec<f64>) -> Option<Self> {
        latencies.sort_by(f64::total_cmp);
        let percentile = |percent| latencies.get(latencies.len() * percent / 100).copied();
        (hogs.len() == HOGS).then_some(Self { hogs, latency: [percentile(50)?, percentile(99)?] })
    }
}

pub struct RtApp<'a>(Linux<'a>);

impl<'a> RtApp<'a> {
    pub fn new(sh: &'a Shell) -> Result<Self> {
        let root = Initramfs::new(sh, "rt-app", &["rt-app"])?;
        // It runs for longer than it is measured, so that every thread is there at both readings.
        let duration = SECONDS + 3;
        let script = format!(
            r#"cd /tmp; echo '{{
                "global": {{ "duration": {duration}, "calibration": 10, "logdir": "/tmp", "log_size": 4 }},
                "tasks": {{
                    "hog": {{ "instance": {HOGS}, "runtime": 100000 }},
                    "waker": {{ "runtime": {BURST_MICROS}, "timer": {{ "ref": "tick", "period": {PERIOD_MICROS} }} }}
                }}
            }}' > workload.json
            rt-app workload.json 2> /dev/null & sleep 2
            hogs=$(grep -l hog /proc/$!/task/*/comm | sed s/comm/schedstat/)
            cat $hogs > before; sleep {SECONDS}; cat $hogs > after; wait
            awk 'FNR == NR {{ start[FNR] = $1; next }} {{ print "hog", $1 - start[FNR] }}' before after
            awk '!/^#/ {{ print "latency", $NF }}' *waker*.log"#
        );
        Ok(Self(root.pack("", &script)?))
    }

    pub fn measure(&self) -> Result<Outcome> {
        let printed = self.0.boot(2)?;
        let numbers =
            |label| printed.lines().filter_map(move |line| line.strip_prefix(label)?.trim().parse().ok());
        Outcome::new(numbers("hog ").collect(), numbers("latency ").collect())
            .ok_or_else(|| format!("rt-app gave no result:\n{printed}").into())
    }
}
