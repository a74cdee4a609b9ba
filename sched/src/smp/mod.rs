//! The scheduler of a whole machine: a locked queue for each CPU, and a board that needs no lock.
//!
//! Start with `wake`, which is a wake-up, and `pick`, which is a decision. Each module uses only those above it:
//!
//! | module | what it is for |
//! |---|---|
//! | `atomics`, `domains`, `board` | the topology, and what each CPU tells the others without a lock |
//! | `task`, `group`, `queue_state` | the state of a task, of a group, and of one CPU |
//! | `rank` | classes and priorities on one CPU, and the real-time reserve |
//! | `cpu` | the scheduler itself, locking a CPU, and charging for time |
//! | `trace`, `weight`, `quota`, `tick` | events; a task's weight; its groups' quotas; the periodic tick |
//! | `credit`, `price` | what a sleeper is owed beside hogs; what a move costs |
//! | `preempt`, `search` | when a turn ends; which CPUs are idle or lightly loaded |
//! | `overtake` | which CPU a waiter that is far behind its share takes, and how |
//! | `migrate` | moving a task: push, pull, and the moves that others have asked for |
//! | `hand_off`, `move_up` | fetching a task from another CPU: to hand it a turn, or because this CPU is faster |
//! | `chain` | a chain of moves, where masks keep a waiter from the CPU that should give way |
//! | `wake` | select a CPU, enqueue, check for preemption |
//! | `periodic`, `global_queue` | what only the other policies do |
//! | `rebalance` | takes a snapshot for the balancer, and carries out its plan |
//! | `pick` | grant the running task's request, and choose who runs next |
//! | `manage`, `invariants` | making a scheduler; adding, changing and removing tasks; checking it all |
//!
//! No CPU holds two queues' locks. A task that moves is detached under one and attached under the other. The
//! balancer's lock comes before a queue's, and the locks of a quota and of the registry come after.

mod atomics;
mod board;
mod chain;
mod cpu;
mod credit;
mod domains;
mod global_queue;
mod group;
mod hand_off;
mod invariants;
mod manage;
mod migrate;
mod move_up;
mod overtake;
mod periodic;
mod pick;
mod preempt;
mod price;
mod queue_state;
mod quota;
mod rank;
mod rebalance;
mod search;
mod slice;
mod task;
mod tick;
mod trace;
mod vain_moves;
mod wake;
mod weight;

pub use cpu::Scheduler;
pub use manage::Removal;
pub use pick::{Decision, Request};
pub use task::Wakeup;
