//! A guest program to copy: it counts primes, and shares its vCPU while it does.

use alloc::format;

use lagvisor_runtime::Task;
use lagvisor_sched::Nanos;

use super::print;

pub async fn main(task: &Task) {
    let mut found = 0;
    for number in 2..=30_000 {
        found += u32::from(is_prime(number));
        if number % 100 == 0 {
            // A modelled clock stands still while code runs, so say what the work is worth.
            task.charge(Nanos::micros(20));
            // A thread can be preempted only at an `await`.
            task.pause().await;
        }
        if number % 10_000 == 0 {
            print(task, &format!("{found} primes up to {number}")).await;
            task.sleep(Nanos::millis(1)).await;
        }
    }
}

fn is_prime(number: u32) -> bool {
    (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}
