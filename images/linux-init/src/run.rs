//! The init's own part in a run: it makes each thread at its start, copies the samples, and sees when the run is over.
//!
//! It runs ahead of every class, and only when there is one of these things to do, or once in [`LOOK`].

use alloc::boxed::Box;
use alloc::format;
use alloc::vec::Vec;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use lagvisor_abi::linux::{Job, Message, WeightSetting};
use lagvisor_abi::{Ending, Entry, Record, Source};
use lagvisor_sched::{Nanos, Random};

use crate::channel::Channel;
use crate::machine::{self, CgroupFolder, needs};
use crate::objects::Objects;
use crate::perf::Samplers;
use crate::sys::{self, File, PollSet};
use crate::{Result, cpu, thread};

/// The longest time between two looks for a deadlock or an interruption. It is no multiple of a usual tick.
const LOOK: Nanos = Nanos::micros(250_250);

/// What all threads of a run share.
pub struct Run {
    pub job: Job,
    /// When it began, on Linux's monotonic clock.
    pub began: Nanos,
    pub channel: Channel,
    pub samplers: Samplers,
    pub cgroups: Vec<CgroupFolder>,
    /// For the host and then each guest.
    pub objects: Vec<Objects>,
    /// Each thread's id, from when it has its class and CPUs until it has been accounted for.
    pub ids: Vec<AtomicU32>,
    /// The threads with a `repeat` that have not ended. The last one writes to `all_ended`.
    unfinished: AtomicUsize,
    all_ended: File,
}

pub fn run(job: Job, channel: Channel, samplers: Samplers) -> Result {
    if samplers.files().count() < job.plan.host.topology.cpu_count() {
        return Err(
            "the kernel needs CONFIG_SMP, CONFIG_HOTPLUG_CPU and a large enough CONFIG_NR_CPUS".into()
        );
    }
    machine::apply(&job.plan.linux)?;
    let cgroups = CgroupFolder::make_all(&job.cgroups)?;
    sys::go_first().map_err(needs("SCHED_DEADLINE"))?;
    samplers.start(channel);
    // In a second Linux has forgotten the load of the set-up. The seed says where the start falls among its ticks.
    let phase = Nanos(Random::new(job.plan.host.seed, b"phase").up_to(Nanos::secs(1).0));
    let run: &Run = Box::leak(Box::new(Run {
        began: (sys::now() + Nanos::secs(1)).next_multiple(Nanos::secs(1)) + phase,
        objects: job.plan.kernels().map(Objects::new).collect(),
        ids: job.threads.iter().map(|_| 0.into()).collect(),
        unfinished: job.plan.kernels().map(|kernel| kernel.finite_threads()).sum::<usize>().into(),
        all_ended: File::event().map_err(needs("CONFIG_EVENTFD"))?,
        job,
        channel,
        samplers,
        cgroups,
    }));
    channel.send(&Message::Began(run.began));
    sys::sleep_until(run.began);

    let ending = run.watch()?;
    let end = run.now().min(run.job.plan.duration);
    (0..run.ids.len()).for_each(|index| run.account(index, end));
    run.record_at(end, Source::Host, Entry::End(ending));
    run.samplers.copy_to(channel);
    channel.send(&Message::Finished);
    Ok(())
}

impl Run {
    pub fn now(&self) -> Nanos {
        sys::now() - self.began
    }

    pub fn record(&self, source: Source, entry: Entry) {
        self.record_at(self.now(), source, entry);
    }

    fn record_at(&self, at: Nanos, source: Source, entry: Entry) {
        self.channel.send(&Message::Record(source, Record { at, cpu: cpu::now().1, entry }));
    }

    /// Returns why the run is over, once it is.
    fn watch(&'static self) -> Result<Ending> {
        let (plan, threads) = (&self.job.plan, &self.job.threads);
        let ends_by_itself = plan.until_done && self.unfinished.load(Relaxed) > 0;
        let mut files = PollSet::new(self.samplers.files().chain(ends_by_itself.then_some(self.all_ended)));
        let mut made = 0;
        loop {
            while threads.get(made).is_some_and(|thread| thread.start <= self.now()) {
                self.make_thread(made)?;
                made += 1;
            }
            let now = self.now();
            if ends_by_itself && self.unfinished.load(Acquire) == 0 {
                return Ok(Ending::Done);
            } else if self.find_deadlock() {
                return Ok(Ending::Deadlock);
            } else if now >= plan.duration {
                return Ok(Ending::Duration);
            } else if self.channel.is_interrupted() {
                return Ok(Ending::Interrupted);
            }
            self.samplers.copy_to(self.channel);
            self.channel.send(&Message::Copied(now));
            let next = threads.get(made).map_or(plan.duration, |thread| thread.start.min(plan.duration));
            files.wait((next - self.now()).min(LOOK));
        }
    }

    /// As when a program starts a thread, Linux places it first, and then it is given its class and CPUs.
    fn make_thread(&'static self, index: usize) -> Result {
        let thread = &self.job.threads[index];
        let (spec, name) =
            (&thread.spec, &self.job.plan.kernel(thread.source).tasks[thread.task.index()].name);
        let refused = |what: &str, errno| format!("the kernel refused {name} {what} (errno {errno})");
        let cgroup = spec.group.map(|group| self.cgroups[group.index()].folder);
        let id =
            sys::spawn(cgroup, move || thread::follow(self, index)).map_err(|it| refused("a thread", it))?;
        self.channel.send(&Message::Made(index as u32, id));
        let nice = WeightSetting::nice(spec.weight).filter(|_| !thread.owns_cgroup).unwrap_or(0);
        sys::set_class(id, spec.class, nice, spec.slice.unwrap_or_default())
            .map_err(|errno| refused("its class", errno))?;
        if let Some(cpus) = &spec.cpus {
            sys::set_affinity(id, cpus).map_err(|errno| refused("its CPUs", errno))?;
        }
        self.ids[index].store(id, Release);
        Ok(())
    }

    /// Records any threads that will wait for ever, and returns whether there are any.
    fn find_deadlock(&self) -> bool {
        let guests = self.job.plan.vms.iter().map(|vm| Source::Guest(vm.guest.id));
        let stuck =
            [Source::Host].into_iter().chain(guests).zip(&self.objects).filter(|(source, objects)| {
                let at = || self.now().min(self.job.plan.duration);
                objects.find_deadlock(|in_ring| self.record_at(at(), *source, Entry::Deadlocked(in_ring)))
            });
        stuck.count() > 0
    }

    /// The last thing that a thread with a `repeat` does.
    pub fn finish_thread(&self, index: usize) {
        self.account(index, self.now());
        self.channel.send(&Message::Ended(index as u32, self.now()));
        if self.unfinished.fetch_sub(1, Release) == 1 {
            _ = self.all_ended.write(&1u64.to_ne_bytes());
        }
    }

    /// Records what Linux has counted for a thread, unless that has been done or it was never made.
    fn account(&self, index: usize, at: Nanos) {
        let id = self.ids[index].swap(0, Relaxed);
        let figures = (id != 0).then(|| (sys::read(&format!("/proc/{id}/schedstat")), sys::cpu_time(id)));
        if let Some((Ok(text), Ok(run))) = figures
            && let Some(Ok(switches)) = text.split_whitespace().nth(2).map(str::parse)
        {
            let task = self.job.threads[index].host_task;
            self.record_at(at, Source::Host, Entry::Accounted { task, run, switches });
        }
    }
}
