//! End-to-end tests: the `lagvisor` binary, run as users run it. One module a topic.

mod check;
mod comparisons;
mod docs;
mod explain;
mod import;
mod own;
mod refusals;
mod reports;
mod scenarios;
mod steps;
mod stored;
mod support;
