//! Ctrl-C. The first asks the run to end and report what it has; the second ends the process.

use std::io::{self, Read};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Once};
use std::thread;
use std::time::Duration;

use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::flag;
use signal_hook::low_level::pipe;

/// A signal this soon after the first is the same request: `timeout` signals its child, and then its group.
const SAME_REQUEST: Duration = Duration::from_millis(200);

static REQUESTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// Catches SIGINT and SIGTERM from now on.
pub fn catch() {
    static ONCE: Once = Once::new();
    // If this fails, a signal ends the process, which is safe.
    ONCE.call_once(|| _ = register());
}

fn register() -> io::Result<()> {
    // Past `ulimit -f`, a write then fails as on a full disk, and its file is cleared away.
    flag::register(SIGXFSZ, Arc::default())?;
    let (mut signals, writer) = io::pipe()?;
    let insistent = Arc::new(AtomicBool::new(false));
    let armed = Arc::clone(&insistent);
    thread::Builder::new().stack_size(64 << 10).spawn(move || {
        _ = signals.read_exact(&mut [0]);
        thread::sleep(SAME_REQUEST);
        armed.store(true, Ordering::Relaxed);
    })?;
    for signal in [SIGINT, SIGTERM] {
        let writer = writer.try_clone()?;
        flag::register_conditional_default(signal, Arc::clone(&insistent))?;
        flag::register(signal, Arc::clone(&REQUESTED))?;
        pipe::register(signal, writer)?;
    }
    Ok(())
}

/// Whether the user has asked to stop.
pub fn requested() -> bool {
    REQUESTED.load(Ordering::Relaxed)
}
