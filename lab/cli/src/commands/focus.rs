//! `--task`, `--cpu`, `--from` and `--to`, which `explain` and `report` share.

use clap::Args;
use lagvisor_analysis::Selection;
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::Nanos;

#[derive(Args)]
#[command(next_help_heading = "Narrowing it")]
pub struct FocusOptions {
    /// Only this task, table of threads or VM, as in hog/0, hog or 'db/vcpu*'; or in Linux's trace a pid; repeatable
    #[arg(long, value_name = "NAME")]
    task: Vec<String>,
    /// Only these CPUs of the host, as in 0-3, or a guest's, as in db/vcpu0; repeatable
    #[arg(long, value_name = "CPUS")]
    cpu: Vec<String>,
    /// Nothing before this time, as in 120ms, or in a trace a timestamp, as in 5417.250
    #[arg(long, value_name = "TIME")]
    from: Option<String>,
    /// Nothing after this time
    #[arg(long, value_name = "TIME")]
    to: Option<String>,
}

impl FocusOptions {
    /// These options, with their times as `time` reads them.
    pub fn selection(&self, time: impl Fn(&str) -> Result<Nanos>) -> Result<Selection> {
        let read = |option: &str, text: &Option<String>| match text {
            Some(text) => time(text).map(Some).map_err(|error| error.at(format!("{option} {text}"))),
            None => Ok(None),
        };
        match (read("--from", &self.from)?, read("--to", &self.to)?) {
            (Some(from), Some(to)) if to < from => {
                Err(Error::input(format!("--to {to} is before --from {from}")))
            }
            (from, to) => Ok(Selection { tasks: self.task.clone(), cpus: self.cpu.clone(), from, to }),
        }
    }
}
