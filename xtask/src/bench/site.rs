//! How fast the playground runs in Chromium. `playground/tests/speed.js` takes the samples.

use std::collections::BTreeMap;

use lagvisor_images::Result;
use xshell::Shell;

use super::compare::{Goal, ratio, rounds, table};
use crate::{lagvisor, site};

/// Seconds for each command line: the installed program's, and the browser's. And the browser's for each lesson.
type Samples = (BTreeMap<String, [Vec<f64>; 2]>, Vec<(String, Vec<f64>)>);

pub fn speed(sh: &Shell) -> Result {
    let script = site::script(sh, "speed", site::build(sh, false)?, lagvisor::build(sh)?)?;
    let (lines, lessons): Samples =
        serde_json::from_str(&script.env("ROUNDS", rounds()?.to_string()).read()?)?;
    for (line, samples) in lines {
        let medians = table(&line, "s", ["installed", "in Chromium"].into_iter().zip(samples));
        ratio("the browser's speed to the installed program's", medians[0] / medians[1], Goal::AtLeast(0.33));
    }
    let rows = lessons.iter().map(|(line, samples)| (line.as_str(), samples.clone()));
    let slowest = table("From a click in a lesson to its result", "s", rows).into_iter().fold(0.0, f64::max);
    ratio("the slowest to one second", slowest, Goal::AtMost(1.0));
    Ok(())
}
