//! What only the emulated machines can show: QEMU's own device as a peer, and the other byte order.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use lagvisor_images::Arch;

use super::capture::{COMPLAINTS, tshark};
use crate::qemu::on_both;
use crate::support::{Scratch, command, lagvisor, output, test_image};

/// One VM echoes two connections. The other sends a stream of its own. They linger, because the end of a run
/// cuts off the capture of a frame that is still crossing.
const SERVERS: &str = r#"
    duration = "120s"
    [[vm]]
    name = "mirror"
    net = { queues = 2 }
    thread = [{ name = "echo", count = 2, steps = ["accept 7", "echo", "sleep 200ms"], repeat = 1 }]
    [[vm]]
    name = "source"
    net = { mtu = 32768 }
    thread = [{ name = "send", steps = ["accept 19", "send 200000", "close", "sleep 200ms"], repeat = 1 }]
"#;

fn listen() -> TcpListener {
    TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap()
}

/// Connects to a port that is about to be published.
fn connect(port: u16) -> TcpStream {
    let patience = Duration::from_secs(120);
    let connect = |_| {
        TcpStream::connect((Ipv4Addr::LOCALHOST, port)).inspect_err(|_| thread::sleep(patience / 1200)).ok()
    };
    let stream = (0..1200).find_map(connect).expect("the port is published");
    stream.set_read_timeout(Some(patience)).unwrap();
    stream
}

/// Writes `bytes` to it, and returns all that comes back.
fn talk(port: u16, bytes: &[u8]) -> Vec<u8> {
    let (stream, mut answer) = (connect(port), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| (&stream).write_all(bytes).and_then(|()| stream.shutdown(Shutdown::Write)));
        (&stream).read_to_end(&mut answer).unwrap();
    });
    answer
}

/// The stream that a guest sends to the outside, as docs/network.md gives it.
fn payload(bytes: u64) -> Vec<u8> {
    (0..bytes / 8).flat_map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15).to_le_bytes()).collect()
}

fn the_hosts_sockets_talk_to_guests(arch: &str) {
    talk_to_guests(arch, "split");
}

/// The uplink's driver then needs packed rings of QEMU's device, and fails without.
fn they_do_so_over_packed_rings(arch: &str) {
    talk_to_guests(arch, "packed");
}

fn talk_to_guests(arch: &str, ring: &str) {
    let [echo, source] = [listen(), listen()].map(|listener| listener.local_addr().unwrap().port());
    let scratch = Scratch::with("s.toml", SERVERS);
    let line = format!(
        "run s.toml --arch {arch} --clock real --json --publish {echo}:mirror:7 --publish {source}:source:19 \
         --pcap s.pcap --snaplen 80 --set vm.*.net.ring={ring}"
    );
    let (long, short) = (payload(1_000_000), payload(80_000).repeat(3));
    let report = thread::scope(|scope| {
        let run = scope.spawn(|| scratch.lagvisor(&line));
        assert!(talk(source, &[]) == payload(200_000));
        let other = scope.spawn(|| talk(echo, &short) == short);
        assert!(talk(echo, &long) == long && other.join().unwrap());
        run.join().unwrap().json()
    });
    assert_eq!([&report["net"]["bytes"], &report["net"]["dropped"]], [1_240_000, 0]);
    assert_eq!(tshark(&scratch.path("s.pcap"), COMPLAINTS, "frame.number"), [""; 0]);
}

on_both!(the_hosts_sockets_talk_to_guests, they_do_so_over_packed_rings);

#[test]
fn clients_that_never_read_and_then_go_away_keep_no_thread() {
    let port = listen().local_addr().unwrap().port();
    let scenario = "duration = '120s'\n[[vm]]\nname = 'server'\nnet = {}\n\
                    thread = [{ name = 't', steps = ['accept 7', 'echo', 'sleep 200ms'], repeat = 4 }]";
    let scratch = Scratch::with("s.toml", scenario);
    thread::scope(|scope| {
        let line = format!("run s.toml --clock real --json --publish {port}:server:7");
        let run = scope.spawn(move || scratch.lagvisor(&line));
        for _ in 0..3 {
            let mut stream = connect(port);
            stream.write_all(b"?").and_then(|()| stream.read_exact(&mut [0])).unwrap();
            stream.set_write_timeout(Some(Duration::from_millis(300))).unwrap();
            while stream.write(&[0; 1 << 16]).is_ok() {}
        }
        assert_eq!(talk(port, b"still there"), b"still there");
        assert_eq!(run.join().unwrap().json()["ending"], "done");
    });
}

#[test]
fn clients_that_come_at_once_are_all_served() {
    let port = listen().local_addr().unwrap().port();
    let scenario = "duration = '120s'\n[[vm]]\nname = 'server'\nnet = {}\n\
                    thread = [{ name = 't', count = 12, steps = ['accept 7', 'echo', 'sleep 200ms'], repeat = 1 }]";
    let (scratch, bytes) = (Scratch::with("s.toml", scenario), &payload(200_000));
    thread::scope(|scope| {
        let run = scope
            .spawn(|| scratch.lagvisor(&format!("run s.toml --clock real --json --publish {port}:server:7")));
        let clients = [(); 12].map(|()| scope.spawn(move || talk(port, bytes) == *bytes));
        assert!(clients.into_iter().all(|client| client.join().unwrap()));
        assert_eq!(run.join().unwrap().json()["ending"], "done");
    });
}

#[test]
fn a_port_that_is_taken_is_refused() {
    let listener = listen();
    let port = listener.local_addr().unwrap().port();
    let error = lagvisor(&format!("run echo --clock real --publish {port}:server:7")).refusal();
    assert!(error.contains(&format!("cannot listen on 127.0.0.1:{port}")), "{error}");
}

/// The same cases are unit tests of the device, on the byte order of the machine that builds it.
#[test]
fn the_field_cases_hold_on_a_big_endian_machine() {
    // A guest's heap is sized by its threads.
    let scenario = "[[vm]]\nname = 'probe'\nthread = [{ name = 'field-cases', count = 2000, steps = ['run 1s'], repeat = 1 }]";
    let scratch = Scratch::with("s.toml", scenario);
    let mut run = command("run --arch s390x --clock real --json");
    run.arg(scratch.path("s.toml")).env("LAGVISOR_IMAGE_probe", test_image(Arch::S390x, "probe"));
    let report = output(&mut run).json();
    let console = report["vms"][0]["console"].as_str().unwrap();
    assert_eq!(console.matches("passed: ").count(), 6, "{console}");
}
