// Work stealing: the solution of the assignment `stealing`.

const PERIOD = ms(1);

fn init(cpu) {
    set_timer(PERIOD);
}

fn timer(cpu) {
    set_timer(PERIOD);
}

fn steal(victim, thief, cpus) {
    for cpu in cpus {
        if cpu.runnable > victim.runnable {
            return;
        }
    }
    let heaviest = ();
    for task in victim.waiters {
        if task.may_use(thief) && (heaviest == () || task.weight > heaviest.weight) {
            heaviest = task;
        }
    }
    heaviest
}
