//! The hypervisor, under a guest that makes any hypercalls, beside a host thread that must get its share.

#![no_main]

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, Mutex};

use lagvisor_abi::{Ending, Entry, Hypercall, Plan, Record, Window};
use lagvisor_runtime::Platform;
use lagvisor_sched::{CpuId, Nanos};
use lagvisor_vmm::{Action, EventQueue, Exit, Vmm};
use libfuzzer_sys::arbitrary::{Result, Unstructured};

/// The thread is owed half of its CPU at the least, so it needs 2 ms and a few slices.
static PLAN: LazyLock<Plan> = LazyLock::new(|| {
    checks::plan(
        r#"
        duration = "3ms"
        host.topology = 2
        sched.slice = "100us"
        thread = [{ name = "honest", cpus = "0", steps = ["run 1ms"], repeat = 1 }]
        vm = [{ name = "rogue", vcpus = 3, net = { queues = 2, queue_size = 8, rx_buffer = "1k" } }]"#,
    )
});

#[derive(Default)]
struct Machine {
    now: AtomicU64,
    kicks: Mutex<Vec<CpuId>>,
    ending: Mutex<Option<Ending>>,
}

impl Platform for Machine {
    fn now(&self) -> Nanos {
        Nanos(self.now.load(Relaxed))
    }

    fn kick(&self, cpu: CpuId) {
        self.kicks.lock().unwrap().push(cpu);
    }

    fn record(&self, record: Record) {
        if let Entry::End(ending) = record.entry {
            *self.ending.lock().unwrap() = Some(ending);
        }
    }
}

/// A register, whose first byte says how wide it is, so that small values are as likely as wild ones.
fn register(input: &mut Unstructured<'_>) -> Result<u64> {
    Ok(match input.arbitrary::<u8>()? {
        small @ ..16 => small.into(),
        16..128 => input.arbitrary::<u8>()?.into(),
        128..192 => input.arbitrary::<u16>()?.into(),
        192..224 => input.arbitrary::<u32>()?.into(),
        _ => input.arbitrary()?,
    })
}

/// The guest's next call. Once the input is used up, it halts.
fn call(input: &mut Unstructured<'_>) -> [u64; 4] {
    if input.is_empty() {
        return Hypercall::Halt { until: Nanos::MAX }.encode();
    }
    let words = [(); 4].map(|()| register(input).unwrap_or(0));
    if let Some(call) = Hypercall::decode(words) {
        assert_eq!(Hypercall::decode(call.encode()), Some(call));
    }
    words
}

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let (mut input, machine) = (Unstructured::new(bytes), Arc::new(Machine::default()));
    let vmm = Vmm::new(&PLAN, vec![Window::allocate(PLAN.vms[0].guest.layout())], machine.clone());
    let mut events = EventQueue::new(PLAN.host.topology.cpu_count(), PLAN.host.costs.kick);
    'run: while let Some(cpu) = events.next() {
        machine.now.store(events.now().0, Relaxed);
        let mut exit = None;
        loop {
            let action = vmm.step(cpu, exit);
            machine.kicks.lock().unwrap().drain(..).for_each(|cpu| events.kick(cpu));
            match action {
                Action::Run { .. } => exit = Some(Exit::Hypercall(call(&mut input))),
                Action::Compute { until } | Action::Idle { until } => break events.park(cpu, until),
                Action::Stop => break 'run,
            }
        }
    }
    assert_eq!(*machine.ending.lock().unwrap(), Some(Ending::Done));
});
