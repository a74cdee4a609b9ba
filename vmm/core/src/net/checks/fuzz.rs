//! Any bytes, read as what a hostile driver does to its rings and registers while frames pass.

use lagvisor_abi::{NetPlan, RingFormat, VmId, wire};
use lagvisor_virtio_wire::mmio::register;

use super::harness::{Harness, Vm, frame, large_frame};

const MTU: u16 = 4000;

/// The bytes that are left. After them come zeros.
pub struct Script<'a>(pub &'a [u8]);

impl Script<'_> {
    pub fn bytes<const N: usize>(&mut self) -> [u8; N] {
        core::array::from_fn(|_| self.0.split_off_first().copied().unwrap_or(0))
    }

    pub fn below(&mut self, limit: usize) -> usize {
        usize::from(u16::from_le_bytes(self.bytes())) % limit
    }

    pub fn length(&mut self) -> usize {
        22 + self.below(usize::from(MTU) - 7)
    }
}

/// Has a hostile VM follow `script`, and says whether that broke its device.
///
/// # Panics
///
/// If it harms another VM: breaks its device, reaches it under a false address, or keeps a frame from it.
pub fn queues(script: &[u8]) -> bool {
    let mut script = Script(script);
    let [features] = script.bytes();
    let [mergeable, event_idx, indirect, checksum_offload, segmentation, is_packed] =
        [1, 2, 4, 8, 16, 32].map(|bit| features & bit != 0);
    let ring = if is_packed { RingFormat::Packed } else { RingFormat::Split };
    let plain = NetPlan { queues: 2, queue_size: 8, mtu: MTU, rx_buffer: 1024, ..NetPlan::default() };
    let plan = NetPlan { mergeable, event_idx, indirect, checksum_offload, segmentation, ring, ..plain };
    let harness = Harness::new(&[plan.clone(), plan, NetPlan { checksum_offload: false, ..plain }]);
    let [mut hostile, mut peer, mut third] = harness.boot();

    while !script.0.is_empty() {
        match script.below(8) {
            // Our driver trusts its rings, so it is used only while they are new.
            0 => {
                hostile.reset();
                for _ in 0..script.below(9) {
                    let (header, bytes) = match script.below(2) {
                        0 => (Default::default(), frame(0, 1, 0, script.length())),
                        _ => large_frame(0, 1, script.length() - 22, 1 + script.below(2000) as u16),
                    };
                    hostile.send_with(header, &bytes[..bytes.len().min(usize::from(MTU))]);
                }
            }
            1 => _ = peer.send(&frame(1, 0, 0, script.length())),
            2 | 3 => {
                for vm in [&mut hostile, &mut peer] {
                    vm.run_batch();
                    vm.worker.enable_kicks();
                }
            }
            action => misbehave(&mut hostile, action, &mut script),
        }
        for victim in [&mut peer, &mut third] {
            while let Some((_, got)) = victim.receive_on(0).or_else(|| victim.receive_on(1)) {
                assert_eq!(got[6..12], wire::mac(VmId::from_index(0)), "a frame came under a false address");
            }
        }
    }

    assert!(!peer.needs_reset() && !third.needs_reset(), "another VM's device was broken");
    peer.work();
    // The peer may have filled its backlog with frames for the hostile VM, as no guest of ours would.
    if peer.mmio.window.backlog(0).ring_limit() > usize::from(u16::MAX) {
        assert!(peer.send(&frame(1, 2, 0, 3000)));
        peer.work();
        assert_eq!(third.receive(), Some(frame(1, 2, 0, 3000)));
    }
    !hostile.faults().is_empty() || !peer.faults().is_empty()
}

pub fn misbehave(vm: &mut Vm<'_>, action: usize, script: &mut Script<'_>) {
    let (rings, area) = (vm.rings[script.below(vm.rings.len())], vm.mmio.window.layout().dma.clone());
    match action {
        4 => vm.poke(rings.driver_area + script.below(14) as u64, &script.bytes::<1>()),
        5 => vm.poke(rings.descriptors + script.below(64) as u64, &script.bytes::<1>()),
        // Anywhere in the first buffer: its virtio, Ethernet, IP or TCP header, or an indirect table.
        6 => {
            let address = u64::from_le_bytes(vm.peek(rings.descriptors));
            let address = address.saturating_add(script.below(72) as u64);
            vm.poke(address.clamp(area.start as u64, area.end as u64 - 2), &script.bytes::<2>());
        }
        _ => {
            let offset = [
                register::QUEUE_NOTIFY,
                register::STATUS,
                register::QUEUE_READY,
                4 * script.below(70) as u32,
            ][script.below(4)];
            let value = [script.below(16), area.start + script.below(area.len())][script.below(2)];
            vm.write(offset, value as u32);
        }
    }
}

#[cfg(test)]
pub fn random_scripts() -> impl Iterator<Item = [u8; 200]> {
    let mut state = 1u64;
    let mut random = move || {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 56) as u8
    };
    core::iter::repeat_with(move || [(); 200].map(|()| random()))
}

#[cfg(test)]
#[test]
fn random_scripts_harm_nobody_else() {
    let broken = random_scripts().take(1000).filter(|script| queues(script)).count();
    assert!((100..900).contains(&broken), "{broken} of the scripts broke their device");
}
