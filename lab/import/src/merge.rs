//! Completes a draft. It adds what no file gave: VMs for uperf's traffic, busy threads for a machine without
//! work, or a host. It also checks that every pin names CPUs that exist.

use lagvisor_abi::{NetPlan, SocketBuffers};
use lagvisor_base::error::Result;
use lagvisor_scenario::limits;
use lagvisor_sched::CpuSet;

use super::draft::{Draft, Groups, Pin, RunTime, Step, Thread, Traffic, Vm, size};
use super::layout::Layout;
use super::source::Severity;
use super::speeds::Speeds;

/// The most CPUs that the host's own threads get, where no file describes the host.
const DEFAULT_CPUS: usize = 4;
/// The most memory that the socket buffers of one VM take.
const BUFFERS: u64 = 256 << 20;

/// Everything that the scenario will contain.
pub struct Merged<'a> {
    pub origins: Vec<String>,
    pub length: Option<RunTime<'a>>,
    pub host: Layout,
    pub host_comment: String,
    pub speeds: Speeds,
    pub params: Vec<(String, String)>,
    pub groups: Groups,
    pub inheritance: bool,
    pub threads: Vec<Thread<'a>>,
    pub vms: Vec<Vm<'a>>,
    /// Whether it moves any bytes.
    pub has_traffic: bool,
}

/// The names of the client and the server: the first two VMs, which are made up if no file has them.
pub fn endpoints(draft: &mut Draft<'_>) -> [String; 2] {
    for (role, name) in ["client", "server"].into_iter().enumerate().skip(draft.vms.len()) {
        let comment = format!(
            "No file describes uperf's {name}. Give a libvirt domain as {} one to replace it.",
            ["the first", "the second"][role]
        );
        draft.vms.push(Vm::new(draft.tasks.fresh(name), comment, Layout::flat(1)));
    }
    [0, 1].map(|role| draft.vms[role].name.clone())
}

pub fn complete(mut draft: Draft<'_>) -> Result<Merged<'_>> {
    let has_traffic = draft.traffic.take().is_some_and(|traffic| connect(traffic, &mut draft.vms));
    let Draft { origins, host, mut threads, mut vms, lengths, params, groups, inheritance, .. } = draft;
    for (index, vm) in vms.iter_mut().enumerate() {
        let carries_traffic = has_traffic && index < 2;
        for (at, severity, message) in vm.net_remarks.drain(..) {
            at.remark(if carries_traffic { severity } else { Severity::Note }, message);
        }
        if vm.threads.is_empty() {
            vm.threads.push(busy(
                vm.layout.count(),
                "No file gives this VM work, so each vCPU gets a busy thread.",
            ));
        }
        let vcpus = vm.layout.numbers();
        thread_pins(&mut vm.threads)
            .into_iter()
            .try_for_each(|pin| fit(pin, &vcpus, &format!("the VM {}", vm.name)))?;
        vm.worker_cpus.take_if(|_| vm.net.is_none());
    }
    let wanted = vms.iter().map(|vm| vm.layout.count()).sum::<usize>()
        + DEFAULT_CPUS.min(threads.iter().map(|it| it.count).sum());
    let mut pins = thread_pins(&mut threads);
    pins.extend(
        vms.iter_mut().flat_map(|vm| vm.pins.iter_mut().chain([&mut vm.cpus, &mut vm.worker_cpus]).flatten()),
    );
    let (host_comment, host, speeds) = match host {
        Some(host) => (host.describe(), host.layout, host.speeds),
        None => {
            let pinned =
                pins.iter().filter_map(|pin| pin.cpus.iter().last()).max().map_or(0, |cpu| cpu.index() + 1);
            let comment = "No file describes the host. Import the output of `lscpu -p` too, to use your own.";
            (comment.to_owned(), Layout::flat(wanted.max(pinned).min(limits::CPUS)), Speeds::new())
        }
    };
    let cpus = host.numbers();
    pins.into_iter().try_for_each(|pin| fit(pin, &cpus, "the host"))?;
    if threads.is_empty() && vms.is_empty() {
        threads.push(busy(
            host.count() + 1,
            "No file gives the host work, so it gets one more busy thread than it has CPUs.",
        ));
    }
    Ok(Merged {
        origins,
        length: length(&lengths),
        host,
        host_comment,
        speeds,
        params,
        groups,
        inheritance,
        threads,
        vms,
        has_traffic,
    })
}

fn busy<'a>(count: usize, comment: &str) -> Thread<'a> {
    let steps = vec![Step::Plain("run forever".into())];
    Thread { name: "busy".into(), comment: comment.into(), count, steps, ..Thread::default() }
}

/// Gives each end of `traffic` to its VM, and returns whether any bytes will move.
fn connect<'a>(traffic: Traffic<'a>, vms: &mut [Vm<'a>]) -> bool {
    let usual = u64::from(NetPlan::default().socket_buffer);
    let asked = traffic.window.unwrap_or(usual);
    let room = (BUFFERS / (2 * traffic.sockets.max(1) as u64)) >> 10 << 10;
    let stored = asked.min(SocketBuffers::MAX_STORED as u64);
    let buffer = if stored <= room { asked } else { room }.clamp(4 << 10, 16 << 20);
    if buffer != asked {
        let (asked, buffer) = (size(asked), size(buffer));
        let severity = if traffic.window.is_some() { Severity::Approximation } else { Severity::Assumption };
        traffic.at.remark(
            severity,
            format!("socket buffers of {asked} are out of range for this many threads, and become {buffer}"),
        );
    }
    for (vm, threads) in vms.iter_mut().zip(traffic.threads) {
        vm.net
            .get_or_insert_default()
            .extend((buffer != usual).then(|| ("socket_buffer", format!("\"{}\"", size(buffer)))));
        vm.threads.extend(threads);
    }
    traffic.moves_bytes
}

/// The longest time that some threads run for; or else the longest that any may take.
fn length<'a>(lengths: &[RunTime<'a>]) -> Option<RunTime<'a>> {
    let chosen = lengths.iter().max_by_key(|length| (length.ends_threads, length.time))?.clone();
    for other in
        lengths.iter().filter(|it| it.time > chosen.time || it.ends_threads && it.time != chosen.time)
    {
        other.at.approximate(format!(
            "a run has one duration: that of {}, {}",
            chosen.at.file(),
            chosen.time
        ));
    }
    Some(chosen)
}

fn thread_pins<'t, 'a>(threads: &'t mut [Thread<'a>]) -> Vec<&'t mut Pin<'a>> {
    let of_thread = |thread: &'t mut Thread<'a>| {
        let steps = thread.setup.iter_mut().chain(&mut thread.steps);
        steps
            .filter_map(|step| if let Step::Cpus(pin) = step { pin.as_mut() } else { None })
            .chain(&mut thread.cpus)
    };
    threads.iter_mut().flat_map(of_thread).collect()
}

/// Keeps the CPUs of `pin` that a `machine` has, as Linux does. None is ever renumbered.
fn fit(pin: &mut Pin<'_>, present: &CpuSet, machine: &str) -> Result<()> {
    let [kept, missing] = [true, false]
        .map(|is| pin.cpus.iter().filter(|&cpu| present.contains(cpu) == is).collect::<CpuSet>());
    if kept.is_empty() {
        return Err(pin
            .at
            .error(format!("{machine} has none of the CPUs [{missing}]"))
            .help(format!("its CPUs are {present}")));
    }
    if !missing.is_empty() {
        pin.at.note(format!("{machine} has no CPU {missing} online, so this is pinned to {kept}"));
    }
    pin.cpus = kept;
    Ok(())
}
