//! Guest programs in plain async Rust. A thread runs one with the step `call NAME`.
//!
//! To add one, copy `primes.rs` and name it in the two places below. Threads switch only at an `await`,
//! so while a program is being polled its vCPU's page says so, and the host can name one that never stops.

mod greedy;
mod primes;

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::ops::ControlFlow;
use core::pin::Pin;

use lagvisor_abi::{Hypercall, Poll, Step};
use lagvisor_runtime::{Endpoint, Task};
use lagvisor_sched::Nanos;

use crate::host::Host;

/// Starts a program.
pub(crate) type Main = for<'a> fn(&'a Task) -> Pin<Box<dyn Future<Output = ()> + Send + 'a>>;

/// Each program and its name. A [`Step::Call`] holds an index into this.
pub(crate) static PROGRAMS: &[(&str, Main)] =
    &[("primes", |task| Box::pin(primes::main(task))), ("greedy", |task| Box::pin(greedy::main(task)))];

/// Writes a line to the VM's console, whose end the report shows.
async fn print(task: &Task, line: &str) {
    for piece in [line.as_bytes(), b"\n"].concat().chunks(24) {
        let mut padded = [0; 24];
        padded[..piece.len()].copy_from_slice(piece);
        task.hypercall(Hypercall::Console(padded)).await;
    }
}

/// Does a thread's `call` steps, and leaves the others to its end of the network.
pub(crate) struct Caller<E> {
    pub task: Task,
    pub host: Arc<Host>,
    pub network: E,
}

impl<E: Endpoint> Endpoint for Caller<E> {
    async fn step(&mut self, step: &Step) -> ControlFlow<()> {
        let &Step::Call(index) = step else { return self.network.step(step).await };
        let (task, host) = (&self.task, &self.host);
        let (mut program, mut number) = (PROGRAMS[usize::from(index)].1(task), 0u32);
        let watched = core::future::poll_fn(|context| {
            let page = host.page(task.cpu());
            number = number.wrapping_add(1);
            page.set_poll(Some(Poll { task: task.id(), number }));
            let progress = program.as_mut().poll(context);
            page.set_poll(None);
            // A poll is never free, or a loop of them would stop a modelled clock.
            task.charge(task.costs().step.max(Nanos(1)));
            progress
        });
        watched.await;
        ControlFlow::Continue(())
    }

    async fn close(&mut self) {
        self.network.close().await;
    }
}
