//! Where requests for connections meet the threads that accept them.
//!
//! A request is not answered until a thread takes it, so a connect waits for an accept, and a
//! connection that nobody has accepted has no buffers.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use lagvisor_abi::{KernelPlan, Protocol, Step};
use lagvisor_sched::TaskId;

use super::ethernet::Key;

/// The most requests that wait, at all ports together. TCP repeats one that is ignored.
const BACKLOG: usize = 4096;
/// The longest first packet: both headers, with every option.
const LONGEST: usize = 120;

/// The first packet of a connection.
pub struct Request {
    pub key: Key,
    pub packet: Vec<u8>,
}

#[derive(Default)]
struct Listener {
    requests: VecDeque<Request>,
    threads: VecDeque<TaskId>,
}

pub struct Listeners {
    ports: BTreeMap<(Protocol, u16), Listener>,
    waiting: usize,
}

impl Listeners {
    /// Listens on every port at which some thread may ever accept.
    pub fn new(kernel: &KernelPlan) -> Self {
        let ports =
            kernel.programs.iter().flat_map(|program| &program.steps).filter_map(|step| match *step {
                Step::Accept { port, protocol } => Some(((protocol, port), Listener::default())),
                _ => None,
            });
        Self { ports: ports.collect(), waiting: 0 }
    }

    /// Keeps a request, and adds a thread that waits for one to `wake`. False if its port is closed.
    pub fn offer(&mut self, key: Key, packet: &[u8], wake: &mut Vec<TaskId>) -> bool {
        let Some(listener) = self.ports.get_mut(&(key.protocol, key.local_port)) else { return false };
        let is_new = listener.requests.iter().all(|request| request.key != key);
        if is_new && self.waiting < BACKLOG && packet.len() <= LONGEST {
            listener.requests.push_back(Request { key, packet: packet.to_vec() });
            self.waiting += 1;
            wake.extend(listener.threads.pop_front());
        }
        true
    }

    /// The oldest request at a port. Without one, `thread` is woken for a later one.
    pub fn take(&mut self, protocol: Protocol, port: u16, thread: TaskId) -> Option<Request> {
        let listener = self.ports.entry((protocol, port)).or_default();
        listener.threads.retain(|&other| other != thread);
        let request = listener.requests.pop_front();
        match request {
            Some(_) => self.waiting -= 1,
            None => listener.threads.push_back(thread),
        }
        request
    }
}
