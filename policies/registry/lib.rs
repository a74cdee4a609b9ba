//! Every policy that can be run by name: the scheduler's presets, then one for each file in `policies/`.
//!
//! Such a file sees only the public interface of `lagvisor-sched`, and is built into the simulator, the
//! hypervisor and the guests alike.

#![no_std]

extern crate alloc;

use lagvisor_sched::Policy;

// A module for each file, and `OWN`, which lists their policies.
include!(concat!(env!("OUT_DIR"), "/own.rs"));

/// All of them, the default first.
pub fn all() -> impl Iterator<Item = Policy> {
    Policy::ALL.iter().chain(OWN).copied()
}

/// The one called `name`.
pub fn named(name: &str) -> Option<Policy> {
    all().find(|policy| policy.name == name)
}

/// Whether a policy of one's own could not be told from another by this name.
const fn is_taken(name: &str) -> bool {
    let (mut policies, mut taken) = (Policy::ALL, name.eq_ignore_ascii_case("baseline"));
    while let [first, rest @ ..] = policies {
        (policies, taken) = (rest, taken || name.eq_ignore_ascii_case(first.name));
    }
    taken
}
