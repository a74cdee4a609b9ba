//! The speeds of unequal CPUs, which files give as frequencies or as capacities.

use std::collections::BTreeMap;

use lagvisor_sched::{CpuId, CpuSet};

use super::source::At;

/// The CPUs that are slower than the fastest, with their speeds in hundredths of its speed.
pub type Speeds = Vec<(CpuSet, u64)>;

/// The speeds of CPUs with these ratings, in any one unit.
///
/// Cores of one model differ by a few per cent, so there are none unless some CPU is an eighth slower.
pub fn from_ratings(ratings: &[(CpuId, u32)]) -> Speeds {
    let fastest = ratings.iter().map(|&(_, rating)| u64::from(rating)).max().unwrap_or(0);
    if ratings.iter().all(|&(_, rating)| u64::from(rating) * 8 >= fastest * 7) {
        return Speeds::new();
    }
    let mut by_speed = BTreeMap::<u64, CpuSet>::new();
    for &(cpu, rating) in ratings {
        let hundredths = (u64::from(rating) * 100 + fastest / 2) / fastest;
        by_speed.entry(hundredths.max(1)).or_default().insert(cpu);
    }
    by_speed.into_iter().filter(|&(speed, _)| speed < 100).map(|(speed, cpus)| (cpus, speed)).collect()
}

/// The same for highest frequencies, which were found `at` some place.
pub fn from_frequencies(megahertz: &[(CpuId, u32)], at: At<'_>) -> Speeds {
    let speeds = from_ratings(megahertz);
    if !speeds.is_empty() {
        at.assume("the CPUs' speeds are taken from their highest frequencies, though a small core also does less in a cycle");
    }
    speeds
}

/// The whole part of a frequency, which may have a decimal point or comma. Zero stands for unknown.
pub fn megahertz(text: &str) -> Option<u32> {
    text.split(['.', ',']).next()?.trim().parse().ok().filter(|&megahertz| megahertz > 0)
}

/// Says that the file has several kinds of CPU `at` some place, but not how fast each is.
pub fn unknown(at: At<'_>) -> Speeds {
    at.approximate("these CPUs differ, but the file does not say by how much, so all run at one speed; `lscpu -e` has their frequencies");
    Speeds::new()
}
