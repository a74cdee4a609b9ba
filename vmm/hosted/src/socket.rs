//! The Unix socket of a vhost-user port, its connections, and the descriptors that come over them.

use std::fs;
use std::io::{self, ErrorKind, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use lagvisor_vmm::{Connection, Descriptor, Interrupt, Listener, Received, Region};
use rustix::fs::{Mode, fchmod};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags, SocketAddrUnix,
    SocketFlags, SocketType,
};

use crate::error::{Cannot, Error, Result};
use crate::interrupts::Interrupts;
use crate::mapping;

const FLAGS: SocketFlags = SocketFlags::NONBLOCK.union(SocketFlags::CLOEXEC);
/// One more than any message has, so that too many are noticed.
const MOST_DESCRIPTORS: usize = 9;

/// A socket that listens at a path, which only its user may connect to. Dropping it removes the file.
pub struct Socket {
    fd: Arc<OwnedFd>,
    path: PathBuf,
    /// That of the file, which somebody may since have replaced.
    identity: (u64, u64),
}

impl Socket {
    /// Listens at `path`. A file that is there is replaced only if it is a socket that nobody listens at.
    pub fn bind(path: &Path) -> Result<Self> {
        let name = path.display();
        let address = SocketAddrUnix::new(path).map_err(|_| {
            Error::new(format!("{name} is too long for a socket"))
                .help("a socket's path has at most 107 bytes")
        })?;
        let open = || {
            net::socket_with(AddressFamily::UNIX, SocketType::STREAM, FLAGS, None).or_cannot("open a socket")
        };
        match fs::symlink_metadata(path) {
            Ok(file) if !file.file_type().is_socket() => {
                return Err(
                    Error::new(format!("{name} exists, and is not a socket")).help("choose another path")
                );
            }
            Ok(_) => match net::connect(open()?, &address) {
                Err(Errno::CONNREFUSED) => fs::remove_file(path).or_cannot(format_args!("replace {name}"))?,
                Err(Errno::ACCESS) => return Err(Error::new(format!("{name} is another user's socket"))),
                _ => {
                    let help =
                        "if that is the front end, have it connect instead: leave out QEMU's `server=on`";
                    return Err(Error::new(format!("another program is listening at {name}")).help(help));
                }
            },
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) => return Err(error).or_cannot(format_args!("look at {name}")),
        }
        let fd = open()?;
        let listen = || -> io::Result<_> {
            // The file gets the socket's mode, so there is no moment at which others could connect.
            fchmod(&fd, Mode::RUSR | Mode::WUSR)?;
            net::bind(&fd, &address)?;
            net::listen(&fd, 8)?;
            identity(path)
        };
        let identity = listen().or_cannot(format_args!("listen at {name}"))?;
        Ok(Self { fd: Arc::new(fd), path: path.into(), identity })
    }

    /// The socket as the port number `port` uses it.
    pub(crate) fn listener(&self, port: u16, interrupts: &Arc<Interrupts>) -> io::Result<Box<dyn Listener>> {
        interrupts.add(&self.fd, Interrupt::Socket(port))?;
        Ok(Box::new(PortListener { fd: self.fd.clone(), port, interrupts: interrupts.clone() }))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        if identity(&self.path).is_ok_and(|identity| identity == self.identity) {
            _ = fs::remove_file(&self.path);
        }
    }
}

fn identity(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}

struct PortListener {
    fd: Arc<OwnedFd>,
    port: u16,
    interrupts: Arc<Interrupts>,
}

impl Listener for PortListener {
    fn accept(&mut self) -> Option<Box<dyn Connection>> {
        let fd = net::accept_with(&self.fd, FLAGS).ok()?;
        let mut connection = PortFile::new(fd, self.port, &self.interrupts);
        connection.raise(Interrupt::Socket(self.port)).then(|| Box::new(connection) as _)
    }
}

/// A file that belongs to a port: its connection, or one that came over that.
struct PortFile {
    fd: OwnedFd,
    port: u16,
    interrupts: Arc<Interrupts>,
    is_watched: bool,
}

impl PortFile {
    fn new(fd: OwnedFd, port: u16, interrupts: &Arc<Interrupts>) -> Self {
        Self { fd, port, interrupts: interrupts.clone(), is_watched: false }
    }

    /// Has it raise `interrupt` from now on. False if it cannot.
    fn raise(&mut self, interrupt: Interrupt) -> bool {
        self.is_watched = self.interrupts.add(&self.fd, interrupt).is_ok();
        self.is_watched
    }
}

impl Drop for PortFile {
    fn drop(&mut self) {
        if self.is_watched {
            self.interrupts.remove(&self.fd);
        }
    }
}

impl Connection for PortFile {
    fn receive(&mut self, buffer: &mut [u8], descriptors: &mut Vec<Box<dyn Descriptor>>) -> Received {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(MOST_DESCRIPTORS))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let outcome =
            net::recvmsg(&self.fd, &mut [IoSliceMut::new(buffer)], &mut control, RecvFlags::CMSG_CLOEXEC);
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(fds) = message {
                descriptors.extend(fds.map(|fd| Box::new(Self::new(fd, self.port, &self.interrupts)) as _));
            }
        }
        match outcome.map(|message| message.bytes) {
            Ok(count @ 1..) => Received::Bytes(count),
            Err(Errno::AGAIN) => Received::Nothing,
            Ok(0) | Err(_) => Received::Closed,
        }
    }

    fn send(&mut self, bytes: &[u8]) -> bool {
        net::send(&self.fd, bytes, SendFlags::NOSIGNAL)
            .map_or_else(|it| it != Errno::AGAIN, |sent| sent == bytes.len())
    }

    fn has_lost_memory(&self) -> bool {
        mapping::is_lost(self.port)
    }
}

impl Descriptor for PortFile {
    fn map(&self, offset: u64, length: u64) -> Option<Region> {
        mapping::map(self.port, self.fd.as_fd(), offset, length)
    }

    fn watch(&mut self, queue: u16) -> bool {
        self.raise(Interrupt::Kick { port: self.port, queue })
    }

    fn prepare(&mut self) -> bool {
        // Only a file that can be polled honours `O_NONBLOCK`.
        let can_be_polled = self.interrupts.add(&self.fd, Interrupt::Socket(self.port)).is_ok();
        self.interrupts.remove(&self.fd);
        can_be_polled && rustix::io::ioctl_fionbio(&self.fd, true).is_ok()
    }

    fn signal(&self) {
        // If it is full, the guest has an interrupt to take already.
        _ = rustix::io::write(&self.fd, &1u64.to_ne_bytes());
    }
}
