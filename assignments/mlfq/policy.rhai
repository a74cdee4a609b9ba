// A multi-level feedback queue. README.md has the rules. As it stands, this is round robin.
// Times are in nanoseconds, so write ms(5) for 5 ms.

// A CPU starts.
fn init(cpu) {
}

// A task is new. Give it the values that you want to keep, as in `task.turns = 0`.
fn added(task) {
}

// A task's place in line: the lowest runs first, and equals run in their order of arrival.
fn order(task) {
    0
}

// How long the turn of `task` may last in all, while others wait.
fn turn(task) {
    ms(30)
}

// A turn is over, for whatever reason, and lasted for `time`.
fn ran(task, time) {
}

// Whether a task that has just woken, or is new, ends the runner's turn.
fn preempts(wakee, runner) {
    false
}

// The time that you gave to `set_timer` has passed.
fn timer(cpu) {
}
