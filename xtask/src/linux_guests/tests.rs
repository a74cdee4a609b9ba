//! The tests of `lagvisor serve` in which QEMU is the front end, and Linux's driver and TCP judge.

use std::thread::sleep;
use std::time::Duration;

use lagvisor_images::{Arch, Result, status};
use serde_json::Value;
use xshell::Shell;

use super::guest::{Guest, Image};
use super::server::Server;
use crate::job::Skipped;
use crate::linux;

/// A device without any of the features that are optional.
const PLAIN: &str = ",csum=off,guest_csum=off,host_tso4=off,host_tso6=off,guest_tso4=off,guest_tso6=off,\
    mrg_rxbuf=off,event_idx=off,indirect_desc=off";

/// A file goes from an x86_64 guest to an s390x guest.
pub fn short(sh: &Shell) -> Result {
    let ([x86_64, s390x], server) = prepare(sh)?;
    let [mut a, mut b] = Guest::boot_all([
        x86_64.on_socket(&server.socket("a"), 1, "")?,
        s390x.on_socket(&server.socket("b"), 2, "")?,
    ])?;
    send_file(&mut a, &mut b, "10.0.0.2")?;
    let report = check(server)?;
    let received = report["net"]["ports"][1]["received_bytes"].as_u64();
    if received > Some(4 << 20) {
        Ok(())
    } else {
        Err(format!("the report has {received:?} bytes for s390x").into())
    }
}

/// Guests with different features, and all that can happen to them or to the back end.
pub fn full(sh: &Shell) -> Result {
    let ([x86_64, s390x], mut server) = prepare(sh)?;
    let [mut a, mut b, mut c] = Guest::boot_all([
        x86_64.on_socket(&server.socket("a"), 1, ",packed=on")?,
        s390x.on_socket(&server.socket("b"), 2, ",mq=on")?,
        x86_64.on_socket(&server.socket("c"), 3, PLAIN)?,
    ])?;

    status("Testing", "packed rings, two queue pairs and no offloads, over IPv4, IPv6 and a VLAN");
    for guest in [&mut a, &mut b, &mut c] {
        guest.run("ip link add link eth0 name tagged type vlan id 7; echo 0 > /proc/sys/net/ipv6/conf/tagged/accept_dad")?;
        guest.run("ip link set tagged up && ip addr add 10.7.0.$n/24 dev tagged && ip addr add fd00::$n/64 dev tagged")?;
    }
    for network in ["10.0.0.", "10.7.0.", "fd00::"] {
        send_file(&mut a, &mut b, &format!("{network}2"))?;
        send_file(&mut b, &mut c, &format!("{network}3"))?;
        send_file(&mut c, &mut a, &format!("{network}1"))?;
    }
    // TCP would hide a wrong checksum by sending again.
    let errors = c.run("awk '/^Tcp: [0-9]/ { print $NF }' /proc/net/snmp")?;
    if errors != "0" {
        return Err(format!("the guest without offloads found {errors} wrong checksums").into());
    }

    status("Testing", "a pause, which loses no frame");
    for (guest, address) in [(&a, "10.0.0.1"), (&b, "10.0.0.2")] {
        c.run(&format!("ping -c 1 {address}"))?;
        guest.tell_monitor("stop")?;
        // The replies come at once, and ping's socket holds only seven.
        c.begin(&format!("ping -c 5 -i 0.1 -w 60 {address}"))?;
        sleep(Duration::from_secs(2));
        guest.tell_monitor("cont")?;
        let summary = c.finish()?;
        if !summary.contains("5 packets transmitted, 5 packets received, 0%") {
            return Err(format!("a pause lost or repeated frames:\n{summary}").into());
        }
    }

    status("Testing", "a driver that is reloaded, a reboot and a kill");
    for guest in [&mut a, &mut b] {
        guest.run("rmmod virtio_net && modprobe virtio_net && up")?;
    }
    send_file(&mut a, &mut b, "10.0.0.2")?;
    a.run("reboot -f")?;
    drop(b);
    let [mut b] = Guest::boot_all([s390x.on_socket(&server.socket("b"), 2, ",packed=on")?])?;
    send_file(&mut b, &mut a, "10.0.0.1")?;

    status("Testing", "a back end that crashes in mid-stream");
    c.run("iperf3 -s -D")?;
    a.run("(sleep 1; iperf3 -c 10.0.0.3 -t 4 > /dev/null) & sleep 3")?;
    server.crash_and_restart()?;
    for guest in [&mut a, &mut b, &mut c] {
        guest.run(
            "until [ $(cat /sys/class/net/eth0/carrier) = 1 ] && ping -c 1 -W 1 10.0.0.$((n % 3 + 1)); \
             do [ $((++tries)) -lt 60 ] || break; sleep 0.5; done",
        )?;
    }
    send_file(&mut a, &mut b, "10.0.0.2")?;
    send_file(&mut b, &mut c, "10.0.0.3")?;
    send_file(&mut c, &mut a, "10.0.0.1")?;
    check(server).map(drop)
}

fn prepare(sh: &Shell) -> Result<([Image<'_>; 2], Server<'_>)> {
    linux::check_host(sh).map_err(|why| Skipped(why.to_string()))?;
    let images = [Image::new(sh, Arch::X86_64)?, Image::new(sh, Arch::S390x)?];
    let lagvisor = crate::lagvisor::build_for_tests(sh)?;
    Ok((images, Server::start(sh, &lagvisor, &["a", "b", "c"], &["--json"])?))
}

/// Sends 4 MiB of random bytes by TCP, and compares checksums.
fn send_file(sender: &mut Guest, receiver: &mut Guest, address: &str) -> Result {
    let sent =
        sender.run("[ -e /tmp/file ] || head -c 4194304 /dev/urandom > /tmp/file; md5sum < /tmp/file")?;
    receiver.begin("nc -l -p 7000 -e sh -c 'md5sum > /tmp/sum' && cat /tmp/sum")?;
    sender.run(&format!("until nc {address} 7000 -e cat /tmp/file 2> /dev/null; do sleep 0.2; done"))?;
    let got = receiver.finish()?;
    if sent == got {
        Ok(())
    } else {
        Err(format!("{address} got a file whose MD5 is {got}, and not {sent}").into())
    }
}

/// Stops `server`, which must have closed no port, and returns its report.
fn check(server: Server<'_>) -> Result<Value> {
    let report: Value = server.stop()?.parse()?;
    match report["net"]["ports"]
        .as_array()
        .ok_or("the report has no ports")?
        .iter()
        .find(|port| port["faults"] != 0)
    {
        Some(port) => Err(format!("a port was closed: {port}").into()),
        None => Ok(report),
    }
}
