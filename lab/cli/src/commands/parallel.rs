//! Runs numbered jobs on several threads, with a progress bar.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use lagvisor_base::error::{Error, Result};

use crate::output;
use crate::system::system;

/// How many threads can run at once on this machine.
pub fn cores() -> usize {
    system().cores()
}

/// Starts the jobs from 0 to `count` in order, until one fails. Returns the failure with the lowest number,
/// which does not depend on the number of `threads`. `what` is the progress bar's name for the jobs.
pub fn run(
    count: u64,
    threads: usize,
    what: &str,
    job: impl Fn(u64) -> Result<()> + Sync,
) -> Result<(), (u64, Error)> {
    let next = AtomicU64::new(0);
    let work = || {
        loop {
            let index = next.fetch_add(1, Relaxed);
            if index >= count {
                return None;
            }
            output::progress(index as f64 / count as f64, || format!("{index} of {count} {what}"));
            if let Err(error) = job(index) {
                next.store(count, Relaxed);
                return Some((index, error));
            }
        }
    };
    thread::scope(|scope| {
        let others: Vec<_> = (1..threads.min(count as usize)).map(|_| scope.spawn(work)).collect();
        let own = work();
        let failures = others.into_iter().filter_map(|thread| thread.join().expect("no job panics"));
        failures.chain(own).min_by_key(|&(index, _)| index).map_or(Ok(()), Err)
    })
}
