//! `serve` with lagvisor's own guests and a tap on the same switch.

use lagvisor_virtio_wire::Features;

use super::{in_namespaces, shell};
use crate::serve::Server;
use crate::serve::front_end::mac;

#[test]
fn a_front_end_reaches_a_guest_and_the_tap() {
    in_namespaces(|| {
        shell(
            "ip tuntap add dev tap0 mode tap user 0; ip link set tap0 up; ip addr add 10.0.0.2/16 dev tap0",
        );
        let scenario = "[[vm]]\nname = 'echo'\nnet = {}\nthread = [{ name = 'serve', steps = ['accept 7', 'echo'] }]\n\
                        [[vm]]\nname = 'busy'\nthread = [{ name = 'hog', steps = ['run forever'] }]";
        let mut server = Server::with(scenario, "--tap tap0");
        let mut a = server.attach('a', Features::VERSION_1);
        for address in [[10, 0, 1, 1], [10, 0, 0, 2]] {
            let arp = |operation| [8, 6, 0, 1, 8, 0, 6, 4, 0, operation];
            let request =
                [&[0xff; 6][..], &mac('a'), &arp(1), &mac('a'), &[10, 0, 0, 9], &[0; 6], &address].concat();
            // A broadcast skips a guest whose driver has not started.
            super::eventually(|| {
                a.send(&request);
                let mut frames = std::iter::from_fn(|| a.try_receive());
                frames.find(|(.., frame)| frame[12..22] == arp(2) && frame[28..32] == address)
            });
        }
        assert_eq!(server.stop()["vms"].as_array().unwrap().len(), 2);
    });
}
