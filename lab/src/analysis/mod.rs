//! One pass over a run's records, in memory that does not grow with its length.
//!
//! [`Tally`] is the part that any scheduler's trace can feed. [`Analysis`] feeds one for each kernel of a
//! run, and adds what only lagvisor's own records tell.

mod deadlock;
mod figures;
mod incidents;
mod kernel;
mod net;
mod run;
mod steal;
mod tally;

pub use self::incidents::describe;
pub use self::run::{Analysis, ending_name};
pub use self::tally::Tally;
