//! The language that a script has: its limits, and the functions that it may call beside Rhai's own.

use std::collections::BTreeSet;

use lagvisor_sched::{CpuId, Nanos, TaskId};
use rhai::{Dynamic, Engine, INT, ImmutableString};

use crate::budget;
use crate::call::CALL;
use crate::object::{Id, Object, Result};

/// About the most bytes that one call of a hook may print.
const MAX_PRINTED: usize = 4096;

/// The engine for the script `text`.
pub fn new(text: &str) -> Engine {
    let mut engine = Engine::new();
    engine
        .set_max_call_levels(48)
        .set_max_expr_depths(96, 96)
        .set_max_variables(256)
        .set_max_string_size(10_000)
        .set_max_array_size(20_000)
        .set_max_map_size(20_000)
        .set_fail_on_invalid_map_property(true)
        .disable_symbol("eval");
    engine.on_progress(|_| budget::take_operation().err().map(Dynamic::from));
    engine.on_print(print).on_debug(|text, _, _| print(text));
    let no_sleep = || -> Result<()> { Err("a policy cannot sleep. Use `set_timer`".into()) };
    engine.register_fn("sleep", move |_: INT| no_sleep()).register_fn("sleep", move |_: f64| no_sleep());

    for (name, nanos) in [("us", 1000), ("ms", 1_000_000)] {
        engine.register_fn(name, move |count: INT| count.saturating_mul(nanos));
        engine.register_fn(name, move |count: f64| (count * nanos as f64).round() as INT);
    }
    engine.register_fn("now", || -> Result<INT> {
        CALL.with_borrow(|call| Ok(call.now.ok_or_else(|| call.refuse("now"))?.0 as INT))
    });
    engine.register_fn("random", |count: INT| -> Result<INT> {
        let most =
            u64::try_from(count.saturating_sub(1)).map_err(|_| "`random(n)` needs an n of at least 1")?;
        CALL.with_borrow(|call| {
            Ok(call.random.as_ref().ok_or_else(|| call.refuse("random"))?.up_to(most) as INT)
        })
    });
    engine.register_fn("set_timer", |delay: INT| -> Result<()> {
        CALL.with_borrow_mut(|call| {
            if call.random.is_none() {
                return Err(call.refuse("set_timer").into());
            }
            call.timer = Some(Nanos(delay.max(0) as u64));
            Ok(())
        })
    });

    engine
        .register_type_with_name::<Object>("task or CPU")
        .register_indexer_get(|object: &mut Object, name: ImmutableString| object.get(&name))
        .register_indexer_set(|object: &mut Object, name: ImmutableString, value: Dynamic| {
            object.set(&name, value)
        })
        .register_fn("to_string", |object: &mut Object| object.to_string())
        .register_fn("to_debug", |object: &mut Object| object.to_string())
        .register_fn("==", |a: &mut Object, b: Object| a.id == b.id)
        .register_fn("!=", |a: &mut Object, b: Object| a.id != b.id)
        .register_fn("may_use", |task: &mut Object, cpu: INT| task.may_use(cpu))
        .register_fn("may_use", |task: &mut Object, cpu: Object| task.may_use(cpu.number()))
        .register_fn("move_to", |task: &mut Object, cpu: INT| move_to(task, cpu))
        .register_fn("move_to", |task: &mut Object, cpu: Object| move_to(task, cpu.number()));

    // The indexer serves for any property, but Rhai tries it only after a search for a getter has failed.
    for name in properties(text) {
        let (got, set) = (name.to_owned(), name.to_owned());
        engine.register_get(name, move |object: &mut Object| object.get(&got));
        engine.register_set(name, move |object: &mut Object, value: Dynamic| object.set(&set, value));
    }
    engine
}

/// Some words of `text` that follow a dot.
fn properties(text: &str) -> BTreeSet<&str> {
    let words = text
        .split('.')
        .skip(1)
        .filter_map(|rest| rest.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next());
    words.filter(|word| word.starts_with(char::is_alphabetic)).take(1000).collect()
}

fn print(line: &str) {
    CALL.with_borrow_mut(|call| {
        if call.printed.len() < MAX_PRINTED {
            call.printed.extend([&line[..line.floor_char_boundary(MAX_PRINTED)], "\n"]);
            if call.printed.len() >= MAX_PRINTED {
                call.printed.push_str("(whatever else this call prints is left out)\n");
            }
        }
    });
}

fn move_to(task: &Object, cpu: INT) -> Result<()> {
    CALL.with_borrow_mut(|call| match task.id {
        _ if call.hook != "balance" => Err(call.refuse("move_to").into()),
        Id::Task(id) if task.may_use(cpu)? => {
            call.moves.push((TaskId(id), CpuId(cpu as u16)));
            Ok(())
        }
        _ => Err(format!("{task} may not use CPU {cpu}. Ask `task.may_use(cpu)` first").into()),
    })
}
