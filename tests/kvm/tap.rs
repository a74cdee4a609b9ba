//! `--tap`, against Linux's own stack, in a network namespace that each test makes.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpStream};
use std::thread;
use std::time::Duration;

use super::{Background, PATIENCE, in_namespaces, shell};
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
            let stream = connect(&mut run, &format!("{address}:7"));
            let (sent, mut back) =
                ((0..1 << 20).map(|n: u32| (n % 251) as u8).collect::<Vec<_>>(), Vec::new());
            thread::scope(|scope| {
                scope.spawn(|| {
                    (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap()
                });
                (&stream).read_to_end(&mut back).unwrap();
            });
            assert!(back == sent, "{} bytes came back", back.len());
            shell(&format!("ping -c 1 -W 60 -s 1400 {address}"));
            assert!(shell(&format!("ip neigh show {address}")).contains(mac));
        }
        let second = lagvisor("run --platform kvm --set host.topology=1 --tap tap0").refusal();
        assert!(second.contains("another program"), "{second}");
        assert_eq!(run.interrupt().0["net"]["dropped"], 0);
    });
}

/// The tap is bridged to a device that is all but stopped, and that drops what its queue cannot hold. The
/// guest has more than that to send at once.
#[test]
fn a_full_tap_holds_the_guest_back_and_loses_nothing() {
    const STREAMS: usize = 32;
    const BYTES: usize = 64 << 10;
    in_namespaces(|| {
        shell(&format!(
            "{TAP}; ip link add br0 type bridge; ip link add slow type veth peer name far
            ip link set tap0 master br0; ip link set slow master br0 up; ip link set br0 arp off up
            ip addr add 10.0.0.2/16 dev far; ip link set far up"
        ));
        // A frame that has been through the bridge's IP filter no longer counts against the tap.
        let _ = std::fs::write("/proc/sys/net/bridge/bridge-nf-call-iptables", "0");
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
