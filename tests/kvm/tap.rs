//! `--tap`, against Linux's own stack, in a network namespace that each test makes.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use super::{Background, PATIENCE, eventually, in_namespaces, shell};
use crate::support::{lagvisor, number};

const TAP: &str = "ip tuntap add dev tap0 mode tap user 0; ip link set tap0 up";

fn connect(run: &mut Background, address: &str) -> TcpStream {
    let stream = run.until(|| TcpStream::connect(address).ok());
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream
}

/// The number after `word` in what `tc` says of the slow device.
fn queue(word: &str) -> u64 {
    let status = shell("tc -s -r qdisc show dev slow");
    let figure = status.split_once(word).unwrap().1.split([',', 'b']).next().unwrap().trim();
    figure
        .strip_suffix('K')
        .map_or_else(|| figure.parse(), |kib| kib.parse().map(|kib: u64| kib << 10))
        .expect(&status)
}

#[test]
fn guests_answer_arp_ping_and_tcp() {
    in_namespaces(|| {
        shell(&format!("{TAP}; ip addr add 10.0.0.2/16 dev tap0"));
        let scenario = "[[vm]]\nname = 'echo'\ncount = 2\nnet = {}\n\
                        thread = [{ name = 'serve', steps = ['accept 7', 'echo', 'close'] }]";
        let mut run = Background::start(scenario, "--tap tap0");
        for (address, mac) in [("10.0.1.1", "02:4c:41:47:00:00"), ("10.0.1.2", "02:4c:41:47:00:01")] {
            echo(&connect(&mut run, &format!("{address}:7")), 1 << 20);
            shell(&format!("ping -c 1 -W 60 -s 1400 {address}"));
            assert!(shell(&format!("ip neigh show {address}")).contains(mac));
        }
        let second = lagvisor("run --platform kvm --set host.topology=1 --tap tap0").refusal();
        assert!(second.contains("another program"), "{second}");
        assert_eq!(run.interrupt().0["net"]["dropped"], 0);
    });
}

/// The tap, bridged to the device `slow`, whose other end has the address.
fn bridge_to_slow_device() {
    shell(&format!(
        "{TAP}; ip link add br0 type bridge; ip link add slow type veth peer name far
        ip link set tap0 master br0; ip link set slow master br0 up; ip link set br0 arp off up
        ip addr add 10.0.0.2/16 dev far; ip link set far up"
    ));
    // A frame that has been through the bridge's IP filter no longer counts against the tap.
    let _ = std::fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
}

/// Sends `bytes` bytes, and checks that they come back.
fn echo(stream: &TcpStream, bytes: u32) {
    let (sent, mut back) = ((0..bytes).map(|n| (n % 251) as u8).collect::<Vec<_>>(), Vec::new());
    thread::scope(|scope| {
        scope.spawn(|| (&*stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap());
        (&*stream).read_to_end(&mut back).unwrap();
    });
    assert!(back == sent, "{} bytes came back", back.len());
}

fn server(steps: &str) -> String {
    format!("[[vm]]\nname = 'server'\nnet = {{}}\nthread = [{{ name = 'serve', {steps} }}]")
}

/// Without congestion control, most of each window would be dropped.
#[test]
fn a_guest_slows_down_for_a_short_queue() {
    in_namespaces(|| {
        bridge_to_slow_device();
        shell("tc qdisc add dev slow root tbf rate 100mbit burst 16k limit 48k");
        let mut run = Background::start(&server("steps = ['accept 7', 'echo']"), "--tap tap0");
        echo(&connect(&mut run, "10.0.1.1:7"), 8 << 20);
        let (dropped, segments) = (queue("dropped"), (8 << 20) / 1460);
        assert!((1..segments / 10).contains(&dropped), "{dropped} of {segments} segments were dropped");
    });
}

#[test]
fn a_client_can_connect_from_one_port_again_and_again() {
    in_namespaces(|| {
        shell(&format!("{TAP}; ip addr add 10.0.0.2/16 dev tap0"));
        std::fs::write("/proc/sys/net/ipv4/ip_local_port_range", "40000 40000").unwrap();
        let _run = Background::start(&server("steps = ['accept 7', 'send 1k', 'close']"), "--tap tap0");
        for _ in 0..3 {
            // Linux keeps the port until the last acknowledgement has come, and may at first not find the guest.
            let is_early = |error: &io::Error| error.kind() != io::ErrorKind::ConnectionRefused;
            let connect =
                || Some(TcpStream::connect("10.0.1.1:7")).filter(|it| !it.as_ref().is_err_and(is_early));
            let mut stream = eventually(connect).unwrap();
            stream.set_read_timeout(Some(PATIENCE)).unwrap();
            assert_eq!(stream.read_to_end(&mut Vec::new()).unwrap(), 1024);
        }
    });
}

#[test]
fn a_client_that_goes_away_after_its_syn_does_not_keep_the_only_thread() {
    in_namespaces(|| {
        shell(&format!("{TAP}; ip addr add 10.0.0.3/16 dev tap0"));
        let steps = "setup = ['accept 8', 'echo'], steps = ['accept 7', 'echo']";
        let mut run = Background::start(&server(steps), "--tap tap0");
        let gate = connect(&mut run, "10.0.1.1:8");
        // This request waits in the guest. Its answer will go to an address that nobody has.
        shell("ip addr add 10.0.0.4/16 dev tap0; ip route add 10.0.1.1 dev tap0 src 10.0.0.4");
        TcpStream::connect_timeout(&"10.0.1.1:7".parse().unwrap(), Duration::from_millis(50)).unwrap_err();
        shell("ip route del 10.0.1.1; ip addr del 10.0.0.4/16 dev tap0");
        echo(&gate, 1);
        echo(&connect(&mut run, "10.0.1.1:7"), 1000);
    });
}

/// The tap is bridged to a device that is all but stopped, and that drops what its queue cannot hold. The
/// guest has more than that to send at once.
#[test]
fn a_full_tap_holds_the_guest_back_and_loses_nothing() {
    const STREAMS: usize = 32;
    const BYTES: usize = 64 << 10;
    in_namespaces(|| {
        bridge_to_slow_device();
        let scenario = format!(
            "[[vm]]\nname = 'source'\nnet = {{}}\nthread = [
                {{ name = 'send', count = {STREAMS}, steps = ['accept 7', 'wait go', 'send {BYTES}', 'echo'], repeat = 1 }},
                {{ name = 'gate', steps = ['accept 8', 'post go {STREAMS}'], repeat = 1 }},
            ]"
        );
        let mut run = Background::start(&scenario, "--tap tap0");
        let streams = [(); STREAMS].map(|()| connect(&mut run, "10.0.1.1:7"));
        shell("tc qdisc add dev slow root tbf rate 80kbit burst 4k limit 400k");
        let _gate = connect(&mut run, "10.0.1.1:8");
        run.until(|| (queue("backlog") > 128 << 10).then_some(()));
        thread::sleep(Duration::from_millis(500));
        shell("tc qdisc change dev slow root tbf rate 1gbit burst 64k limit 400k");

        for mut stream in &streams {
            let mut bytes = vec![0; BYTES];
            stream.read_exact(&mut bytes).unwrap();
            // A guest's payload is words that rise in equal steps.
            let words: Vec<_> = bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word)).collect();
            let step = words[1].wrapping_sub(words[0]);
            assert!(step != 0 && words.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == step));
        }
        drop(streams);
        let net = &run.finish().json()["net"];
        assert!(number(&net["held"]) > 0.0, "the tap was never full: {net}");
        assert_eq!((number(&net["dropped"]), queue("dropped")), (0.0, 0));
    });
}
