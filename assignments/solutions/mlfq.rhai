// A multi-level feedback queue: the solution of the assignment `mlfq`.

const ALLOTMENTS = [ms(5), ms(10), ms(20)];
const BOTTOM = 2;
const BOOST_PERIOD = ms(200);
const CRITERION = "it is first in line at the highest level";

fn move_to_level(task, level) {
    task.level = level;
    task.left = ALLOTMENTS[level];
}

fn init(cpu) {
    set_timer(BOOST_PERIOD);
}

fn added(task) {
    move_to_level(task, 0);
}

fn order(task) {
    task.level
}

fn turn(task) {
    task.left
}

// Time counts however the turn ended, so giving up the CPU early gains nothing.
fn ran(task, time) {
    task.left -= time;
    if task.left <= 0 {
        move_to_level(task, min(task.level + 1, BOTTOM));
    }
}

fn preempts(wakee, runner) {
    wakee.level < runner.level
}

fn timer(cpu) {
    for task in cpu.tasks {
        move_to_level(task, 0);
    }
    set_timer(BOOST_PERIOD);
}
