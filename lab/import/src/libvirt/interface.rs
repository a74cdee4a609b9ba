//! One of a domain's network interfaces, as its VM's virtio-net device.

use lagvisor_abi::NetPlan;
use lagvisor_base::error::Result;

use super::super::xml::Element;

/// The keys of `[vm.net]`, if there are any `devices` that it can stand for.
pub fn read(devices: &[Element<'_>]) -> Result<Option<Vec<(&'static str, String)>>> {
    let Some((interface, queues)) = choose(devices)? else { return Ok(None) };
    if let Some(kind) =
        ["vhostuser", "vdpa", "hostdev", "user"].into_iter().find(|kind| interface.has("type", kind))
    {
        interface
            .at
            .warn(format!("a {kind} back end is not modelled: the VM's own I/O workers move its frames"));
    }
    for element in interface.all("bandwidth").chain(interface.all("tune")).chain(interface.all("coalesce")) {
        element.at.warn(format!("<{}> is not modelled, and is left out", element.name));
    }
    let within = |element: &Element<'_>, what: &str, asked: u32, least: u32, most: u32| {
        let value = asked.clamp(least, most);
        if value != asked {
            element.at.warn(format!("{what} must be from {least} to {most}, so {asked} becomes {value}"));
        }
        value.to_string()
    };
    let mut keys = vec![("queues", within(interface, "the number of queues", queues, 1, 64))];
    if let Some(mtu) = interface.child("mtu") {
        let size = mtu.at.integer(mtu.require("size")?, 0..=u32::MAX)?;
        keys.push(("mtu", within(mtu, "an MTU", size, NetPlan::default().mtu.into(), u16::MAX.into())));
    }
    if let Some(driver) = interface.child("driver") {
        keys.extend(driver_keys(driver)?);
    }
    Ok(Some(keys))
}

/// The interface with the most queues, and their number. Of several, it is the first that is virtio.
fn choose<'e, 'a>(devices: &'e [Element<'a>]) -> Result<Option<(&'e Element<'a>, u32)>> {
    let mut ranked = Vec::new();
    for interface in devices.iter().filter(|device| device.name == "interface") {
        let asked =
            interface.child("driver").and_then(|driver| Some((driver.attribute("queues")?, driver.at)));
        let queues = asked.map_or(Ok(1), |(queues, at)| at.integer(queues, 0..=u32::MAX))?.max(1);
        let model = interface.child("model").and_then(|model| model.attribute("type")).map(str::to_lowercase);
        ranked.push((
            queues,
            model.as_ref().is_some_and(|model| model.starts_with("virtio")),
            model,
            interface,
        ));
    }
    ranked.sort_by_key(|&(queues, is_virtio, ..)| std::cmp::Reverse((queues, is_virtio)));
    let [(queues, is_virtio, model, interface), others @ ..] = &ranked[..] else { return Ok(None) };
    let line = interface.at.line();
    others.iter().for_each(|it| {
        it.3.at.warn(format!("a VM has one network device, that of line {line}: this one is left out"))
    });
    if !is_virtio {
        let model = model.as_deref().unwrap_or("the hypervisor's default");
        interface.at.warn(format!("this interface's model is {model}: it becomes virtio-net"));
    }
    Ok(Some((interface, *queues)))
}

fn driver_keys(driver: &Element<'_>) -> Result<Vec<(&'static str, String)>> {
    let size = |key| driver.attribute(key).map(|size| driver.at.integer(size, 8..=4096u16)).transpose();
    let (usual, sizes) = (NetPlan::default().queue_size, [size("rx_queue_size")?, size("tx_queue_size")?]);
    let mut keys = Vec::new();
    if let Some(size) = sizes.into_iter().flatten().max().map(u16::next_power_of_two) {
        if sizes.iter().any(|asked| asked.unwrap_or(usual) != size) {
            driver.at.warn(format!("both rings of a queue have one size here: {size}"));
        }
        keys.push(("queue_size", size.to_string()));
    }
    let is_off = |key| driver.children.iter().any(|side| side.has(key, "off"));
    let switches = [
        ("event_idx", driver.has("event_idx", "off")),
        ("mergeable", is_off("mrg_rxbuf")),
        ("checksum_offload", is_off("csum")),
    ];
    keys.extend(switches.into_iter().filter(|&(_, off)| off).map(|(key, _)| (key, "false".to_owned())));
    if driver.has("packed", "on") {
        driver.at.warn("packed rings are not modelled: the device has split rings");
    }
    Ok(keys)
}
