//! Everything that the scheduler does beyond picking has a name, a switch and a counter.

macro_rules! mechanisms {
    ($($variant:ident $name:literal $summary:literal $counts:literal,)*) => {
        /// One thing that the scheduler can do, or be told not to.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
        #[non_exhaustive]
        pub enum Mechanism {
            $(#[doc = $summary] $variant,)*
        }

        impl Mechanism {
            /// Every mechanism; `mechanism as usize` is its index here.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            /// The name of its switch.
            pub const fn name(self) -> &'static str {
                match self { $(Self::$variant => $name,)* }
            }

            /// What it does, in a line.
            pub const fn summary(self) -> &'static str {
                match self { $(Self::$variant => $summary,)* }
            }

            /// What each [`Event::Acted`](crate::Event::Acted) for it stands for, as a plural noun phrase.
            pub const fn counts(self) -> &'static str {
                match self { $(Self::$variant => $counts,)* }
            }
        }
    };
}

mechanisms! {
    LagPlacement "lag_placement" "A task keeps its lag across sleep and migration"
        "tasks placed with lag",
    LagClamp "lag_clamp" "Lag that a task carries is limited to the longest slice"
        "lags clamped",
    SleepDebt "sleep_debt" "A sleeper in debt stays on its queue until the debt is repaid"
        "sleeps begun in debt",
    IdleDebt "idle_debt" "A task that takes a debt to an idle CPU owes it to whoever comes next"
        "such debts collected",
    TaskSlices "task_slices" "A task may ask for a slice of its own"
        "turns with a slice of the task's own",
    Tickless "tickless" "A timer ends a slice, not the next tick"
        "slices ended by the timer",
    WakePreemption "wake_preemption" "A wakee that wins preempts the running task"
        "preemptions by a wakee",
    DeferredPreemption "deferred_preemption" "A waiter that would win gets a timer for the instant that it may"
        "preemptions by that timer",
    MinTurn "min_turn" "A running task keeps the CPU for a minimum turn"
        "preemptions put off",
    UrgentWakeup "urgent_wakeup" "A wakee of twice the weight or a shorter slice waits only for eligibility"
        "urgent wake-ups",
    HandOff "hand_off" "A task that waits for another gives it its turn, and pays for it"
        "turns handed off",
    VmShares "vm_shares" "The shares of a VM or a group are divided among its active tasks"
        "weights adjusted",
    Quota "quota" "A VM or a group that has used its quota waits for the next period"
        "tasks throttled",
    IdleSearch "idle_search" "A wakee looks for an idle CPU in its cache domain"
        "wake-ups to an idle CPU in the cache domain",
    IdleCore "idle_core" "An idle core is preferred to an idle thread of a busy core"
        "wake-ups to an idle core",
    WideSearch "wide_search" "The search for an idle CPU goes on beyond the cache domain"
        "wake-ups to an idle CPU beyond it",
    IdleClaim "idle_claim" "A waker claims an idle CPU, so that no other picks it too"
        "idle CPUs claimed",
    WakeAffine "wake_affine" "Tasks that keep waking each other move into one cache domain"
        "wakees drawn to their waker",
    LeastLoaded "least_loaded" "With no CPU idle, a wakee goes to the least loaded in its cache domain"
        "wakees moved to a lighter CPU",
    AvoidSiblings "avoid_siblings" "A wakee avoids CPUs that hold tasks of its own VM"
        "wakees moved away from a sibling",
    HaltAware "halt_aware" "In a guest, a halted vCPU counts as idle, not as preempted"
        "wake-ups to a halted vCPU",
    BusyHalt "busy_halt" "In a guest, a halted vCPU whose host CPU is busy is a last resort"
        "such vCPUs passed over",
    StealTime "steal_time" "Tasks are not charged for time that a guest's host, or Linux under KVM, took"
        "charges reduced",
    SpinYield "spin_yield" "In a guest, a thread that spins on a preempted vCPU's lock yields to that vCPU"
        "yields to a lock holder",
    HaltPolling "halt_polling" "A vCPU that halts polls first, for as long as that has paid"
        "halts ended while polling",
    Pull "pull" "A CPU takes a waiter from another before it idles"
        "waiters pulled",
    Push "push" "A waiter is sent to an idle CPU"
        "waiters pushed",
    Rotation "rotation" "Tasks that fall behind their machine-wide share change CPUs"
        "tasks rotated",
    CatchUp "catch_up" "Tasks that get ahead of their machine-wide share weigh less"
        "weights adjusted",
    PeriodicBalance "periodic_balance" "Queues are evened out now and then, with no memory of who lost"
        "tasks moved",
    GlobalQueue "global_queue" "A CPU takes the longest waiter of the whole machine"
        "waiters taken from other CPUs",
    RtReserve "rt_reserve" "Real-time tasks that have had rt_runtime of a CPU in a period let the others go first"
        "turns given in the reserve",
    Inheritance "inheritance" "A lock's holder runs in the turn of its most urgent waiter"
        "turns lent to a holder",
    FastestIdle "fastest_idle" "Of unequal CPUs, a task is placed on the fastest that is idle"
        "wake-ups to the fastest idle CPU",
    MoveUp "move_up" "A task that has a CPU to itself moves to a faster one that is idle"
        "tasks moved up",
    SleepCredit "sleep_credit" "A task that has fallen behind hogs in its sleep runs its next burst first"
        "wakees given credit",
    AdaptiveSlice "adaptive_slice" "A wakee asks for a short slice, and any other task for twice its last turn"
        "short slices given to wakees",
    MovePrice "move_price" "A task leaves for an idle CPU only if that saves more than refilling its caches costs"
        "moves put off",
    RunToParity "run_to_parity" "In the models of Linux's EEVDF, a runner that is eligible finishes its slice"
        "",
    SearchLimit "search_limit" "In the models of Linux, a busy cache domain is searched only in part for an idle CPU"
        "",
    LoadTracking "load_tracking" "In the models of Linux, a task's load is a running mean, and not what it is just now"
        "",
    CacheHot "cache_hot" "In the models of Linux, a CPU does not pull a waiter that ran in the last 500 us"
        "",
}

impl Mechanism {
    /// The mechanism whose switch is called `name`.
    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|mechanism| mechanism.name() == name)
    }
}

/// Which mechanisms are on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Switches(u64);

impl Switches {
    /// These mechanisms and no others.
    pub const fn of(mechanisms: &[Mechanism]) -> Self {
        match mechanisms {
            [] => Self(0),
            [first, rest @ ..] => Self::of(rest).with(*first, true),
        }
    }

    /// The same switches, but for `mechanism`.
    #[must_use]
    pub const fn with(self, mechanism: Mechanism, on: bool) -> Self {
        let bit = 1 << mechanism as u32;
        Self(if on { self.0 | bit } else { self.0 & !bit })
    }

    /// Whether `mechanism` is on.
    #[inline]
    pub const fn on(self, mechanism: Mechanism) -> bool {
        self.0 & (1 << mechanism as u32) != 0
    }

    /// The mechanisms that are on.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = Mechanism> {
        let mut bits = self.0;
        core::iter::from_fn(move || {
            let mechanism = Mechanism::ALL.get(bits.trailing_zeros() as usize)?;
            bits &= bits - 1;
            Some(*mechanism)
        })
    }
}
