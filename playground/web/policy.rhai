// A policy of your own. Run puts it beside those that are ticked.
// This one runs whoever has had the least time for its weight.
// Help lists the other hooks. Times are in nanoseconds.

// The lowest runs first.
fn order(task) { task.vruntime }

// How long a turn may last while others wait.
fn turn(task) { ms(10) }

// Whether a task that wakes ends the runner's turn.
fn preempts(wakee, runner) { false }
