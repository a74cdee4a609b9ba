//! End-to-end tests: the `lagvisor` binary, run as users run it. One module a topic.

#[allow(dead_code)]
mod support;
