//! A thread's end of the network: its connection, and its `connect`, `accept`, `send`, `recv`, `echo`
//! and `close` steps.

use alloc::collections::BTreeMap;
use alloc::sync::Arc;
use core::net::Ipv4Addr;
use core::ops::ControlFlow;
use core::sync::atomic::Ordering::Relaxed;

use lagvisor_abi::{Entry, KernelPlan, NetEvent, Protocol, Role, SocketBuffers, Step, VmId, wire};
use lagvisor_runtime::Task;
use lagvisor_sched::Nanos;

use super::connection::{OVERHEAD_BYTES, Want};
use super::ethernet::{Host, Key};
use super::listeners::{Port, Request};
use super::payload::Tally;
use super::queue_pair::Outcome;
use super::tx_queue::ConnectionId;
use super::{AfterUnlock, Stack};

/// Ports from here up are for outgoing connections.
const EPHEMERAL: u16 = 1 << 15;
/// A thread that never waits still reports what it has received this often.
const REPORT: Nanos = Nanos::millis(1);
/// It lets the scheduler preempt it after this much work, in bytes.
const PAUSE_BYTES: usize = 128 << 10;

/// A connection: its queue pair, and its place there.
#[derive(Clone, Copy)]
struct Handle {
    pair: u16,
    id: ConnectionId,
}

pub struct Endpoint {
    stack: Arc<Stack>,
    task: Task,
    buffers: SocketBuffers,
    /// Whether it does nothing but use one connection. If so its writes are gathered, as with `MSG_MORE`.
    is_corked: bool,
    /// The work that it has done since it last let the scheduler preempt it.
    unpaused: usize,
    open: Option<Handle>,
    /// The last connection, which stays to answer its peer until the next one closes.
    lingering: Option<Handle>,
    /// Which of the thread's connections those two are, and the same for each of its others.
    current: u8,
    others: BTreeMap<u8, [Option<Handle>; 2]>,
    meter: Meter,
}

/// What a thread has received, and how much of that it has recorded.
#[derive(Default)]
struct Meter {
    received: Tally,
    reported: Tally,
    reported_at: Nanos,
}

impl Meter {
    fn report(&mut self, task: &Task, now: Nanos) {
        if self.received != self.reported {
            (self.reported, self.reported_at) = (self.received, now);
            let Tally { bytes, verified, corrupt } = self.received;
            task.record(Entry::Net {
                task: task.id(),
                event: NetEvent::Received { bytes, verified, corrupt },
            });
        }
    }
}

impl lagvisor_runtime::Endpoint for Endpoint {
    async fn step(&mut self, step: &Step) -> ControlFlow<()> {
        let done = match *step {
            Step::Connect { vm, port, protocol } => self.connect(vm, port, protocol).await,
            Step::Accept { port, protocol } => self.accept((protocol, port)).await,
            Step::Send(bytes) => self.transfer(bytes, Want::Send).await,
            Step::Recv(bytes) => self.transfer(bytes, Want::Receive).await,
            Step::Echo => self.echo().await,
            Step::Connection(number) => {
                self.select(number);
                Some(())
            }
            Step::Close => {
                self.disconnect().await;
                Some(())
            }
            _ => Some(()),
        };
        done.map_or(ControlFlow::Break(()), ControlFlow::Continue)
    }

    async fn close(&mut self) {
        self.disconnect().await;
        while let Some((_, handles)) = self.others.pop_first() {
            [self.open, self.lingering] = handles;
            self.disconnect().await;
        }
    }
}

impl Endpoint {
    fn select(&mut self, number: u8) {
        self.others.insert(core::mem::replace(&mut self.current, number), [self.open, self.lingering]);
        [self.open, self.lingering] = self.others.remove(&number).unwrap_or_default();
    }

    /// Closes the connection, if there is one, and waits until the peer has all that was sent.
    async fn disconnect(&mut self) {
        self.meter.report(&self.task, self.task.now());
        if self.open.is_some() {
            self.act(Want::Close).await;
            self.act(Want::Closed).await;
            if let Some(older) = core::mem::replace(&mut self.lingering, self.open.take()) {
                self.stack.pair(&self.task, older.pair).await.lock().remove(older.id);
            }
        }
    }

