//! lagvisor's commands: their arguments, their inputs and their outputs.
//!
//! They reach the outside only through a [`System`](system::System), so the `lagvisor` program and the playground
//! run the same ones.

#![expect(missing_docs, reason = "only the lab and the playground use this crate")]

pub mod commands;
pub mod files;
pub mod input;
pub mod output;
pub mod running;
mod scripts;
pub mod system;
