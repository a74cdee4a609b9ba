//! What one CPU's lock guards, and the bookkeeping that every change to it needs.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::Relaxed;

use super::Scheduler;
use super::balance::{Account, Ledger};
use super::domains::Mask;
use super::migration::Eviction;
use crate::Mechanism::{CatchUp, GlobalQueue, IdleClaim, StealTime};
use crate::queue::State;
use crate::{
    Block, CpuId, Entity, Event, GroupId, Machine, Mechanism, Nanos, RunQueue, Slot, TaskId, TaskSpec, Weight,
};

/// What a task takes from queue to queue, beside its [`Entity`]. It is boxed, so that a move copies none of it.
pub(super) struct Resident {
    pub mask: Arc<Mask>,
    pub group: Option<GroupId>,
    /// The weight that it asked for.
    pub weight: Weight,
    /// Whether that counts in its group's active weight.
    pub counted: bool,
    /// The group's active weight when its share was last worked out.
    pub share_of: u64,
    pub waker: Option<TaskId>,
    /// When it last stopped being runnable; `None` until it starts.
    pub slept_at: Option<Nanos>,
    pub account: Account,
}

impl Resident {
    pub fn new(spec: &TaskSpec, mask: Arc<Mask>) -> Box<Self> {
        let TaskSpec { weight, group, .. } = *spec;
        let account = Account::default();
        Box::new(Self {
            mask,
            group,
            weight,
            counted: false,
            share_of: 0,
            waker: None,
            slept_at: None,
            account,
        })
    }
}

/// One CPU's state. Its times count from when the scheduler was made.
#[repr(align(64))]
pub(super) struct Local {
    pub id: CpuId,
    pub queue: RunQueue,
    /// By slot.
    pub residents: Vec<Option<Box<Resident>>>,
    pub now: Nanos,
    /// The machine's clock at `now`.
    reading: Nanos,
    stolen: Nanos,
    /// When the CPU will next call `schedule` by itself.
    pub due: Nanos,
    /// When the tick will see that the turn is over, where `tickless` is off.
    pub tick: Option<Nanos>,
    /// The length of turn after which a wakee preempts.
    pub cut: Option<Nanos>,
    pub eviction: Option<Eviction>,
    /// The task on the CPU and its donor, as last recorded.
    pub shown: (Option<TaskId>, Option<TaskId>),
    pub polling: bool,
    /// How many runnable tasks are pinned, and how many of the others have each mask.
    pinned: usize,
    pub masks: Vec<(Arc<Mask>, usize)>,
    /// The members that count in their group's active weight.
    pub grouped: Vec<Slot>,
    /// The runnable tasks of each group, by its number modulo 64.
    kin: [u32; 64],
    /// Tasks that are out of quota, and until when.
    pub throttled: Vec<(Slot, Nanos)>,
    pub ledger: Ledger,
}

impl Local {
    pub fn new(id: CpuId, queue: RunQueue, origin: Nanos) -> Self {
        Self {
            id,
            queue,
            residents: Vec::new(),
            now: Nanos::ZERO,
            reading: origin,
            stolen: Nanos::ZERO,
            due: Nanos::MAX,
            tick: None,
            cut: None,
            eviction: None,
            shown: (None, None),
            polling: false,
            pinned: 0,
            masks: Vec::new(),
            grouped: Vec::new(),
            kin: [0; 64],
            throttled: Vec::new(),
            ledger: Ledger::default(),
        }
    }

    pub fn house(&mut self, entity: Entity, resident: Box<Resident>) -> Slot {
        let slot = self.queue.add(entity);
        match self.residents.get_mut(slot.index()) {
            Some(vacant) => *vacant = Some(resident),
            None => self.residents.push(Some(resident)),
        }
        slot
    }

    #[inline]
    pub fn resident(&self, slot: Slot) -> &Resident {
        self.residents[slot.index()].as_ref().expect("a slot in use has a resident")
    }

    #[inline]
    pub fn resident_mut(&mut self, slot: Slot) -> &mut Resident {
        self.residents[slot.index()].as_mut().expect("a slot in use has a resident")
    }

    /// Tells the ledger that a task stops being runnable here, or is about to be so again.
    #[inline]
    pub fn note_presence(&mut self, slot: Slot, runnable: bool) {
        let resident = self.residents[slot.index()].as_ref().expect("a slot in use has a resident");
        self.ledger.note_presence(slot, &resident.account, runnable);
    }

    /// Whether a waiter could run elsewhere.
    #[inline]
    pub fn is_crowded(&self) -> bool {
        match self.queue.runnable() {
            0 | 1 => false,
            runnable if self.pinned == 0 => runnable > 1 + usize::from(self.queue.borrower().is_some()),
            _ => self.movable().next().is_some(),
        }
    }

    /// The masks of the waiters that could run elsewhere.
    #[inline]
    pub fn movable(&self) -> impl Iterator<Item = &Arc<Mask>> {
        let (queue, mask) = (&self.queue, |task: Option<&Entity>| Some(&self.resident(task?.slot()).mask));
        let (masks, held) = match queue.runnable() {
            0 | 1 => (&[][..], [None; 2]),
            _ => (&self.masks[..], [mask(queue.runner()), mask(queue.borrower())]),
        };
        let waits = move |(mask, count): &&(Arc<Mask>, usize)| {
            *count > usize::from(held[0] == Some(mask)) + usize::from(held[1] == Some(mask))
        };
        masks.iter().filter(waits).map(|(mask, _)| mask)
    }
}

