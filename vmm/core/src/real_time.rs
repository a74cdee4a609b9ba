//! The [`Platform`] of a machine whose CPUs run in parallel on the real clock: QEMU's, and KVM's.
//!
//! It keeps two things true.
//!
//! - **A pause is not part of the run.** The clock runs only a little past the time by which some CPU has promised
//!   to read it again. If none does, the process was stopped or the laptop slept, and the clock stands still.
//! - **No record is lost.** When a trace ring has no room, the clock is stopped and every CPU waits for the reader.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use lagvisor_abi::{ClockSetting, Entry, Record, Ring, Timebase, VmId, Window};
use lagvisor_runtime::{Mutex, Platform};
use lagvisor_sched::{CpuId, Nanos};

use crate::Doorbell;

/// A CPU that sleeps or runs a guest reads the clock at least this often. With `GRACE`, this is the most of a pause
/// that can count as part of the run.
const TICK: Nanos = Nanos::millis(10);
/// How late every CPU may be before the clock stops. It is far longer than any poll of a task.
const GRACE: Nanos = Nanos::millis(2);
/// The limit is moved this much further than it need be, so that most readings do not have to move it.
const SLACK: Nanos = Nanos::micros(500);
/// About the time that a kick takes. Other CPUs work for this long after one has asked them to wait.
const STOPPING_TIME: Nanos = Nanos::micros(50);

/// What differs between the machines.
pub trait Hardware: Send + Sync {
    /// The calling CPU's counter, which guests read too.
    fn counter(&self) -> u64;

    /// Ends the sleep of `cpu`, or the turn of its guest.
    fn send_ipi(&self, cpu: CpuId);

    /// The host's trace ring.
    fn ring(&self) -> Ring<'_>;

    /// Lets a moment pass, in which the rings may be read. `Break` if they never will be.
    fn wait_for_reader(&self) -> ControlFlow<()>;

    /// As [`Platform::stolen`].
    fn stolen(&self, _cpu: CpuId) -> Nanos {
        Nanos::ZERO
    }
}

/// The clock, the kicks and the trace ring of one run.
pub struct RealTime<H> {
    /// The machine.
    pub hardware: H,
    doorbells: Vec<Doorbell>,
    /// The host's copy of the clock. Each guest's is in its window, where the host never reads it.
    timebase: Timebase,
    windows: Vec<Window>,
    clock: Mutex<Clock>,
    ticks: bool,
}

#[derive(Default)]
struct Clock {
    /// `None` until the run starts.
    setting: Option<ClockSetting>,
    /// How many CPUs are waiting for the reader.
    holders: usize,
    /// Whether one has waited since the limit was last moved on.
    was_held: bool,
}

impl<H: Hardware> RealTime<H> {
    /// A machine of `cpus` CPUs whose guests have these `windows`. Its clock stands at 0.
    pub fn new(hardware: H, cpus: usize, windows: Vec<Window>) -> Self {
        let doorbells = (0..cpus).map(|_| Doorbell::default()).collect();
        Self {
            hardware,
            doorbells,
            timebase: Timebase::default(),
            windows,
            clock: Mutex::default(),
            ticks: true,
        }
    }

    /// Lets CPUs sleep for as long as they have nothing to do. A pause then counts as part of the run, as it does for
    /// other processes.
    pub fn without_ticks(self) -> Self {
        Self { ticks: false, ..self }
    }

    /// Starts the clock. A count of the counter lasts `scale` × 2⁻³² ns.
    pub fn start(&self, scale: u64) {
        let setting = ClockSetting { origin: self.hardware.counter(), scale, limit: GRACE };
        self.publish(&mut self.clock.lock(), setting);
    }

    /// How kicks reach `cpu`.
    #[inline]
    pub fn doorbell(&self, cpu: CpuId) -> &Doorbell {
        &self.doorbells[cpu.index()]
    }

    /// Kicks every CPU.
    pub fn kick_all(&self) {
        (0..self.doorbells.len()).for_each(|cpu| self.kick(CpuId::from_index(cpu)));
    }

