//! The network in a scenario: `[vm.net]`, the steps that use it, and the tasks that serve it.

use lagvisor_abi::{NetPlan, Protocol, RingFormat, Signal, Step, Verify, VmId};
use lagvisor_base::error::{Error, Result};
use lagvisor_sched::{CpuSet, Nanos};

use super::fields::Fields;
use super::machine::Machine;
use super::tree::Node;
use super::{sched, values};

const DEFAULT_PORT: u16 = 5001;
const PROTOCOLS: [(&str, Protocol); 3] =
    [("tcp", Protocol::Tcp), ("udp", Protocol::Udp), ("raw", Protocol::Raw)];
pub(super) const KEYS: [&str; 20] = [
    "queues",
    "mtu",
    "verify",
    "queue_size",
    "batch",
    "poll",
    "kick_gap",
    "signal",
    "signal_wait",
    "mergeable",
    "event_idx",
    "indirect",
    "checksum_offload",
    "segmentation",
    "ring",
    "rx_buffer",
    "socket_buffer",
    "worker_cpus",
    "worker_slice",
    "helper_slice",
];

/// A `[vm.net]` table.
pub struct Device {
    pub plan: NetPlan,
    /// Where its workers may run, if not wherever its VM may.
    pub worker_cpus: Option<CpuSet>,
    pub worker_slice: Option<Nanos>,
    /// The slice that it asks for the host's helpers, which all VMs share. The shortest wins.
    pub helper_slice: Option<Nanos>,
}

impl Device {
    pub fn read(node: &Node, host: &Machine) -> Result<Self> {
        fn bytes<T: TryFrom<u64>>(text: &str) -> Result<T> {
            values::size(text)?.try_into().map_err(|_| Error::input(format!("`{text}` is too large")))
        }
        let table = Fields::new(node, "[vm.net]", &KEYS)?;
        let mut plan = NetPlan::default();
        let verify = [("all", Verify::All), ("sample", Verify::Sample)];
        let signal = [("direct", Signal::Direct), ("deferred", Signal::Deferred)];
        let ring = [("split", RingFormat::Split), ("packed", RingFormat::Packed)];
        table.update("queues", &mut plan.queues, values::integer(0..=u16::MAX))?;
        table.update("mtu", &mut plan.mtu, bytes)?;
        table.update("verify", &mut plan.verify, values::choice("way to verify", &verify))?;
        table.update("queue_size", &mut plan.queue_size, values::integer(0..=u16::MAX))?;
        table.update("batch", &mut plan.batch, values::integer(0..=u16::MAX))?;
        table.update("poll", &mut plan.poll, values::time)?;
        plan.kick_gap = table.read("kick_gap", values::time)?;
        table.update("signal", &mut plan.signal, values::choice("way to signal", &signal))?;
        table.update("signal_wait", &mut plan.signal_wait, values::time)?;
        table.update("mergeable", &mut plan.mergeable, values::switch)?;
        table.update("event_idx", &mut plan.event_idx, values::switch)?;
        table.update("indirect", &mut plan.indirect, values::switch)?;
        table.update("checksum_offload", &mut plan.checksum_offload, values::switch)?;
        table.update("segmentation", &mut plan.segmentation, values::switch)?;
        table.update("ring", &mut plan.ring, values::choice("layout of ring", &ring))?;
        table.update("rx_buffer", &mut plan.rx_buffer, bytes)?;
        table.update("socket_buffer", &mut plan.socket_buffer, bytes)?;
        plan.check().map_err(|(key, rule)| table.error(key, format!("`{key}` {rule}")))?;
        Ok(Self {
            plan,
            worker_cpus: table.get("worker_cpus").map(|node| host.set(node)).transpose()?,
            worker_slice: table.read("worker_slice", sched::interval)?,
            helper_slice: table.read("helper_slice", sched::interval)?,
        })
    }
}

/// What a thread can reach.
#[derive(Clone, Copy)]
pub struct Peers<'a> {
    /// Every VM's name, and whether it has a device.
    pub vms: &'a [(String, bool)],
    /// The thread's own VM; `None` on the host.
    pub own: Option<VmId>,
}

impl Peers<'_> {
    /// The network step that `word` and its `arguments` make, if they make one.
    pub fn step(self, word: &str, arguments: &[&str]) -> Result<Option<Step>> {
        let port = values::integer(1..=u16::MAX);
        let protocol = values::choice("protocol", &PROTOCOLS);
        let size = || match values::size(&arguments.join(" "))? {
            0 => Err(Error::input("a size must be at least 1 byte")),
            bytes => Ok(bytes),
        };
        let is_number = |word: &str| word.starts_with(|c: char| c.is_ascii_digit());
        let step = match (word, arguments) {
            ("connect", [peer, rest @ ..]) if rest.len() <= 1 => {
                let (vm, port) = match peer.rsplit_once(':') {
                    Some((vm, number)) if is_number(number) => (vm, port(number)?),
                    _ => (*peer, DEFAULT_PORT),
                };
                self.check_own_device()?;
                Step::Connect {
                    vm: self.find(vm)?,
                    port,
                    protocol: protocol(rest.first().unwrap_or(&"tcp"))?,
                }
            }
            ("accept", []) => Step::Accept { port: DEFAULT_PORT, protocol: Protocol::Tcp },
            ("accept", [word]) if is_number(word) => {
                Step::Accept { port: port(word)?, protocol: Protocol::Tcp }
            }
            ("accept", [word]) => Step::Accept { port: DEFAULT_PORT, protocol: protocol(word)? },
            ("accept", [number, word]) => Step::Accept { port: port(number)?, protocol: protocol(word)? },
            ("connection", [number]) => Step::Connection(values::integer(0..=u8::MAX)(number)?),
            ("close", []) => Step::Close,
            ("echo", []) => Step::Echo,
            ("send", [_, ..]) => Step::Send(size()?),
            ("recv", [_, ..]) => Step::Recv(size()?),
            _ => return Ok(None),
        };
        self.check_own_device().map(|()| Some(step))
    }

    fn check_own_device(self) -> Result<()> {
        match self.own.map(|vm| &self.vms[vm.index()]) {
            Some((_, true)) => Ok(()),
            Some((name, false)) => Err(no_device(name)),
            None => Err(Error::input("the host has no network")
                .help("make this a [[vm.thread]] of a VM with [vm.net]")),
        }
    }

    fn find(self, name: &str) -> Result<VmId> {
        let names = self.vms.iter().map(|(name, _)| name);
        match names.clone().position(|other| other == name).map(VmId::from_index) {
            None => Err(Error::input(format!("there is no VM `{name}`")).suggest(name, names)),
            vm if vm == self.own => Err(Error::input("a VM cannot connect to itself")),
            Some(vm) if !self.vms[vm.index()].1 => Err(no_device(name)),
            Some(vm) => Ok(vm),
        }
    }
}

fn no_device(vm: &str) -> Error {
    Error::input(format!("the VM `{vm}` has no network device")).help("add a [vm.net] table below its [[vm]]")
}

/// Whether a thread with these steps is one end of a connection.
pub fn is_endpoint(steps: &[Step]) -> bool {
    steps.iter().any(|step| matches!(step, Step::Connect { .. } | Step::Accept { .. }))
}
