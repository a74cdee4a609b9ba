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
static ELSEWHERE: OnceLock<Panic> = OnceLock::new();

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
                _ = ELSEWHERE.set(panic);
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
        outcome.map_err(|error| ELSEWHERE.get().map_or(error, |panic| panic.blame(kernel)))
    }

    /// The panic that an image printed as `panicked at PLACE:` and a message.
    #[cfg(any(test, feature = "images"))]
    pub fn printed(text: &str) -> Self {
        let (place, message) =
            text.trim_start_matches("panicked at ").split_once(":\n").unwrap_or(("?", text));
        Self { place: place.into(), message: message.into() }
    }

    /// Words it for the one who has to mend it. It happened in `kernel`.
    pub fn blame(&self, kernel: &KernelPlan) -> Error {
        let (Self { place, message }, policy) = (self, format!("the policy `{}`", kernel.policy));
        // The scheduler found its rule at fault. It knows tasks only by number.
        if let Some(deed) = message.strip_prefix("the policy ") {
            let named = deed.split_once("task ").and_then(|(before, after)| {
                let (number, after) = after.split_once(',')?;
                Some(format!("{before}{},{after}", kernel.tasks.get(number.parse::<usize>().ok()?)?.name))
            });
            let error = Error::failed(format!("{policy} {}", named.as_deref().unwrap_or(deed)));
            return error.help("`pick` must return one of `queue.waiters()`");
        }
        let (culprit, place) = match place.rfind("policies/") {
            Some(start) => (&*policy, &place[start..]),
            None if place.contains("src/programs/") => ("a guest program", &**place),
            None => ("the hypervisor", &**place),
        };
        Error::failed(format!("{culprit} panicked: {message}")).at(place)
    }
}

#[cfg(test)]
mod tests {
    use lagvisor_scenario::{Changes, Scenario};
    use lagvisor_sched::{Entity, Nanos, Policy, Rule, RunQueue, Slot, TaskId, VirtualTime, Weight};

    use super::*;

    fn host() -> KernelPlan {
        Scenario::builtin("three-hogs").unwrap().resolve(&Changes::default()).unwrap().plan.host
    }

    struct WakesTheDead;

    impl Rule for WakesTheDead {
        fn order(&self, task: &Entity) -> VirtualTime {
            task.ticket()
        }

        fn pick<'q>(&self, queue: &'q RunQueue) -> Option<&'q Entity> {
            Some(queue.entity(Slot::default()))
        }
    }

    #[test]
    fn a_policy_that_picks_a_sleeper_is_told_its_name() {
        let (policy, slice) = (Policy::new("", "", &WakesTheDead, Policy::LAGVISOR.config), Nanos::millis(1));
        let mut queue = RunQueue::new(&policy, slice);
        let [_, awake] = [2, 0].map(|id| queue.add(Entity::new(TaskId(id), Weight::NORMAL, slice)));
        queue.wake(awake);
        let error = Panic::catch(|| _ = queue.pick()).unwrap_err().blame(&host()).to_string();
        assert!(error.starts_with("the policy `lagvisor` picked hog/2, which is not runnable"), "{error}");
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