    /// Call this before sleeping, or running a guest, from `now` to `until`. The CPU must set its timer for the time
    /// that is returned, and the clock keeps going until then.
    #[inline]
    pub fn next_reading(&self, now: Nanos, until: Nanos) -> Nanos {
        let next = if self.ticks { until.min(now.next_multiple(TICK)) } else { until };
        if next + GRACE > self.timebase.limit() {
            self.extend(next);
        }
        next
    }

    /// Call this before entering `vm`. A guest cannot stop the clock, so the host waits for the reader on its behalf.
    #[inline]
    pub fn make_room(&self, vm: VmId) {
        let ring = self.windows[vm.index()].ring();
        if ring.needs_reading() {
            self.hold_clock_until(|| !ring.needs_reading());
        }
    }

    /// Lets the clock run past `until`, and returns the time. If it had stopped, it starts again from there.
    #[cold]
    fn extend(&self, until: Nanos) -> Nanos {
        let mut clock = self.clock.lock();
        while clock.holders > 0 {
            drop(clock);
            if self.hardware.wait_for_reader().is_break() {
                return self.timebase.limit();
            }
            clock = self.clock.lock();
        }
        let Some(mut setting) = clock.setting else { return Nanos::ZERO };
        let count = self.hardware.counter();
        let now = setting.at(count);
        let paused = setting.unlimited(count).unwrap_or(now) - now;
        if now == setting.limit {
            setting.restart(count);
        }
        setting.limit = setting.limit.max(now.max(until) + GRACE + SLACK);
        self.publish(&mut clock, setting);
        let for_reader = core::mem::take(&mut clock.was_held);
        drop(clock);

        if paused > Nanos::ZERO {
            self.record(Record { at: now, cpu: CpuId(0), entry: Entry::Paused { time: paused, for_reader } });
        }
        now
    }

    /// Stops the clock until `done`. The other CPUs wait in `extend`, at their next reading of it.
    #[cold]
    fn hold_clock_until(&self, mut done: impl FnMut() -> bool) {
        let mut clock = self.clock.lock();
        clock.holders += 1;
        clock.was_held = true;
        while let Some(running) = clock.setting {
            let now = || running.at(self.hardware.counter());
            let limit = running.limit.min(now() + STOPPING_TIME);
            self.publish(&mut clock, ClockSetting { limit, ..running });
            if now() <= limit {
                break;
            }
            // This CPU was held up, so another may already have read a later time.
            clock.setting = Some(running);
        }
        drop(clock);

        self.kick_all();
        while !done() && self.hardware.wait_for_reader().is_continue() {}
        self.clock.lock().holders -= 1;
    }

    /// Guests come first, so that none is behind a time that the host has read.
    fn publish(&self, clock: &mut Clock, setting: ClockSetting) {
        clock.setting = Some(setting);
        self.windows.iter().for_each(|window| window.timebase().set(setting));
        self.timebase.set(setting);
    }
}

impl<H: Hardware> Platform for RealTime<H> {
    #[inline]
    fn now(&self) -> Nanos {
        let now = self.timebase.now(|| self.hardware.counter());
        if now + GRACE <= self.timebase.limit() { now } else { self.extend(now) }
    }

    fn kick(&self, cpu: CpuId) {
        if self.doorbell(cpu).ring() {
            self.hardware.send_ipi(cpu);
        }
    }

    fn record(&self, record: Record) {
        let ring = self.hardware.ring();
        if !ring.try_push(&record) {
            self.hold_clock_until(|| ring.try_push(&record));
        }
    }

    fn stolen(&self, cpu: CpuId, _: Nanos) -> Nanos {
        self.hardware.stolen(cpu)
    }
}

#[cfg(test)]
mod tests {
    use alloc::vec;
    use core::sync::atomic::AtomicU64;
    use core::sync::atomic::Ordering::Relaxed;

    use lagvisor_abi::{Layout, RingReader};

    use super::*;

    const READING_TAKES: Nanos = Nanos::secs(1);

    /// A counter of nanoseconds that only the test and the reader advance, and a ring of four records.
    struct Mock {
        count: AtomicU64,
        ring: Vec<AtomicU64>,
        guest: Window,
        readers: Mutex<([RingReader; 2], Vec<Entry>)>,
    }

    impl Hardware for Mock {
        fn counter(&self) -> u64 {
            self.count.load(Relaxed)
        }

        fn send_ipi(&self, _: CpuId) {}

