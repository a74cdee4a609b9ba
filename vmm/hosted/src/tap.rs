//! A tap device, as the switch's link to the outside.

use std::fs::File;
use std::io::{self, Read, Write};
use std::mem;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::os::unix::net::UnixDatagram;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use lagvisor_vmm::{Delivery, Link};

use crate::error::{Cannot, Error, Result};
use crate::thread::check;

/// How much of Linux's memory our frames may hold. Without a limit a tap is never full: it takes every frame,
/// and a slow device behind it drops them.
const SEND_BUFFER: libc::c_int = 256 << 10;

/// An open tap. Its clones are the same one.
#[derive(Clone)]
pub struct Tap {
    file: Arc<File>,
    mtu: u16,
    refused: Arc<AtomicU64>,
}

impl Tap {
    /// Attaches to the tap called `name`, which must exist and be up. That takes no privilege of its owner.
    pub fn open(name: &str) -> Result<Self> {
        let is_plain = |byte: u8| byte.is_ascii_graphic() && !b"/:%".contains(&byte);
        if !(1..libc::IFNAMSIZ).contains(&name.len()) || !name.bytes().all(is_plain) {
            let error = Error::new(format!("{name:?} is not the name of a network device"));
            return Err(error.help("a name has at most 15 characters, and no space, /, : or %"));
        }
        let create = format!("sudo ip tuntap add dev {name} mode tap user $USER");
        let raise = format!("sudo ip addr add 10.0.0.2/16 dev {name} && sudo ip link set {name} up");
        let (is_up, mtu) = describe(name).map_err(|error| match error.raw_os_error() {
            Some(libc::ENODEV) => Error::new(format!("there is no network device `{name}`"))
                .help(format!("make one with `{create} && {raise}`")),
            _ => Error::new(format!("cannot ask about `{name}`: {error}")),
        })?;

        let file = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun");
        let file = file.or_cannot("open /dev/net/tun").map_err(|error| match error.errno {
            Some(libc::EMFILE) => error,
            _ => error
                .help("it should exist with mode 0666; in a container, start it with --device /dev/net/tun"),
        })?;
        attach(&file, name).map_err(|error| match error.raw_os_error() {
            Some(libc::EINVAL) => Error::new(format!("`{name}` is not a tap with a single queue")),
            Some(libc::EBUSY) => Error::new(format!("another program is using the tap `{name}`")),
            Some(libc::EPERM) => Error::new(format!("the tap `{name}` belongs to another user"))
                .help(format!("make your own with `{create}`")),
            _ => Error::new(format!("cannot attach to the tap `{name}`: {error}")),
        })?;
        if !is_up {
            return Err(Error::new(format!("the tap `{name}` is down")).help(format!("run `{raise}`")));
        }
        Ok(Self { file: Arc::new(file), mtu, refused: Arc::default() })
    }

    /// How many frames Linux has refused outright, as it does once the tap is down or deleted.
    pub fn refused(&self) -> u64 {
        self.refused.load(Relaxed)
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Link for Tap {
    fn mtu(&self) -> u16 {
        self.mtu
    }

    fn send(&mut self, frame: &[u8]) -> Delivery {
        match (&*self.file).write(frame).map_err(|error| error.raw_os_error()) {
            Ok(_) => Delivery::Done,
            Err(Some(libc::EAGAIN | libc::ENOBUFS | libc::ENOMEM | libc::EINTR)) => Delivery::Full,
            Err(_) => {
                self.refused.fetch_add(1, Relaxed);
                Delivery::Refused
            }
        }
    }

    fn receive(&mut self, buffer: &mut [u8]) -> Option<usize> {
        (&*self.file).read(buffer).ok()
    }
}

/// A request about the device `name`, which is short enough.
fn request(name: &str) -> libc::ifreq {
    // SAFETY: zeros are a valid `ifreq`.
    let mut request: libc::ifreq = unsafe { mem::zeroed() };
    request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(to, byte)| *to = byte as libc::c_char);
    request
}

/// Whether a device is up, and its MTU. Unlike sysfs, a socket always answers for our own network namespace.
fn describe(name: &str) -> io::Result<(bool, u16)> {
    let (socket, mut flags, mut mtu) = (UnixDatagram::unbound()?, request(name), request(name));
    // SAFETY: each call gets a whole `ifreq`, and fills in the member that is then read.
    unsafe {
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFFLAGS as _, &mut flags))?;
        check(libc::ioctl(socket.as_raw_fd(), libc::SIOCGIFMTU as _, &mut mtu))?;
        let is_up = libc::c_int::from(flags.ifr_ifru.ifru_flags) & libc::IFF_UP != 0;
        Ok((is_up, mtu.ifr_ifru.ifru_mtu.try_into().unwrap_or(u16::MAX)))
    }
}

fn attach(file: &File, name: &str) -> io::Result<()> {
    let mut request = request(name);
    request.ifr_ifru.ifru_flags = (libc::IFF_TAP | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: each call gets what it is defined to take: an `ifreq`, flags, and a pointer to an `int`.
    unsafe {
        check(libc::ioctl(file.as_raw_fd(), libc::TUNSETIFF, &mut request))?;
        // The tap's last user may have asked for frames without checksums.
        check(libc::ioctl(file.as_raw_fd(), libc::TUNSETOFFLOAD, 0 as libc::c_ulong))?;
        check(libc::ioctl(file.as_raw_fd(), libc::TUNSETSNDBUF, &SEND_BUFFER))
    }
}