/// A CPU whose queue is locked.
pub(super) struct Cpu<'a, M: Machine> {
    pub sched: &'a Scheduler<M>,
    pub local: &'a mut Local,
}

impl<M: Machine> Cpu<'_, M> {
    #[inline]
    pub fn record(&self, event: Event) {
        self.sched.machine.record(self.local.reading, self.local.id, event);
    }

    #[inline]
    pub fn acted(&self, mechanism: Mechanism, task: TaskId) {
        self.record(Event::Acted { mechanism, task });
    }

    /// Records what the queue did to `task` in its last operation.
    #[inline]
    pub fn report(&mut self, task: TaskId) {
        self.local.queue.take_acted().iter().for_each(|mechanism| self.acted(mechanism, task));
    }

    /// Records the lag of a task that has just stopped being a member.
    #[inline]
    pub fn note_carry(&self, task: &Entity) {
        if let Some(femtos) = task.carried_femtos() {
            self.record(Event::Carry { task: task.task(), femtos });
        }
    }

    pub fn holds(&self, slot: Slot, task: TaskId) -> bool {
        self.local.residents[slot.index()].is_some() && self.local.queue.entity(slot).task() == task
    }

    /// Reads the clock, and charges the runner for the time since the last reading.
    #[inline]
    pub fn advance(&mut self) {
        let reading = self.sched.machine.now();
        // Signed, so that a clock may wrap, and another CPU's may be a little behind.
        if let Ok(time @ 1..) = u64::try_from(reading.0.wrapping_sub(self.local.reading.0) as i64) {
            self.pass(Nanos(time), reading);
        }
    }

    #[inline(never)]
    fn pass(&mut self, time: Nanos, reading: Nanos) {
        let (sched, local) = (self.sched, &mut *self.local);
        (local.reading, local.now) = (reading, local.now + time);
        local.queue.date_tickets(local.now);
        let total = if sched.on(StealTime) { sched.machine.stolen(local.id, reading) } else { Nanos::ZERO };
        let stolen = (total - core::mem::replace(&mut local.stolen, total)).min(time);
        let Some((slot, task, weight)) = local.queue.runner().map(|it| (it.slot(), it.task(), it.weight()))
        else {
            return;
        };

        local.queue.charge(time - stolen);
        let resident = local.residents[slot.index()].as_mut().expect("the runner is a resident");
        let is_contested = sched.on(CatchUp) && local.queue.runnable() > 1;
        local.ledger.enter(&mut resident.account, weight, local.now, time - stolen, stolen, is_contested);
        if let Some(group) = resident.group {
            sched.groups[group.index()].spend(local.now, time - stolen);
        }
        if stolen > Nanos::ZERO {
            self.record(Event::Stolen { time: stolen });
            self.acted(StealTime, task);
        }
    }

    /// Stops a runnable task.
    pub fn block(&mut self, slot: Slot, cause: Block) {
        let task = self.local.queue.entity(slot).task();
        self.record(Event::Block { task, cause });
        self.tally(slot, false);
        self.local.queue.sleep(slot);
        if self.local.queue.entity(slot).state() == State::Asleep {
            self.note_carry(self.local.queue.entity(slot));
        }
        self.local.resident_mut(slot).slept_at = Some(self.local.now);
        self.local.note_presence(slot, false);
        self.report(task);
    }

    /// Counts a task in or out of the runnable ones, by its mask and its group.
    pub fn tally(&mut self, slot: Slot, runnable: bool) {
        let Local { residents, pinned, masks, kin, id, .. } = &mut *self.local;
        let Resident { mask, group, .. } = residents[slot.index()].as_deref().expect("a task is a resident");
        if mask.pinned {
            *pinned = if runnable { *pinned + 1 } else { *pinned - 1 };
        } else {
            let at = masks.iter().position(|(known, _)| known == mask).unwrap_or_else(|| {
                masks.retain(|(_, count)| *count > 0);
                masks.push((mask.clone(), 0));
                masks.len() - 1
            });
            masks[at].1 = if runnable { masks[at].1 + 1 } else { masks[at].1 - 1 };
        }
        if let Some(group) = group {
            let (bit, groups) = (group.index() % 64, &self.sched.board.gauges[id.index()].groups);
            kin[bit] = if runnable { kin[bit] + 1 } else { kin[bit] - 1 };
            groups.store(groups.load(Relaxed) & !(1 << bit) | u64::from(kin[bit] > 0) << bit, Relaxed);
        }
    }

    /// Brings the board up to date, and returns whether a waiter could run elsewhere.
    pub fn publish(&self) -> bool {
        let (sched, Local { id, queue, .. }) = (self.sched, &*self.local);
        let gauge = &sched.board.gauges[id.index()];
        gauge.load.store(queue.load(), Relaxed);
        if sched.on(GlobalQueue)
            && let Some(first) = queue.first()
        {
            gauge.oldest.store(first.ticket().0, Relaxed);
        }
        // Without claims, a CPU looks idle until it has picked.
        if queue.runner().is_some() || queue.runnable() > 0 && sched.on(IdleClaim) {
            sched.board.set_idle(&sched.domains, *id, false);
        }
        if !self.local.polling || queue.runnable() > 1 {
            sched.board.polling.set(*id, false);
        }
        let crowded = self.local.is_crowded();
        sched.board.crowded.set(*id, crowded);
        crowded
    }
}
