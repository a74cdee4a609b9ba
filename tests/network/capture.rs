//! `--pcap`, as Wireshark's `tshark` reads it. `cargo xtask test` installs that.

use std::path::Path;
use std::process::Command;

use super::{EXCHANGE, EXCHANGED, everywhere};
use crate::support::{Scratch, number, output};

/// One field of each frame that passes `filter`, with every checksum checked.
pub fn tshark(file: &Path, filter: &str, field: &str) -> Vec<String> {
    let mut tshark = Command::new("tshark");
    tshark.args(["ip", "tcp", "udp"].map(|layer| format!("-o{layer}.check_checksum:TRUE")));
    // Or it would take the default port for that of a protocol that it knows.
    tshark.arg("-dudp.port==5001,data");
    tshark.args(["-n", "-Y", filter, "-T", "fields", "-e", field, "-r"]).arg(file);
    assert!(Command::new("tshark").arg("-v").output().is_ok(), "this test needs tshark");
    output(&mut tshark).text().lines().map(String::from).collect()
}

/// What tshark finds malformed, wrongly summed, missing or out of order. A full window is flow control.
pub const COMPLAINTS: &str = "_ws.malformed || _ws.expert.severity == error || tcp.analysis.lost_segment \
                              || tcp.analysis.ack_lost_segment || tcp.analysis.out_of_order";

#[test]
fn tshark_finds_every_byte_and_nothing_wrong() {
    for (protocol, keys, header) in [("tcp", "queues=2 mtu=65535", 0), ("tcp", "", 0), ("udp", "", 8)] {
        let scratch = Scratch::with("s.toml", EXCHANGE.replace("tcp", protocol));
        let line = format!("run s.toml --platform sim --json --pcap s.pcap {}", everywhere(keys));
        let frames = number(&scratch.lagvisor(&line).json()["net"]["frames"]);
        let filter = format!(
            "{protocol}.checksum.status == 1 && (tcp.analysis.window_full || !(_ws.expert.severity >= warning)) && !({COMPLAINTS})"
        );
        let field = if protocol == "tcp" { "tcp.len" } else { "udp.length" };
        let lengths = tshark(&scratch.path("s.pcap"), &filter, field);
        if (protocol, keys) == ("tcp", "") {
            // The switch has cut large frames into segments for the capture.
            assert!(
                lengths.len() as f64 > 5.0 * frames
                    && lengths.iter().all(|it| it.parse::<u32>().unwrap() <= 1460)
            );
        } else {
            assert_eq!(lengths.len() as f64, frames, "{protocol}");
        }
        assert_eq!(tshark(&scratch.path("s.pcap"), COMPLAINTS, "frame.number"), [""; 0]);
        assert_eq!(lengths.iter().map(|it| it.parse::<u64>().unwrap() - header).sum::<u64>(), EXCHANGED);
    }
}

#[test]
fn snaplen_cuts_frames_and_keeps_their_lengths() {
    let scratch = Scratch::with("s.toml", EXCHANGE);
    scratch.lagvisor("run s.toml --platform sim --pcap s.pcap --snaplen 60").text();
    let lengths = tshark(&scratch.path("s.pcap"), "frame.len == 1514", "frame.cap_len");
    assert!(lengths.len() > 1000 && lengths.iter().all(|length| length == "60"));
}

#[test]
fn a_scenario_without_a_network_has_nothing_to_capture() {
    let scratch = Scratch::with("s.pcap", "kept");
    let error = scratch.lagvisor("run three-hogs --platform sim --pcap s.pcap").refusal();
    assert!(error.contains("no VM has a [vm.net]") && scratch.read("s.pcap") == "kept");
}
