//! Makes an error of a kernel's panic, on any platform, and says whose fault it is: often a user's policy.

use std::cell::{Cell, RefCell};
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Once, OnceLock};

use lagvisor_abi::KernelPlan;
use lagvisor_base::error::Error;

/// Where a kernel panicked, and what it said.
#[derive(Clone, Debug, Default)]
pub struct Panic {
    place: String,
    message: String,
}

thread_local! {
    static CATCHING: Cell<bool> = const { Cell::new(false) };
    static CAUGHT: RefCell<Panic> = RefCell::default();
}

/// The first panic on a thread that was not catching it.
static ON_ANOTHER_THREAD: OnceLock<Panic> = OnceLock::new();

impl Panic {
    /// Does `work`. A panic on this thread is returned, and not printed.
    pub fn catch<T>(work: impl FnOnce() -> T) -> Result<T, Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let usual = panic::take_hook();
            panic::set_hook(Box::new(move |info| {
                let place = info.location().map(ToString::to_string).unwrap_or_default();
                let panic = Self { place, message: info.payload_as_str().unwrap_or("").into() };
                if CATCHING.get() {
                    return CAUGHT.set(panic);
                }
                _ = ON_ANOTHER_THREAD.set(panic);
                usual(info);
            }));
        });
        CATCHING.set(true);
        let outcome = panic::catch_unwind(AssertUnwindSafe(work));
        CATCHING.set(false);
        outcome.map_err(|_| CAUGHT.take())
    }

    /// The same for `work` that fails when one of the threads that it starts panics.
    pub fn catch_in_threads(
        work: impl FnOnce() -> Result<(), Error>,
        kernel: &KernelPlan,
    ) -> Result<(), Error> {
        let outcome = Self::catch(work).map_err(|panic| panic.blame(kernel))?;
        outcome.map_err(|error| ON_ANOTHER_THREAD.get().map_or(error, |panic| panic.blame(kernel)))
    }

    /// The panic that an image printed as `panicked at PLACE:` and a message.
    #[cfg(any(test, feature = "images"))]
    pub fn printed(text: &str) -> Self {
        let (place, message) =
            text.trim_start_matches("panicked at ").split_once(":\n").unwrap_or(("?", text));
        Self { place: place.into(), message: message.into() }
    }

    /// The error, which says from the source file whose code panicked. It happened in `kernel`.
    pub fn blame(&self, kernel: &KernelPlan) -> Error {
        let (Self { place, message }, policy) = (self, format!("the policy `{}`", kernel.policy));
        let (culprit, place) = match place.rfind("policies/") {
            Some(start) => (&*policy, &place[start..]),
            None if place.contains("/rhai-") => (&*policy, &**place),
            None if place.contains("src/programs/") => ("a guest program", &**place),
            None => ("the hypervisor", &**place),
        };
        Error::failed(format!("{culprit} panicked: {message}")).at(place)
    }
}

#[cfg(test)]
mod tests {
    use lagvisor_scenario::{Changes, Scenario};

    use super::*;

    fn host() -> KernelPlan {
        Scenario::builtin("three-hogs").unwrap().resolve(&Changes::default()).unwrap().plan.host
    }

    #[test]
    fn a_panic_on_a_thread_of_the_platform_replaces_its_vague_error() {
        let work = || std::thread::spawn(|| panic!("oops")).join().map_err(|_| Error::failed("it broke"));
        let error = Panic::catch_in_threads(work, &host()).unwrap_err().to_string();
        assert!(error.starts_with("the hypervisor panicked: oops"), "{error}");
    }

    #[test]
    fn a_panic_is_an_error_with_its_place() {
        let error = Panic::catch(|| panic!("oops")).unwrap_err().blame(&host()).to_string();
        assert!(
            error.starts_with("the hypervisor panicked: oops\n  --> lab/launch/src/panics.rs:"),
            "{error}"
        );
        let printed = Panic::printed("panicked at /home/me/lagvisor/policies/mine.rs:4:2:\noops");
        let error = printed.blame(&host()).to_string();
        assert_eq!(error, "the policy `lagvisor` panicked: oops\n  --> policies/mine.rs:4:2");
    }
}
