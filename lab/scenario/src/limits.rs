//! How large a scenario may be. Each limit is checked before the memory that it guards is taken.

use lagvisor_abi::Plan;
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::Nanos;

/// The bytes of a scenario file.
pub const FILE_BYTES: u64 = 4 << 20;
/// The characters of a name.
pub const NAME: usize = 64;
/// `repeat` blocks inside each other, and likewise groups.
pub const NESTING: usize = 16;
/// The XML elements or JSON values inside each other in an imported file.
pub const DEPTH: usize = 64;
/// The attributes of one XML element.
pub const ATTRIBUTES: usize = 256;
/// The CPUs of the host, and the vCPUs of all VMs together.
pub const CPUS: usize = 4096;
/// The highest number that a CPU may have.
pub const CPU_NUMBER: u32 = 65_535;
/// VMs.
pub const VMS: usize = 256;
/// `[[group]]` tables, and the `[[vm.guest_group]]` tables of one VM.
pub const GROUPS: usize = 1024;
/// Threads, on the host and in all guests.
pub const THREADS: usize = 100_000;
/// Steps as written, counting those of a table that uses `{i}` once for each instance.
pub const STEPS: usize = 1_000_000;
/// The bytes of `[[thread]]` tables, counting each once for each VM, and for each instance if it uses `{i}`.
pub const EXPANDED_BYTES: usize = 64 << 20;
/// The CPUs in all of one machine's CPU lists, counted likewise.
pub const LISTED_CPUS: usize = 20_000_000;
/// The keys of a baseline or a variant.
pub const OVERRIDES: usize = 1024;
/// The keys of `[params]`, and the bytes of their values in all the places where they stand.
pub const PARAMS: usize = 64;
pub const PARAM_BYTES: usize = 4 << 20;
/// `[[figure]]` tables, and the patterns in the `tasks` of each.
pub const FIGURES: usize = 64;
/// Threads that open connections, at either end.
pub const ENDPOINTS: usize = 16_384;
/// The memory of all guests, in MiB.
pub const GUEST_MIB: usize = 3072;
/// Any time.
pub const TIME: Nanos = Nanos::secs(366 * 24 * 3600);
/// The most steps that a thread may take in a row without running, sleeping or waiting.
pub const ZERO_TIME_STEPS: u64 = 10_000_000;

/// Roughly the bytes that a run of `plan` takes.
pub fn memory(plan: &Plan) -> usize {
    /// One of the host's tasks, with its statistics.
    const TASK_BYTES: usize = 8 << 10;
    let guests = plan.vms.iter().map(|vm| vm.guest.heap_bytes() + vm.guest.layout().bytes());
    guests.fold(plan.host.tasks.len() * TASK_BYTES, usize::saturating_add)
}

/// Refuses a `count` of `what` that is over `limit`.
pub fn check(count: usize, limit: usize, what: &str) -> Result<()> {
    if count > limit {
        return Err(Error::input(format!("{count} {what} are over the limit of {limit}")));
    }
    Ok(())
}

/// Running totals, for the limits that apply to all of a scenario's tables together.
#[derive(Default)]
pub struct Totals {
    pub threads: usize,
    pub steps: usize,
    pub expanded_bytes: usize,
    pub endpoints: usize,
    pub vcpus: usize,
    pub guest_bytes: usize,
}

/// Adds `more` to `used`, and refuses a sum that is over `limit`.
pub fn add_to(used: &mut usize, more: usize, limit: usize, what: &str) -> Result<()> {
    *used = used.saturating_add(more);
    check(*used, limit, what)
}
