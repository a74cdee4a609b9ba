//! Counts what happens at the vhost-user ports.

use lagvisor_abi::PortEvent;
use lagvisor_base::units::time;
use lagvisor_report::net::Port;
use lagvisor_sched::Nanos;

/// Adds to `port` an event from the time `at`. Frames count only if they `are_measured`, but losses always do.
pub fn count(port: &mut Port, at: Nanos, event: PortEvent, are_measured: bool) {
    match event {
        PortEvent::Connected => port.connections += 1,
        PortEvent::Receiving { pairs: pairs @ 1.., features } => {
            (port.queue_pairs, port.features) = (port.queue_pairs.max(pairs), Some(features));
        }
        PortEvent::Closed(fault) => {
            port.faults += 1;
            port.fault.get_or_insert_with(|| format!("after {}, {fault}", time(at)));
        }
        PortEvent::Traffic(traffic) => {
            port.missed += u64::from(traffic.missed);
            if are_measured {
                port.sent_frames += u64::from(traffic.sent_frames);
                port.sent_bytes += u64::from(traffic.sent_bytes);
                port.received_frames += u64::from(traffic.received_frames);
                port.received_bytes += u64::from(traffic.received_bytes);
            }
        }
        PortEvent::Listening
        | PortEvent::TurnedAway
        | PortEvent::Disconnected
        | PortEvent::Receiving { .. } => {}
    }
}
