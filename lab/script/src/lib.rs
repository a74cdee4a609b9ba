//! Makes a [`Rule`](lagvisor_sched::Rule) of a Rhai script, whose functions are the hooks.
//!
//! | module | what it is for |
//! |---|---|
//! | `object` | a task or a CPU as a script sees it, with the values that the script keeps there |
//! | `call` | what a hook may use while it runs, and what it leaves behind |
//! | `budget` | the operations and the memory that a script has left |
//! | `memory` | counts what each thread allocates |
//! | `engine` | the language: its limits, and the functions that a script may call |
//! | `program` | compiling a script, calling one hook, and saying where it went wrong |
//! | `arguments` | the tasks and CPUs that hooks are given |
//! | `rule` | each hook, and what is made of its answer |

mod arguments;
mod budget;
mod call;
mod engine;
#[allow(unsafe_code)]
mod memory;
mod object;
mod program;
mod rule;

use lagvisor_base::error::Result;
use lagvisor_base::place::File;
use lagvisor_scenario::Script;

use self::program::Program;
use self::rule::ScriptRule;

/// Compiles the script in `file`. Its rule stays in memory for good, so compile each text once.
pub fn compile(file: File) -> Result<Script> {
    let program = Program::compile(file)?;
    let (settings, place) = program.settings()?;
    Ok(Script { rule: Box::leak(Box::new(ScriptRule::new(program))), settings, place })
}
