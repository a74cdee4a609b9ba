// Lottery scheduling with compensation tickets: the solution of the assignment `lottery`.

const QUANTUM = ms(10);
const SHORTEST = us(10);
const CRITERION = "it holds the winning ticket";

fn added(task) {
    task.tickets = task.weight;
}

fn pick(cpu) {
    let total = 0;
    for task in cpu.waiters {
        total += task.tickets;
    }
    let winner = random(total);
    for task in cpu.waiters {
        winner -= task.tickets;
        if winner < 0 {
            return task;
        }
    }
}

fn turn(task) {
    QUANTUM
}

fn ran(task, time) {
    let used = min(max(time, SHORTEST), QUANTUM);
    task.tickets = task.weight * QUANTUM / used;
}
