// A lottery in which every task holds one ticket.
const CRITERION = "it won the draw";

fn pick(cpu) { cpu.waiters[random(cpu.waiters.len())] }
fn turn(task) { ms(10) }
