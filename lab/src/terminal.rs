//! The user's terminal: messages in bold, and a progress bar or a status that any other output clears.

use std::io::{self, IsTerminal, Write};
use std::sync::Mutex;

use indicatif::{ProgressBar, ProgressStyle};
use lagvisor_base::terminal::Terminal;

/// Tells the other crates how to show text. A wrapper gives its own name in `LAGVISOR_COMMAND`.
pub fn describe() {
    let styled = io::stdout().is_terminal() && wants_style();
    Terminal {
        styled,
        wrapper: std::env::var("LAGVISOR_COMMAND").ok(),
        warn: |message| lagvisor_cli::output::say("warning", message),
    }
    .set();
}

fn wants_style() -> bool {
    let variable = |name| std::env::var_os(name).unwrap_or_default();
    variable("NO_COLOR").is_empty() && variable("TERM") != "dumb"
}

pub fn standard_output() -> impl Write {
    clear_progress();
    io::stdout().lock()
}

pub fn say(label: &str, message: &str) {
    clear_progress();
    let (on, off) =
        if io::stderr().is_terminal() && wants_style() { ("\x1b[1m", "\x1b[0m") } else { ("", "") };
    // If standard error is gone too, nobody is left to tell.
    let _ = writeln!(io::stderr(), "{on}{label}:{off} {message}");
}

/// The bar that is on the terminal, if any is.
static PROGRESS: Mutex<Option<ProgressBar>> = Mutex::new(None);

pub fn progress(fraction: f64, caption: &dyn Fn() -> String) {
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

/// Shows some lines in place of the last ones.
pub fn status(lines: &str) {
    let Ok(mut bar) = PROGRESS.lock() else { return };
    let style = || ProgressStyle::with_template("{msg}").expect("the template is valid");
    bar.get_or_insert_with(|| ProgressBar::no_length().with_style(style()))
        .set_message(lines.trim_end().to_owned());
}

fn clear_progress() {
    if let Some(bar) = PROGRESS.lock().ok().and_then(|mut bar| bar.take()) {
        bar.finish_and_clear();
    }
}
