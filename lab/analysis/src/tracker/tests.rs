use super::*;

const WAKEUP: Wakeup = Wakeup { waker: Waker::Interrupt, placement: None };
const A: TaskId = TaskId(0);
const B: TaskId = TaskId(1);

/// Three new tasks and two idle CPUs.
fn tracker() -> Tracker {
    let mut tracker = Tracker::default();
    (0..3).for_each(|_| tracker.add_task(TaskState::New));
    (0..2).for_each(|_| tracker.add_cpu(Nanos::ZERO, CpuState::Idle));
    tracker
}

/// B waits from 2 to 10 behind A on CPU 0, and `meanwhile` happens at 5. Returns how B's wait ended.
fn wait_of_b(meanwhile: impl FnOnce(&mut Tracker)) -> WaitEnd {
    let mut tracker = tracker();
    tracker.switch(Nanos(1), CpuId(0), None, Some(A), None, None);
    tracker.wake(Nanos(2), CpuId(0), B, WAKEUP);
    meanwhile(&mut tracker);
    tracker.switch(Nanos(10), CpuId(0), Some(A), Some(B), None, None);
    let ending = |change: &Change| match change.what {
        What::WaitEnded { task: B, end, .. } => Some(end),
        _ => None,
    };
    tracker.changes().iter().find_map(ending).unwrap()
}

#[test]
fn a_wait_counts_unless_a_gap_could_hide_a_turn_of_its_task() {
    let gap_on = |cpu, lose: fn(&mut Tracker, Nanos, CpuId)| {
        wait_of_b(|tracker| {
            lose(tracker, Nanos(5), CpuId(cpu));
            tracker.find(Nanos(6), CpuId(cpu), (cpu == 0).then_some(A));
        })
    };
    assert_eq!(wait_of_b(|_| {}), WaitEnd::Ran(None));
    assert_eq!(gap_on(1, Tracker::lose_cpu), WaitEnd::Ran(None));
    assert_eq!(gap_on(0, Tracker::lose_cpu), WaitEnd::Unknown);
    assert_eq!(gap_on(1, Tracker::lose_cpu_events), WaitEnd::Unknown);
    assert_eq!(wait_of_b(|tracker| tracker.lose_all(Nanos(5))), WaitEnd::Unknown);
    assert_eq!(wait_of_b(|tracker| tracker.wake(Nanos(5), CpuId(0), B, WAKEUP)), WaitEnd::Unknown);
}

#[test]
fn any_events_at_all_give_turns_and_waits_that_are_paired_and_never_overlap() {
    let (mut tracker, mut random) = (tracker(), fastrand::Rng::with_seed(1));
    for step in 0..50_000 {
        let (at, cpu, task) =
            (Nanos(step + random.u64(..9)), CpuId(random.u16(..2)), TaskId(random.u32(..3)));
        let any = random.bool().then_some(task);
        let runner = tracker.runner(cpu);
        match random.u32(..24) {
            0 => tracker.lose_cpu(at, cpu),
            1 => tracker.lose_cpu_events(at, cpu),
            2 => tracker.lose_all(at),
            3 => tracker.find(at, cpu, any),
            4 => tracker.switch(at, cpu, Some(TaskId(random.u32(..3))), any, None, None),
            5..7 => tracker.migrate(at, cpu, task, None),
            7..11 => {
                tracker.block(at, cpu, task, [Block::Sleep, Block::Throttle, Block::Exit][random.usize(..3)])
            }
            11..16 => tracker.wake(at, cpu, task, WAKEUP),
            _ => tracker.switch(at, cpu, runner, any, None, None),
        }
    }
    tracker.finish(Nanos(50_010));

    // For each task and each CPU: when its present turn or wait began, and when its last one ended.
    let (mut tasks, mut cpus) = ([(None, Nanos::ZERO); 3], [(None, Nanos::ZERO); 2]);
    let begin =
        |(open, ended): &mut (Option<Nanos>, Nanos), at| assert!(open.replace(at).is_none() && *ended <= at);
    let end = |(open, ended): &mut (Option<Nanos>, Nanos), since, at| {
        assert!(open.take() == Some(since) && since <= at);
        *ended = at;
    };
    for &Change { at, cpu, what } in tracker.changes() {
        match what {
            What::Woken { task, .. } | What::Preempted { task, .. } => begin(&mut tasks[task.index()], at),
            What::WaitEnded { task, wait, .. } => end(&mut tasks[task.index()], wait.since, at),
            What::TurnBegan { task, .. } => {
                begin(&mut tasks[task.index()], at);
                begin(&mut cpus[cpu.index()], at);
            }
            What::TurnEnded { task, since, .. } => {
                end(&mut tasks[task.index()], since, at);
                end(&mut cpus[cpu.index()], since, at);
            }
            _ => {}
        }
    }
    assert!(tasks.iter().chain(&cpus).all(|&(open, ended)| open.is_none() && ended > Nanos(49_000)));
}
