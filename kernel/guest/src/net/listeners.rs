//! Where requests for connections meet the threads that accept them.
//!
//! A request is not answered until a thread takes it, so a connect waits for an accept, and a
//! connection that nobody has accepted has no buffers.

use alloc::collections::{BTreeMap, VecDeque};
use alloc::vec::Vec;

use lagvisor_abi::{KernelPlan, Protocol, Step};
use lagvisor_sched::TaskId;
use smoltcp::wire::TcpRepr;

use super::ethernet::Key;

/// The most requests that wait, at all ports together. TCP repeats one that is ignored.
const MAX_REQUESTS: usize = 4096;

/// A protocol and a local port.
pub type Port = (Protocol, u16);

pub struct Request {
    pub key: Key,
    /// For TCP, its first segment.
    pub syn: Option<TcpRepr<'static>>,
}

#[derive(Default)]
struct Listener {
    requests: VecDeque<Request>,
    threads: VecDeque<TaskId>,
}

pub struct Listeners {
    ports: BTreeMap<Port, Listener>,
    requests: usize,
}

impl Listeners {
    /// Listens on every port at which some thread may ever accept.
    pub fn new(kernel: &KernelPlan) -> Self {
        let ports =
            kernel.programs.iter().flat_map(|program| &program.steps).filter_map(|step| match *step {
                Step::Accept { port, protocol } => Some(((protocol, port), Listener::default())),
                _ => None,
            });
        Self { ports: ports.collect(), requests: 0 }
    }

    /// Keeps a request, and adds a thread that waits for one to `wake`. False if its port is closed.
    pub fn offer(&mut self, request: Request, wake: &mut Vec<TaskId>) -> bool {
        let Some(listener) = self.ports.get_mut(&(request.key.protocol, request.key.local_port)) else {
            return false;
        };
        if let Some(earlier) = listener.requests.iter_mut().find(|earlier| earlier.key == request.key) {
            *earlier = request;
        } else if self.requests < MAX_REQUESTS {
            listener.requests.push_back(request);
            self.requests += 1;
            wake.extend(listener.threads.pop_front());
        }
        true
    }

    /// Forgets the request of a peer that has given it up.
    pub fn withdraw(&mut self, key: &Key) {
        if let Some(listener) = self.ports.get_mut(&(key.protocol, key.local_port))
            && let Some(index) = listener.requests.iter().position(|request| request.key == *key)
        {
            listener.requests.remove(index);
            self.requests -= 1;
        }
    }

    /// The oldest request at a port. Without one, `thread` is woken for a later one, unless it `leave`s.
    pub fn take(&mut self, port: Port, thread: TaskId) -> Option<Request> {
        let listener = self.ports.entry(port).or_default();
        let request = listener.requests.pop_front();
        match request {
            Some(_) => self.requests -= 1,
            None if !listener.threads.contains(&thread) => listener.threads.push_back(thread),
            None => {}
        }
        request
    }

    /// `thread` no longer waits at a port. If it was woken for a request that it has not taken, returns another
    /// thread to wake in its place.
    pub fn leave(&mut self, port: Port, thread: TaskId) -> Option<TaskId> {
        let listener = self.ports.get_mut(&port)?;
        listener.threads.retain(|&other| other != thread);
        if listener.requests.is_empty() { None } else { listener.threads.pop_front() }
    }
}
