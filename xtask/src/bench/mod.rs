//! `cargo xtask bench`: lagvisor beside its peers, as ratios taken in one run. One module a group.

use crate::Job;

pub const GROUPS: &[Job] = &[];
