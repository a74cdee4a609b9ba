//! The command: its sockets, its scenario and its outputs.

use std::fs;
use std::os::unix::fs::{MetadataExt, symlink};
use std::os::unix::net::UnixListener;
use std::time::Duration;

use super::front_end::frame;
use super::{Server, USUAL, eventually, exchange};
use crate::support::{Scratch, named, number};

#[test]
fn only_a_dead_socket_is_replaced() {
    let scratch = Scratch::with("notes", "mine");
    drop(UnixListener::bind(scratch.path("dead")).unwrap());
    let _live = UnixListener::bind(scratch.path("live")).unwrap();
    symlink("dead", scratch.path("link")).unwrap();
    let cases = [
        ("notes", "notes exists, and is not a socket"),
        ("link", "link exists, and is not a socket"),
        ("live", "another program is listening at live"),
        ("./new", "another program is listening at ./new"),
        ("new", "new is given twice"),
        ("missing/a", "cannot listen at missing/a"),
        (&"x".repeat(120), "too long for a socket"),
    ];
    for (path, cause) in cases {
        let said = scratch.lagvisor(&format!("serve --duration 1ms --socket new --socket {path}")).refusal();
        assert!(said.contains(cause) && !scratch.path("new").exists(), "{said}");
    }
    scratch.lagvisor("serve --duration 1ms --socket dead").text();
    assert_eq!(scratch.read("notes"), "mine");
    assert!(scratch.path("live").exists() && !scratch.path("dead").exists());
}

#[test]
fn its_sockets_are_private_its_cpus_confined_and_asleep_without_traffic() {
    let mut server = Server::start();
    assert_eq!(fs::metadata(server.socket('a')).unwrap().mode() & 0o777, 0o600);
    let _front_ends = server.pair(USUAL[0]);
    let threads = format!("/proc/{}/task", server.child.id());
    let cpu = || {
        let mut statuses =
            fs::read_dir(&threads).unwrap().map(|it| fs::read_to_string(it.unwrap().path().join("status")));
        statuses.find_map(|status| status.ok().filter(|status| status.contains("Name:\tcpu0\n"))).unwrap()
    };
    assert!(cpu().contains("Seccomp:\t2"));
    let switches = || {
        cpu()
            .lines()
            .filter(|line| line.contains("ctxt_switches") || line.starts_with("State"))
            .collect::<String>()
    };
    eventually(|| {
        let before = switches();
        std::thread::sleep(Duration::from_millis(300));
        before == switches() && before.contains("sleeping")
    });
    // A file that has since taken a socket's place is not ours to remove.
    fs::rename(server.scratch.path("s.toml"), server.socket('c')).unwrap();
    server.stop();
    assert_eq!(['a', 'b', 'c'].map(|port| server.socket(port).exists()), [false, false, true]);
}

#[test]
fn the_outputs_show_a_worker_that_competes_and_the_trace_gives_the_same_report() {
    let scenario = "thread = { name = 'hog', steps = ['run forever'] }\nport = { name = 'b', shares = 300, quota = '1ms' }";
    let mut server = Server::with(scenario, "--policy cfs --trace t.txt --html p.html --pcap n.pcap");
    let [mut a, mut b] = server.pair(USUAL[0]);
    exchange(&mut a, &mut b, 1..20);
    a.send(&frame('a', 'b', 77, 1000));
    b.receive();
    let report = server.stop();
    assert_eq!([&report["platform"], &report["policy"]], ["serve", "cfs"]);
    let port = named(&report["net"]["ports"], "a");
    assert_eq!(
        ["sent_frames", "sent_bytes", "received_frames", "received_bytes"].map(|key| &port[key]),
        [21, 3000, 20, 2000]
    );
    assert_eq!(named(&report["groups"], "b")["shares"], 300);
    assert!(number(&named(&report["tasks"], "a/io0")["run_ns"]) > 0.0);
    assert!(number(&named(&report["tasks"], "hog")["preemptions"]) >= 20.0);

    let again = server.scratch.lagvisor("report t.txt --json").json();
    assert_eq!([&again["net"], &again["tasks"]], [&report["net"], &report["tasks"]]);
    assert!(server.scratch.read("p.html").contains("a/io0"));
    let capture = fs::read(server.scratch.path("n.pcap")).unwrap();
    assert!(capture.len() == 24 + 41 * 16 + 5000 && capture.ends_with(&frame('a', 'b', 77, 1000)));
}

#[test]
fn one_polling_worker_serves_two_ports() {
    let mut server = Server::with("", "--set port.a.poll=5ms --set port.b.served_by=a");
    let [mut a, mut b] = server.pair(USUAL[1]);
    exchange(&mut a, &mut b, 0..20);
    let tasks = server.stop()["tasks"].to_string();
    assert!(tasks.contains("a/io0") && !tasks.contains("b/io0"));
}

#[test]
fn a_scenario_that_does_not_fit_the_sockets_is_refused() {
    let serve = "serve --duration 1ms --socket a.sock b.sock s.toml";
    let cases = [
        ("port = { name = 'c' }", serve, "the port `c` has no socket"),
        ("port = [{ name = 'a' }, { name = 'a' }]", serve, "two ports are called `a`"),
        ("port = { name = 'a', served_by = 'z' }", serve, "there is no port `z`"),
        ("port = { name = 'a', served_by = 'a' }", serve, "`a` has no workers of its own"),
        ("port = { name = 'a', served_by = 'b', shares = 5 }", serve, "set port.b.shares"),
        ("vm = { name = 'a' }", serve, "a port cannot be called `a`"),
        ("host.topology = 4000", serve, "`serve` needs a real one for each"),
        ("", "serve --socket a.sock --set port.a.period=1s", "has no effect without a quota"),
        ("port = { name = 'a' }", "run s.toml --platform sim", "lagvisor serve --socket a.sock"),
    ];
    for (scenario, line, cause) in cases {
        let said = Scratch::with("s.toml", scenario).lagvisor(line).refusal();
        assert!(said.contains(cause), "{said}");
    }
}
