// Work stealing. README.md has the rules. As it stands, this steals nothing.
// Times are in nanoseconds, so write ms(5) for 5 ms.

// A CPU starts.
fn init(cpu) {
}

// The time that this CPU gave to `set_timer` has passed. If it has nothing to run, `steal` is called next.
fn timer(cpu) {
}

// `thief` has nothing to run. Return one of `victim.waiters` for it to take, or () for none.
// This is called for each CPU that has a waiter for the thief, the nearest first, until one is taken.
fn steal(victim, thief, cpus) {
    ()
}
