//! `lagvisor serve`: under Linux guests against QEMU's own device, and under DPDK against DPDK's own back end.

use std::io::{BufRead, BufReader, Write, read_to_string};
use std::path::Path;
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use lagvisor_images::{Arch, Result};
use xshell::Shell;

use super::compare::{Goal, contender, interleave, ratio};
use super::linux::iperf;
use crate::linux_guests::guest::{Guest, Image};
use crate::linux_guests::iperf3;
use crate::linux_guests::server::{Process, Server};
use crate::{lagvisor, tools};

/// Two taps on a bridge that is spared its IP filter, in a namespace that lasts until its input ends.
const BRIDGE: &str = "
    [ ! -e /proc/sys/net/bridge ] || echo 0 > /proc/sys/net/bridge/bridge-nf-call-iptables
    ip link add br0 type bridge; ip link set br0 up
    for n in 1 2; do ip tuntap add dev tap$n mode tap; ip link set tap$n master br0 up; done
    echo ready; read line";

/// iperf3 between two Linux guests. Both pairs of guests are up throughout, and idle while the other measures.
pub fn linux(sh: &Shell) -> Result {
    ["ip", "unshare"].iter().try_for_each(|program| tools::require(sh, program))?;
    let server = Server::start(sh, &lagvisor::build(sh)?, &["a", "b"], &[])?;
    let mut unshare =
        Command::from(sh.cmd("unshare").args(["--map-root-user", "--net", "sh", "-ec", BRIDGE]));
    let mut namespace = Process(unshare.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?);
    BufReader::new(namespace.0.stdout.take().expect("it is a pipe"))
        .lines()
        .next()
        .ok_or("cannot make a bridge")??;
    let id = namespace.0.id().to_string();
    let inside = ["nsenter", "--target", &id, "--user", "--net", "--preserve-credentials"];

    for arch in Arch::ALL {
        let image = Image::new(sh, arch)?;
        let theirs = Guest::boot_all([image.on_tap(&inside, 1)?, image.on_tap(&inside, 2)?])?;
        let ours =
            [image.on_socket(&server.socket("a"), 1, "")?, image.on_socket(&server.socket("b"), 2, "")?];
        let measure = |guests: [Guest; 2]| {
            let guests = std::cell::RefCell::new(guests);
            move || {
                let [receiver, sender] = &mut *guests.borrow_mut();
                iperf::received(&iperf3(receiver, sender, "-O 1 -t 3 -i 0 -f m")?)
            }
        };
        let contenders = [
            contender("QEMU's own device, taps and a bridge", measure(theirs)),
            contender("lagvisor serve", measure(Guest::boot_all(ours)?)),
        ];
        let gbps = interleave(&format!("iperf3 between Linux guests, {}", arch.name()), "Gb/s", &contenders)?;
        ratio("lagvisor to QEMU", gbps[1] / gbps[0], Goal::AtLeast(1.5));
    }
    Ok(())
}

/// Frames that loop between two of DPDK's virtio-user ports. The front end polls on CPU 1, and the back end on CPU 0.
pub fn dpdk(sh: &Shell) -> Result {
    ["dpdk-testpmd", "taskset"].iter().try_for_each(|program| tools::require(sh, program))?;
    let lagvisor = lagvisor::build(sh)?;
    for (length, goal) in [(64, 1.0), (1514, 1.5)] {
        for (format, is_packed) in [("split", false), ("packed", true)] {
            let theirs = || {
                let folder = sh.create_temp_dir()?;
                let sockets = ["a", "b"].map(|name| folder.path().join(name));
                let devices = [0, 1].map(|port| format!("net_vhost{port},iface={}", sockets[port].display()));
                let mut back_end = Testpmd::start(0, &devices, &[])?;
                back_end.tell("start")?;
                while !sockets[1].exists() && back_end.0.0.try_wait()?.is_none() {
                    sleep(Duration::from_millis(50));
                }
                loop_frames([&sockets[0], &sockets[1]], length, is_packed)
            };
            let ours = || {
                let mut command = Command::new("taskset");
                command.args(["-c", "0"]).arg(&lagvisor);
                let polling = ["--set", "port.a.poll=1s", "--set", "port.b.served_by=a"];
                let server = Server::start_with(sh, command, &["a", "b"], &polling)?;
                loop_frames([&server.socket("a"), &server.socket("b")], length, is_packed)
            };
            let contenders = [contender("DPDK's vhost back end", theirs), contender("lagvisor serve", ours)];
            let title = format!("{length}-byte frames, {format} rings");
            let rates = interleave(&title, "millions a second", &contenders)?;
            ratio("lagvisor to DPDK", rates[1] / rates[0], Goal::AtLeast(goal));
        }
    }
    Ok(())
}

/// The millions of frames a second that arrive at both ports together, with 128 on their way in each direction.
fn loop_frames(sockets: [&Path; 2], length: usize, is_packed: bool) -> Result<f64> {
    let devices = [0, 1].map(|port| {
        let (socket, packed) = (sockets[port].display(), u8::from(is_packed));
        format!("net_virtio_user{port},path={socket},mac=52:54:00:00:00:0{port},packed_vq={packed}")
    });
    let options =
        ["--eth-peer=0,52:54:00:00:00:01", "--eth-peer=1,52:54:00:00:00:00", &format!("--txpkts={length}")];
    let mut front_end = Testpmd::start(1, &devices, &options)?;
    let mut printed = BufReader::new(front_end.0.0.stdout.take().expect("it is a pipe"));
    // Nothing is timed until it has started.
    (&mut printed)
        .lines()
        .map_while(|line| line.ok())
        .find(|line| line == "Done")
        .ok_or("testpmd did not start")?;
    for (pause, command) in
        [(500, "start tx_first 4"), (500, "show port stats all"), (2000, "show port stats all")]
    {
        sleep(Duration::from_millis(pause));
        front_end.tell(command)?;
    }
    front_end.tell("quit")?;
    let printed = read_to_string(printed)?;
    let rates =
        printed.split("Rx-pps:").skip(1).filter_map(|rest| rest.split_whitespace().next()?.parse().ok());
    match rates.collect::<Vec<f64>>()[..] {
        [_, _, first, second] if first * second > 0.0 => Ok((first + second) / 1e6),
        _ => Err(format!("testpmd counted no frames:\n{printed}").into()),
    }
}

/// DPDK's test program, which forwards between two devices on one CPU and takes commands.
struct Testpmd(Process);

impl Testpmd {
    fn start(cpu: u32, devices: &[String; 2], options: &[&str]) -> Result<Self> {
        let mut command = Command::new("stdbuf");
        command.args(["-oL", "dpdk-testpmd", "--lcores", &format!("0@{cpu},1@{cpu}")]);
        command.args("--no-huge -m 256 --no-pci --no-shconf --no-telemetry".split(' '));
        command.args(devices.iter().flat_map(|device| ["--vdev", device]));
        command.args(["--", "-i", "--total-num-mbufs=8192"]).args(options);
        Ok(Self(Process(command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?)))
    }

    fn tell(&mut self, command: &str) -> Result {
        Ok(writeln!(self.0.0.stdin.as_ref().expect("it is a pipe"), "{command}")?)
    }
}