    /// The endpoint of one of `kernel`'s threads.
    pub fn new(stack: Arc<Stack>, task: &Task, kernel: &KernelPlan) -> Self {
        let steps = match kernel.tasks[task.id().index()].role {
            Role::Thread { program, .. } => &kernel.programs[program as usize].steps[..],
            _ => &[],
        };
        let buffers = stack.plan.socket_buffers(steps);
        Self {
            stack,
            task: task.clone(),
            buffers,
            is_corked: steps.iter().all(is_brief),
            unpaused: 0,
            open: None,
            lingering: None,
            current: 0,
            others: BTreeMap::new(),
            meter: Meter::default(),
        }
    }

    async fn connect(&mut self, vm: VmId, remote_port: u16, protocol: Protocol) -> Option<()> {
        self.disconnect().await;
        let ip = if protocol == Protocol::Raw { Ipv4Addr::UNSPECIFIED } else { wire::ip(vm) };
        while self.open.is_none() {
            let local_port = self.stack.opened.fetch_add(1, Relaxed) | EPHEMERAL;
            let key = Key { remote_port, local_port, protocol, peer: Host { mac: wire::mac(vm), ip } };
            self.add(Request { key, syn: None }, false).await;
        }
        self.act(Want::Open).await.map(drop)
    }

    async fn accept(&mut self, port: Port) -> Option<()> {
        // A request that its sender has given up is passed over.
        loop {
            self.disconnect().await;
            let request = self.next_request(port).await;
            self.add(request, true).await;
            if self.act(Want::Open).await.is_some() {
                return Some(());
            }
        }
    }

    async fn next_request(&self, port: Port) -> Request {
        /// Takes the thread off the port's list however its wait ends: a `for` block may cancel it.
        struct Waiting<'a>(&'a Endpoint, Port);
        impl Drop for Waiting<'_> {
            fn drop(&mut self) {
                let Self(Endpoint { stack, task, .. }, port) = self;
                let other = stack.listeners.lock().leave(*port, task.id());
                if let Some(other) = other {
                    task.wake(other);
                }
            }
        }

        let _waiting = Waiting(self, port);
        loop {
            let request = self.stack.listeners.lock().take(port, self.task.id());
            match request {
                Some(request) => return request,
                None => self.task.park(Nanos::MAX).await,
            }
        }
    }

    /// Makes `request` the open connection, unless its key is taken.
    async fn add(&mut self, request: Request, is_accepted: bool) {
        let pair = request.key.pair(self.stack.plan.queues);
        let lock = self.stack.pair(&self.task, pair).await;
        let id = lock.lock().open(request, is_accepted, self.buffers, self.task.now());
        self.open = id.map(|id| Handle { pair, id });
    }

    async fn transfer(&mut self, mut bytes: u64, want: fn(u64) -> Want) -> Option<()> {
        while bytes > 0 {
            bytes -= self.act(want(bytes)).await?;
        }
        Some(())
    }

    async fn echo(&mut self) -> Option<()> {
        self.open?;
        while self.act(Want::Echo).await.is_some() {}
        self.disconnect().await;
        Some(())
    }

    /// Waits until some of `want` can be done, does that, and returns how many bytes it was.
    async fn act(&mut self, want: Want) -> Option<u64> {
        let (Handle { pair: index, id }, task, meter) = (self.open?, &self.task, &mut self.meter);
        let lock = self.stack.pair(task, index).await;
        loop {
            let now = task.resumed_at();
            let (outcome, after) = {
                let pair = &mut *lock.lock();
                let outcome = pair.attempt(id, want, task.id(), self.is_corked, &mut meter.received, now);
                (outcome, AfterUnlock::take(pair))
            };
            self.unpaused += after.work.bytes + (after.work.frames + 1) * OVERHEAD_BYTES;
            self.stack.finish(task, index, after).await;
            if matches!(outcome, Outcome::Wait | Outcome::Gone) || now >= meter.reported_at + REPORT {
                meter.report(task, now);
            }
            match outcome {
                Outcome::Wait => {
                    self.unpaused = 0;
                    task.park(Nanos::MAX).await;
                }
                Outcome::Gone => return None,
                Outcome::Moved(bytes) => {
                    if self.unpaused >= PAUSE_BYTES {
                        self.unpaused = 0;
                        task.pause().await;
                    }
                    return Some(bytes);
                }
            }
        }
    }
}

/// Whether a step keeps its thread from its connection for no time to speak of.
fn is_brief(step: &Step) -> bool {
    use Step::*;
    matches!(
        step,
        Connect { .. } | Accept { .. } | Send(_) | Recv(_) | Echo | Close | Repeat(_) | For(_) | End
    )
}
