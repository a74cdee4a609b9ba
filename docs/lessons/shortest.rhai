// Shortest job first. A job declares its length as its slice, and runs to its end.
const CRITERION = "it is the shortest job";

fn order(task) { task.slice }
fn turn(task) { ms(10_000) }
