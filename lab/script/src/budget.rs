//! The operations and the memory that a script may use in one run. Both are counted, and not timed, so a script fails
//! at the same place on every machine.

use std::cell::Cell;

use crate::memory;

/// The most operations that a script may save up.
const MOST_OPERATIONS: u64 = 1_000_000;
/// What it earns for each call, and for each task or CPU that the call is about. One that needs more on average would
/// take minutes over a lesson's scenario.
const OPERATIONS_PER_CALL: u64 = 4000;
const OPERATIONS_PER_OBJECT: u64 = 1000;
/// The most memory that it may hold, and how much more for each task.
const BYTES: isize = 64 << 20;
const BYTES_PER_TASK: isize = 4 << 10;

thread_local! {
    static OPERATIONS: Cell<u64> = const { Cell::new(0) };
    /// Between calls, the bytes that are left. During one, the thread's balance at which none are.
    static MEMORY: Cell<isize> = const { Cell::new(0) };
}

/// Begins a run on this thread.
pub fn reset() {
    OPERATIONS.set(MOST_OPERATIONS);
    MEMORY.set(BYTES);
}

pub fn add_task() {
    MEMORY.set(MEMORY.get().saturating_add(BYTES_PER_TASK));
}

/// Makes a `call` that is about this many tasks and CPUs. Whatever it allocates and does not free is the script's.
pub fn spend<T>(objects: usize, call: impl FnOnce() -> T) -> T {
    let earned = OPERATIONS_PER_CALL + OPERATIONS_PER_OBJECT * objects as u64;
    OPERATIONS.set((OPERATIONS.get() + earned).min(MOST_OPERATIONS.max(earned)));
    MEMORY.set(MEMORY.get().wrapping_add(memory::balance()));
    let result = call();
    MEMORY.set(MEMORY.get().wrapping_sub(memory::balance()));
    result
}

/// Does `work` that may or may not be asked for, and so must not change what is left for the rest.
pub fn apart<T>(work: impl FnOnce() -> T) -> T {
    let (operations, memory) = (OPERATIONS.replace(0), MEMORY.get());
    let result = work();
    OPERATIONS.set(operations);
    MEMORY.set(memory);
    result
}

/// Counts one operation of a call, or says why the script must stop.
pub fn take_operation() -> Result<(), &'static str> {
    OPERATIONS
        .set(OPERATIONS.get().checked_sub(1).ok_or("it takes too many operations: a loop may never end")?);
    if MEMORY.get().wrapping_sub(memory::balance()) < 0 {
        return Err("it takes too much memory (more than 64 MiB in all)");
    }
    Ok(())
}