        fn ring(&self) -> Ring<'_> {
            Ring::new(&self.ring)
        }

        fn wait_for_reader(&self) -> ControlFlow<()> {
            self.count.fetch_add(READING_TAKES.0, Relaxed);
            self.read();
            ControlFlow::Continue(())
        }
    }

    impl Mock {
        fn pass(&self, time: Nanos) {
            self.count.fetch_add(time.0, Relaxed);
        }

        fn guest_time(&self) -> Nanos {
            self.guest.timebase().now(|| self.counter())
        }

        /// Every record so far.
        fn read(&self) -> Vec<Entry> {
            let (readers, entries) = &mut *self.readers.lock();
            for (reader, ring) in readers.iter_mut().zip([self.ring(), self.guest.ring()]) {
                reader.drain(ring, |record| entries.push(record.entry));
            }
            entries.clone()
        }
    }

    fn started() -> RealTime<Mock> {
        let guest = Window::allocate(Layout::new(1, 1, None));
        let ring = (0..Ring::bytes(4) / 8).map(|_| AtomicU64::new(0)).collect();
        let mock = Mock { count: (1 << 50).into(), ring, guest: guest.clone(), readers: Mutex::default() };
        let machine = RealTime::new(mock, 2, vec![guest]);
        assert_eq!(machine.now(), Nanos::ZERO);
        machine.start(1 << 32);
        machine
    }

    fn note(number: u64) -> Record {
        Record { at: Nanos::ZERO, cpu: CpuId(0), entry: Entry::Late(Nanos(number)) }
    }

    #[test]
    fn a_cpu_that_reads_the_clock_when_it_said_it_would_loses_no_time() {
        let machine = started();
        let mut now = machine.now();
        while now < Nanos::secs(1) {
            let next = machine.next_reading(now, Nanos::MAX) + GRACE;
            machine.hardware.pass(next - now);
            assert_eq!([machine.hardware.guest_time(), machine.now()], [next; 2]);
            now = next;
        }
        assert_eq!(machine.hardware.read(), []);
    }

    #[test]
    fn a_pause_is_left_out_for_the_host_and_its_guests() {
        let (machine, pause) = (started(), Nanos::secs(3));
        let due = machine.next_reading(machine.now(), Nanos::millis(3));
        machine.hardware.pass(pause);
        let stopped_at = due + GRACE + SLACK;
        assert_eq!([machine.hardware.guest_time(), machine.now()], [stopped_at; 2]);
        machine.hardware.pass(Nanos(7));
        assert_eq!([machine.hardware.guest_time(), machine.now()], [stopped_at + Nanos(7); 2]);
        assert_eq!(machine.hardware.read(), [Entry::Paused { time: pause - stopped_at, for_reader: false }]);
    }

    #[test]
    fn a_counter_that_a_suspend_has_reset_does_not_turn_the_clock_back() {
        let machine = started();
        machine.hardware.pass(Nanos::millis(1));
        let before = machine.now();
        machine.hardware.count.store(5, Relaxed);
        let after = machine.now();
        assert!(before <= after && after <= before + GRACE + SLACK, "{after}");
        machine.hardware.pass(Nanos(7));
        assert_eq!(machine.now(), after + Nanos(7));
    }

    #[test]
    fn a_full_ring_stops_the_clock_and_loses_nothing() {
        let machine = started();
        (0..5).for_each(|number| machine.record(note(number)));
        assert!(machine.doorbell(CpuId(1)).has_rung());
        assert_eq!([machine.hardware.guest_time(), machine.now()], [STOPPING_TIME; 2]);
        let notes = (0..5).map(|number| note(number).entry);
        let expected: Vec<_> =
            notes.chain([Entry::Paused { time: READING_TAKES - STOPPING_TIME, for_reader: true }]).collect();
        assert_eq!(machine.hardware.read(), expected);
    }

    #[test]
    fn a_guest_is_entered_only_with_room_in_its_ring() {
        let machine = started();
        let ring = machine.hardware.guest.ring();
        while ring.try_push(&note(0)) {}
        machine.make_room(VmId::from_index(0));
        assert!(ring.try_push(&note(0)));
        assert_eq!(machine.now(), STOPPING_TIME);
    }
}
