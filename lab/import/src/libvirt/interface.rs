//! One of a domain's network interfaces, as its VM's virtio-net device.

use std::cmp::Reverse;

use lagvisor_abi::NetPlan;
use lagvisor_base::error::Result;

use super::super::draft::Vm;
use super::super::source::Severity::{Approximation, Assumption};
use super::super::xml::Element;

/// Gives `vm` a `[vm.net]`, if there are any `devices` that it can stand for.
pub fn read<'a>(devices: &[Element<'a>], vm: &mut Vm<'a>) -> Result<()> {
    let Some((interface, queues)) = choose(devices, vm)? else { return Ok(()) };
    let mut approximate =
        |element: &Element<'a>, message| vm.net_remarks.push((element.at, Approximation, message));
    for kind in
        ["vhostuser", "vdpa", "hostdev", "user"].into_iter().filter(|kind| interface.has("type", kind))
    {
        approximate(
            interface,
            format!("a {kind} back end is not modelled: the VM's own I/O workers move its frames"),
        );
    }
    for element in interface.all("bandwidth").chain(interface.all("tune")).chain(interface.all("coalesce")) {
        approximate(element, format!("<{}> is not modelled, and is left out", element.name));
    }
    let mut within = |element: &Element<'a>, what: &str, asked: u32, least: u32, most: u32| {
        let value = asked.clamp(least, most);
        if value != asked {
            approximate(
                element,
                format!("{what} must be from {least} to {most}, so {asked} becomes {value}"),
            );
        }
        value.to_string()
    };
    let mut keys = vec![("queues", within(interface, "the number of queues", queues, 1, 64))];
    if let Some(mtu) = interface.child("mtu") {
        let size = mtu.at.integer(mtu.require("size")?, 0..=u32::MAX)?;
        keys.push(("mtu", within(mtu, "an MTU", size, NetPlan::default().mtu.into(), u16::MAX.into())));
    }
    if let Some(driver) = interface.child("driver") {
        keys.extend(driver_keys(driver, vm)?);
    }
    vm.net = Some(keys);
    Ok(())
}

/// The interface with the most queues, and their number. Of several, it is the first that is virtio.
fn choose<'e, 'a>(devices: &'e [Element<'a>], vm: &mut Vm<'a>) -> Result<Option<(&'e Element<'a>, u32)>> {
    let model = |interface: &Element<'_>| interface.child("model")?.attribute("type").map(str::to_lowercase);
    let is_virtio =
        |interface: &Element<'_>| model(interface).is_some_and(|model| model.starts_with("virtio"));
    let mut ranked = Vec::new();
    for interface in devices.iter().filter(|device| device.name == "interface") {
        let asked =
            interface.child("driver").and_then(|driver| Some((driver.attribute("queues")?, driver.at)));
        let queues = asked.map_or(Ok(1), |(queues, at)| at.integer(queues, 0..=u32::MAX))?.max(1);
        ranked.push((interface, queues));
    }
    ranked.sort_by_key(|&(interface, queues)| Reverse((queues, is_virtio(interface))));
    let [(chosen, queues), others @ ..] = &ranked[..] else { return Ok(None) };
    for (other, _) in others {
        let message =
            format!("a VM has one network device, that of line {}: this one is left out", chosen.at.line());
        vm.net_remarks.push((other.at, Assumption, message));
    }
    if !is_virtio(chosen) {
        let model = model(chosen).unwrap_or("the hypervisor's default".into());
        let message = format!("this interface's model is {model}: it becomes virtio-net");
        vm.net_remarks.push((chosen.at, Approximation, message));
    }
    Ok(Some((chosen, *queues)))
}

fn driver_keys<'a>(driver: &Element<'a>, vm: &mut Vm<'a>) -> Result<Vec<(&'static str, String)>> {
    let size = |key| driver.attribute(key).map(|size| driver.at.integer(size, 8..=4096u16)).transpose();
    let (usual, sizes) = (NetPlan::default().queue_size, [size("rx_queue_size")?, size("tx_queue_size")?]);
    let mut keys = Vec::new();
    if let Some(size) = sizes.into_iter().flatten().max().map(u16::next_power_of_two) {
        if sizes.iter().any(|asked| asked.unwrap_or(usual) != size) {
            vm.net_remarks.push((
                driver.at,
                Assumption,
                format!("both rings of a queue have one size here: {size}"),
            ));
        }
        keys.push(("queue_size", size.to_string()));
    }
    let is_off = |key| driver.children.iter().any(|side| side.has(key, "off"));
    let switches = [
        ("event_idx", driver.has("event_idx", "off")),
        ("mergeable", is_off("mrg_rxbuf")),
        ("checksum_offload", is_off("csum")),
        ("segmentation", is_off("tso4") || is_off("gso")),
    ];
    keys.extend(switches.into_iter().filter(|&(_, off)| off).map(|(key, _)| (key, "false".to_owned())));
    if driver.has("packed", "on") {
        keys.push(("ring", "\"packed\"".into()));
    }
    Ok(keys)
}
