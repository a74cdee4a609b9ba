//! The launcher's way of passing files where there is no `memfd_create`, on a Linux that is made to lack it.

use crate::support::{Scratch, command, on_mock_host, output};

on_both!(the_machine_boots_and_no_file_is_left);

fn the_machine_boots_and_no_file_is_left(arch: &str) {
    let scratch = Scratch::with("unused", "");
    let folder = scratch.path("odd name, with a comma");
    std::fs::create_dir(&folder).unwrap();
    let mut run = command(&format!("run three-hogs --arch {arch} --clock virtual --duration 50ms --json"));
    assert_eq!(output(on_mock_host(&mut run, "macos").env("TMPDIR", &folder)).json()["ending"], "duration");
    assert_eq!(std::fs::read_dir(&folder).unwrap().count(), 0);
}
