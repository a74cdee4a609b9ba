// The task that has run least of late goes first, as in the classic Unix scheduler.
// decay.rs is the same policy in Rust.
//
//     lagvisor explain three-hogs --policy policies/decay.rhai

const CRITERION = "it has run least of late";
const HALF_LIFE = ms(100);

fn init(cpu) { cpu.has_timer = false; }
fn added(task) { task.usage = 0; }

// Up to a microsecond at random breaks ties between tasks that are alike.
fn woke(task) { task.usage += random(1000); }

fn ran(task, time, cpu) {
    task.usage += time;
    // The timer is set only after a task has run, so that an idle CPU stays idle.
    if !cpu.has_timer {
        cpu.has_timer = true;
        set_timer(HALF_LIFE);
    }
}

fn timer(cpu) {
    cpu.has_timer = false;
    for task in cpu.tasks { task.usage /= 2; }
}

fn order(task) { task.usage }
fn turn() { ms(4) }
fn preempts(wakee, runner) { wakee.usage < runner.usage }
fn values(task) { #{ usage_us: task.usage / 1000 } }
