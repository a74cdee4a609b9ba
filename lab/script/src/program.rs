//! Compiles a script, calls one of its hooks, and says where it went wrong.

use std::collections::HashMap;
use std::sync::Arc;

use lagvisor_base::error::{Error, Result};
use lagvisor_base::place::{File, Place};
use lagvisor_base::text::one_line;
use rhai::{AST, Array, CallFnOptions, Dynamic, Engine, EvalAltResult, FnPtr, Map, Position, Scope};

use crate::call::{CALL, Failure};
use crate::{budget, engine};

/// Each hook, and its parameters. A script may leave out the last ones.
const HOOKS: [(&str, &[&str]); 18] = [
    ("init", &["cpu"]),
    ("added", &["task", "cpu"]),
    ("woke", &["task", "cpu"]),
    ("ran", &["task", "time", "cpu"]),
    ("blocked", &["task", "cpu"]),
    ("ended", &["task", "cpu"]),
    ("timer", &["cpu"]),
    ("order", &["task", "cpu"]),
    ("pick", &["cpu"]),
    ("turn", &["task", "cpu"]),
    ("preempts", &["wakee", "runner", "cpu"]),
    ("place", &["task", "cpu"]),
    ("yields", &["task", "cpu"]),
    ("load", &["weight"]),
    ("select_cpu", &["task", "cpus", "waking"]),
    ("steal", &["victim", "thief", "cpus"]),
    ("balance", &["tasks", "cpus"]),
    ("values", &["task"]),
];

/// The longest script, and the longest cause of an error.
const MAX_BYTES: usize = 256 << 10;
const MAX_CAUSE: usize = 600;

/// The switches that end a turn, or put off its end, without asking the rule. A script that has its own order is without them.
const OVERRULING: [&str; 3] = ["urgent_wakeup", "min_turn", "catch_up"];

pub struct Program {
    engine: Engine,
    ast: AST,
    file: Arc<File>,
    constants: Arc<Map>,
    /// The number of parameters of each hook that it has.
    hooks: HashMap<&'static str, usize>,
}

impl Program {
    pub fn compile(file: File) -> Result<Self> {
        if file.text.len() > MAX_BYTES {
            return Err(Error::input(format!("{} is over the limit of {} KiB", file.name, MAX_BYTES >> 10)));
        }
        let (engine, file) = (engine::new(&file.text), Arc::new(file));
        let ast = engine
            .compile(&file.text)
            .map_err(|error| Error::input(error.0.to_string()).at(place(&file, error.1)))?;
        let mut program = Self { engine, ast, file, constants: Arc::default(), hooks: HashMap::new() };
        program.hooks = program.find_hooks()?;
        program.read_constants()?;
        Ok(program)
    }

