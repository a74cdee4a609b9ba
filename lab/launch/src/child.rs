//! Runs the simulator in a child process, which is this program again.
//!
//! So a policy's statics start afresh in each run, and one that hangs or crashes ends only its own run.
//! The parent writes the plan to the child's standard input, and closes that to stop it. The child writes
//! [`Message`]s to its standard output. Each of these is its length and then its postcard encoding.

use std::io::{self, BufReader, Read, Write};
use std::ops::ControlFlow;
use std::path::Path;
use std::process::{self, Command, Output, Stdio};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::{env, mem, thread};

use lagvisor_abi::{Plan, Record, Source};
use lagvisor_base::error::{Error, Kind, Result};
use lagvisor_base::place::Place;
use lagvisor_scenario::{Script, Sink};
use lagvisor_sched::Policy;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::limits::cannot;
use crate::{interrupt, sim};

/// The only argument of a child.
const ARGUMENT: &str = "--simulate-for-parent";
const RECORDS_PER_MESSAGE: usize = 1024;

/// Whether this program can be a child. A test of a library cannot.
static IS_ENABLED: AtomicBool = AtomicBool::new(false);

#[derive(Serialize, Deserialize)]
enum Message {
    Records(Vec<(Source, Record)>),
    Done,
    Failed { cause: String, place: Option<String>, help: Option<String>, hangs: bool },
}

/// A program calls this before it reads its arguments. If it was started as a child, this does not return.
pub fn serve_if_child() {
    if env::args_os().skip(1).eq([ARGUMENT]) {
        process::exit(serve().map_or(1, |()| 0));
    }
    IS_ENABLED.store(true, Relaxed);
}

/// Whether `plan` has a compiled policy of a user's own, which may keep state in a static or never return.
pub(crate) fn is_needed(plan: &Plan) -> bool {
    let is_own = |name: &str| Policy::named(name).is_none() && !Script::is_named(name);
    IS_ENABLED.load(Relaxed) && plan.kernels().any(|kernel| is_own(&kernel.policy))
}

pub(crate) fn run(plan: &Plan, sink: &mut Sink<'_>) -> Result<()> {
    // On Linux this is the same program even after a build has replaced its file.
    let running = Path::new("/proc/self/exe");
    let program = if running.exists() { Ok(running.into()) } else { env::current_exe() };
    let start = |program| {
        let mut command = Command::new(program);
        command.arg(ARGUMENT).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn()
    };
    let mut child = program.and_then(start).map_err(|error| cannot("start the simulator", &error))?;
    let mut input = child.stdin.take().and_then(|mut input| send(&mut input, plan).ok().map(|()| input));
    let mut output = BufReader::new(child.stdout.take().expect("it is piped"));
    let ending = loop {
        match receive(&mut output) {
            Ok(Message::Records(batch)) => {
                if batch.iter().filter(|&&(source, record)| sink(source, &[record]).is_break()).count() > 0 {
                    input = None;
                }
            }
            Ok(Message::Done) => break Some(Ok(())),
            Ok(Message::Failed { cause, place, help, hangs }) => {
                let error = place.into_iter().fold(Error::failed(cause), Error::at);
                let error = help.into_iter().fold(error, Error::help);
                break Some(Err(if hangs { error.of_kind(Kind::Hang) } else { error }));
            }
            Err(_) => break None,
        }
    };
    drop((input, output));
    let exit = child.wait_with_output().map_err(|error| cannot("wait for the simulator", &error))?;
    ending.unwrap_or_else(|| Err(crash(plan, &exit)))
}

/// The error of a child that ended without saying why.
fn crash(plan: &Plan, exit: &Output) -> Error {
    let said = String::from_utf8_lossy(&exit.stderr);
    let own = plan.kernels().find(|kernel| Policy::named(&kernel.policy).is_none());
    let policy = &own.unwrap_or(&plan.host).policy;
    Error::failed(if said.contains("overflowed its stack") {
        format!("the policy `{policy}` crashed: it overflowed the stack")
    } else if said.contains("memory allocation of") {
        format!("the policy `{policy}` crashed: it took too much memory")
    } else {
        format!("the simulator crashed under the policy `{policy}` ({})", exit.status)
    })
}

fn serve() -> io::Result<()> {
    static STOP: AtomicBool = AtomicBool::new(false);
    // Ctrl-C reaches the child too, and the parent still wants the end of the run.
    interrupt::catch();
    let mut plan: Plan = receive(&mut io::stdin())?;
    thread::Builder::new().spawn(|| {
        _ = io::stdin().read(&mut [0]);
        STOP.store(true, Relaxed);
    })?;

    let (mut output, mut batch) = (io::stdout().lock(), Vec::new());
    let mut forward = |source: Source, records: &[Record]| {
        batch.extend(records.iter().map(|&record| (source, record)));
        if batch.len() >= RECORDS_PER_MESSAGE
            && send(&mut output, &Message::Records(mem::take(&mut batch))).is_err()
        {
            process::exit(1);
        }
        if STOP.load(Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    };
    let outcome = load_scripts(&mut plan).and_then(|()| sim::run(&plan, &mut forward));
    send(&mut output, &Message::Records(batch))?;
    let Err(error) = outcome else { return send(&mut output, &Message::Done) };
    let ((cause, help), place) = (error.cause_and_help(), error.place().map(Place::brief));
    let hangs = error.kind() == Some(Kind::Hang);
    send(&mut output, &Message::Failed { cause: cause.into(), place, help: help.map(String::from), hangs })
}

/// Gives each kernel its script again, as a rule cannot cross between processes.
fn load_scripts(plan: &mut Plan) -> Result<()> {
    let kernels = [&mut plan.host].into_iter().chain(plan.vms.iter_mut().map(|vm| &mut vm.guest.kernel));
    for kernel in kernels.filter(|kernel| Script::is_named(&kernel.policy)) {
        kernel.script.0 = Some(Script::load(&kernel.policy)?.rule);
    }
    Ok(())
}

fn send(to: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    let bytes = postcard::to_allocvec(value).map_err(|error| io::Error::other(error.to_string()))?;
    to.write_all(&[&bytes.len().to_ne_bytes()[..], &bytes].concat())?;
    to.flush()
}

fn receive<T: DeserializeOwned>(from: &mut impl Read) -> io::Result<T> {
    let (mut length, mut bytes) = (0usize.to_ne_bytes(), Vec::new());
    from.read_exact(&mut length)?;
    from.take(usize::from_ne_bytes(length) as u64).read_to_end(&mut bytes)?;
    postcard::from_bytes(&bytes).map_err(|error| io::Error::other(error.to_string()))
}
