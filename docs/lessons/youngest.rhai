// Least attained service: the task that has run least in all goes first.
const CRITERION = "it has run least";

fn added(task) { task.served = 0; }
fn ran(task, time) { task.served += time; }
fn order(task) { task.served }
fn turn(task) { ms(5) }
