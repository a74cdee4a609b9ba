//! What the user sees: standard output, messages and progress.

use std::fmt::Display;
use std::io::{self, BufWriter, IsTerminal, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::terminal::Terminal;
use lagvisor_base::text::printable;
use serde::Serialize;

/// Writes to standard output. If the reader has gone, as `head` does, that is no error.
pub fn write(produce: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    clear_progress();
    let mut out = BufWriter::new(io::stdout().lock());
    match produce(&mut out).and_then(|()| out.flush()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(Error::failed(format!("cannot write to standard output: {error}")))
        }
        _ => Ok(()),
    }
}

/// Prints `text` as it is.
pub fn print(text: impl Display) -> Result<()> {
    write(|out| write!(out, "{text}"))
}

/// Prints `value` as JSON.
pub fn print_json(value: &impl Serialize) -> Result<()> {
    write(|out| {
        serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from).and_then(|()| writeln!(out))
    })
}

/// Tells the other crates how to show text. A wrapper gives its own name in `LAGVISOR_COMMAND`.
pub fn describe_terminal() {
    let styled = io::stdout().is_terminal() && wants_style();
    Terminal {
        styled,
        wrapper: std::env::var("LAGVISOR_COMMAND").ok(),
        warn: |message| say("warning", message),
    }
    .set();
}

fn wants_style() -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

/// Says `message` on standard error, after a `label` such as `note`, `warning` or `error`.
pub fn say(label: &str, message: impl Display) {
    clear_progress();
    let (on, off) =
        if io::stderr().is_terminal() && wants_style() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    // If standard error is gone too, nobody is left to tell.
    let _ = writeln!(io::stderr(), "{on}{label}:{off} {}", printable(&message.to_string()));
}

/// Prints each of `warnings` on standard error.
pub fn warn(warnings: impl IntoIterator<Item = impl Display>) {
    warnings.into_iter().for_each(|warning| say("warning", warning));
}

/// The bar that is on the terminal, if any is.
static PROGRESS: Mutex<Option<ProgressBar>> = Mutex::new(None);

/// Shows on a terminal that `fraction` of the work is done, with a `caption`. Any other output clears it.
pub fn progress(fraction: f64, caption: impl FnOnce() -> String) {
    const STEPS: u64 = 1000;
    let Ok(mut bar) = PROGRESS.try_lock() else { return };
    let bar = bar.get_or_insert_with(|| {
        let style = ProgressStyle::with_template("[{bar:24}] {wide_msg}").expect("the template is valid");
        ProgressBar::new(STEPS).with_style(style.progress_chars("= "))
    });
    if !bar.is_hidden() {
        bar.set_position((fraction * STEPS as f64) as u64);
        bar.set_message(caption());
    }
}

fn clear_progress() {
    if let Some(bar) = PROGRESS.lock().ok().and_then(|mut bar| bar.take()) {
        bar.finish_and_clear();
    }
}