    fn find_hooks(&self) -> Result<HashMap<&'static str, usize>> {
        let mut hooks = HashMap::new();
        for function in self.ast.iter_functions() {
            let (name, count) = (function.name, function.params.len());
            let error = |cause: String| Error::input(cause).at(self.place_of(&format!("fn {name}")));
            if let Some(&(hook, parameters)) = HOOKS.iter().find(|(hook, _)| *hook == name) {
                let usual = format!("write fn {hook}({})", parameters.join(", "));
                if count > parameters.len() {
                    return Err(error(format!("`{hook}` has too many parameters")).help(usual));
                } else if hooks.insert(hook, count).is_some() {
                    return Err(error(format!("there are two functions `{hook}`")).help(usual));
                }
            } else if self.file.text.matches(&format!("{name}(")).count() <= 1
                && let bare = name.to_lowercase().replace("on_", "")
                && let Some((hook, _)) =
                    HOOKS.iter().find(|(hook, _)| strsim::damerau_levenshtein(hook, &bare) <= 1)
            {
                return Err(error(format!("`{name}` is no hook, and nothing calls it"))
                    .help(format!("did you mean `{hook}`?")));
            }
        }
        Ok(hooks)
    }

    /// Runs the statements outside the functions, and lets every function see their constants.
    fn read_constants(&mut self) -> Result<()> {
        let mut scope = Scope::new();
        budget::reset();
        let outcome =
            budget::apart(|| budget::spend(1, || self.engine.run_ast_with_scope(&mut scope, &self.ast)));
        CALL.take();
        outcome.map_err(|error| {
            let (cause, position) = describe(*error);
            Error::input(cause).at(place(&self.file, position))
        })?;
        if let Some((name, ..)) = scope.iter().find(|&(_, is_constant, _)| !is_constant) {
            let error = Error::input(format!("no function can see `{name}`"))
                .at(self.place_of(&format!("let {name}")));
            return Err(error.help(
                "write `const` for a constant, and keep state in a task or a CPU, as in `cpu.count = 0`",
            ));
        }
        if let Some((name, ..)) = scope.iter().find(|(_, _, value)| holds_function(value)) {
            let error = Error::input(format!("the constant `{name}` holds a function"))
                .at(self.place_of(&format!("const {name}")));
            return Err(error.help("write it with `fn`"));
        }
        self.constants = Arc::new(scope.iter().map(|(name, _, value)| (name.into(), value)).collect());
        let constants = Arc::clone(&self.constants);
        self.engine.on_var(move |name, _, context| {
            Ok(constants.get(name).filter(|_| !context.scope().contains(name)).cloned())
        });
        Ok(())
    }

    /// The keys of `[sched]` that it sets, and where.
    pub fn settings(&self) -> Result<(Vec<(String, String)>, Place)> {
        let (place, mut settings) = (self.place_of("const SCHED"), Vec::new());
        if let Some(table) = self.constants.get("SCHED") {
            let wrong = || {
                Error::input("`SCHED` is a map of keys of [sched]")
                    .help("write #{ slice: ms(10), push: false }")
            };
            for (key, value) in table.clone().try_cast::<Map>().ok_or_else(|| wrong().at(&place))? {
                settings.push((
                    key.into(),
                    if value.is_int() { format!("{value}ns") } else { value.to_string() },
                ));
            }
        }
        if self.has_own_order() {
            settings.extend(OVERRULING.map(|switch| (switch.to_owned(), "false".to_owned())));
        }
        Ok((settings, place))
    }

    /// Whether it decides who runs next. If not, lagvisor's rule does.
    pub fn has_own_order(&self) -> bool {
        self.has("order") || self.has("pick")
    }

    pub fn has(&self, hook: &str) -> bool {
        self.hooks.contains_key(hook)
    }

    /// Whether the script has `word` anywhere. What it does not name, it need not be given.
    pub fn mentions(&self, word: &str) -> bool {
        self.file.text.contains(word)
    }

    pub fn constant(&self, name: &str) -> Option<&Dynamic> {
        self.constants.get(name)
    }

    /// Calls `hook` with as many `arguments` as it takes, for a call that is about this many `objects`. `read` makes the
    /// answer of its result, or says what that should have been. `None` if there is no such hook, or it has failed.
    pub fn call<T>(
        &self,
        hook: &'static str,
        objects: usize,
        arguments: &[&dyn Fn() -> Dynamic],
        read: impl FnOnce(&Dynamic) -> Result<T, &'static str>,
    ) -> Option<T> {
        let count = *self.hooks.get(hook).filter(|_| !CALL.with_borrow(|call| call.has_failed))?;
        CALL.with_borrow_mut(|call| call.hook = hook);
        let outcome = budget::spend(objects, || {
            let (options, arguments) = (
                CallFnOptions::new().eval_ast(false),
                Vec::from_iter(arguments[..count].iter().map(|it| it())),
            );
            let result = self.engine.call_fn_with_options::<Dynamic>(
                options,
                &mut Scope::new(),
                &self.ast,
                hook,
                arguments,
            );
            let result = result.map_err(|error| describe(*error))?;
            read(&result).map_err(|wanted| {
                let got = if result.is_unit() { "nothing".into() } else { self.show(&result) };
                (format!("`{hook}` must return {wanted}, and returned {got}"), Position::NONE)
            })
        });
        let (cause, position) = match outcome {
            Ok(answer) => return Some(answer),
            Err(failure) => failure,
        };
        let at = if position.is_none() {
            self.place_of(&format!("fn {hook}"))
        } else {
            place(&self.file, position)
        };
        CALL.with_borrow_mut(|call| {
            (call.error, call.has_failed) = (Some(Failure { cause, snippet: at.snippet() }), true)
        });
        None
    }

    /// A value, briefly.
    pub fn show(&self, value: &Dynamic) -> String {
        match value.read_lock::<crate::object::Object>() {
            Some(object) => object.to_string(),
            None if value.is_array() || value.is_map() => {
                format!("a value of the type {}", value.type_name())
            }
            None => one_line(&format!("{value:?}")).chars().take(40).collect(),
        }
    }

    /// Where `text` first stands, or else the start of the file.
    fn place_of(&self, text: &str) -> Place {
        let span = self.file.text.find(text).map_or(0..0, |start| start..start + text.len());
        Place::File(Arc::clone(&self.file), span)
    }
}

fn place(file: &Arc<File>, position: Position) -> Place {
    let before: usize =
        file.text.split_inclusive('\n').take(position.line().unwrap_or(1) - 1).map(str::len).sum();
    let column: usize =
        file.text[before..].chars().take(position.position().unwrap_or(1) - 1).map(char::len_utf8).sum();
    Place::File(Arc::clone(file), before + column..before + column)
}

/// The cause of an error and its position, inside however many calls.
fn describe(mut error: EvalAltResult) -> (String, Position) {
    let position = error.take_position();
    let cause = match error {
        EvalAltResult::ErrorInFunctionCall(_, _, inner, _) => {
            let (cause, inside) = describe(*inner);
            return (cause, inside.or_else(position));
        }
        EvalAltResult::ErrorStackOverflow(_) => "its calls are nested too deeply".into(),
        EvalAltResult::ErrorDataTooLarge(what, _) => {
            format!("it takes too much memory ({})", what.to_lowercase())
        }
        EvalAltResult::ErrorRuntime(value, _) | EvalAltResult::ErrorTerminated(value, _) => value.to_string(),
        other => other.to_string(),
    };
    (cause.chars().take(MAX_CAUSE).collect(), position)
}

/// A function can hold variables, which all runs would then share.
fn holds_function(value: &Dynamic) -> bool {
    value.is::<FnPtr>()
        || value.read_lock::<Array>().is_some_and(|items| items.iter().any(holds_function))
        || value.read_lock::<Map>().is_some_and(|map| map.values().any(holds_function))
}
