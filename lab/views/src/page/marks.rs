//! Marks as the page holds them: about 18 bytes each, and their decisions. `web/src/run.js` reads them back.
//!
//! Each is a row of [`Numbers`], and all are written in Base64:
//!
//! ```text
//! flags  since the last began  length  lane  task  why  end  [other]  [other lane]  [four lags]  [size  decision]
//! ```

use base64::Engine;
use lagvisor_sched::Nanos;
use serde::Serialize;

use crate::timeline::{Mark, Numbers, Why};

/// Packed marks.
#[derive(Serialize)]
pub struct Marks {
    count: usize,
    packed: String,
    /// The wording of each `why` and `end`.
    phrases: Vec<String>,
}

impl Marks {
    /// Packs `marks`, which are in the order in which they began. Times count from `origin`.
    pub fn pack(marks: Vec<Mark>, origin: Nanos) -> Self {
        let (count, mut numbers, mut whys) = (marks.len(), Numbers::default(), vec![Why::Unknown]);
        let (mut began, mut bounds) = (origin, [0; 2]);
        for mark in marks {
            let has_lag = mark.lag[0].is_finite();
            let ended_with_lag = has_lag && mark.lag[1].is_finite();
            let flags = [
                mark.other.is_some(),
                mark.other_lane.is_some(),
                has_lag,
                ended_with_lag,
                mark.waker_unsure,
                !mark.decision.is_empty(),
            ];
            let flags = flags
                .into_iter()
                .zip(3..)
                .fold(mark.kind as u64, |all, (set, bit)| all | u64::from(set) << bit);
            let [why, end] = [mark.why, mark.end].map(|why| {
                whys.iter().position(|&known| known == why).unwrap_or_else(|| {
                    whys.push(why);
                    whys.len() - 1
                }) as u64
            });
            let since = mark.from - std::mem::replace(&mut began, mark.from.max(origin));
            let row = [flags, since.0, (mark.to - mark.from).0, mark.lane.into(), mark.task.into(), why, end];
            let others = mark.other.into_iter().chain(mark.other_lane).map(u64::from);
            row.into_iter().chain(others).for_each(|number| numbers.push(number));
            if has_lag {
                let [first, last, lower, upper] =
                    mark.lag.map(|nanos| nanos.round().clamp(-1e15, 1e15) as i64);
                let steps = [first, last - first, lower - bounds[0], upper - bounds[1]];
                steps.into_iter().for_each(|step| numbers.push_signed(step));
                bounds = [lower, upper];
            }
            if !mark.decision.is_empty() {
                numbers.push(mark.decision.len() as u64);
                numbers.0.extend(mark.decision);
            }
        }
        let packed = base64::engine::general_purpose::STANDARD.encode(numbers.0);
        Self { count, packed, phrases: whys.iter().map(Why::to_string).collect() }
    }
}
