//! The mistake that the watchdog is for: a loop without an `await`.

use lagvisor_runtime::Task;

pub async fn main(_: &Task) {
    loop {
        core::hint::spin_loop();
    }
}
