// Lottery scheduling. README.md has the rules. As it stands, this is round robin.
// Times are in nanoseconds, so write ms(5) for 5 ms.

// A task is new. Give it the values that you want to keep, as in `task.turns = 0`.
fn added(task) {
}

// Who runs next: one of `cpu.waiters`. There is at least one, and the last runner is among them unless it has stopped.
fn pick(cpu) {
    cpu.waiters[0]
}

// How long the turn of `task` may last in all, while others wait.
fn turn(task) {
    ms(30)
}

// A turn is over, for whatever reason, and lasted for `time`.
fn ran(task, time) {
}
