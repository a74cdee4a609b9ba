//! Just enough of `std` for vm-memory and virtio-queue to build, unmodified, for bare metal.
//!
//! It goes into the images' private sysroot. There is no operating system behind it, so files and
//! sockets are types without values: code that takes one compiles, and can never be called.

#![no_std]

extern crate alloc as heap;

pub mod io;

pub use core::*;

pub use heap::{borrow, boxed, collections, fmt, format, rc, slice, str, string, vec};

pub mod prelude {
    pub mod rust_2021 {
        pub use core::prelude::rust_2021::*;

        pub use heap::borrow::ToOwned;
        pub use heap::boxed::Box;
        pub use heap::string::{String, ToString};
        pub use heap::vec::Vec;
        pub use heap::{format, vec};
    }
    pub use {rust_2021 as rust_2018, rust_2021 as rust_2024};
}

pub mod ptr {
    pub use core::ptr::*;

    /// On s390x LLVM expands `memcpy` in line, as a loop that QEMU runs at a fifth of the speed of the
    /// images' own `memmove`.
    pub use core::ptr::copy as copy_nonoverlapping;
}

pub mod sync {
    pub use core::sync::atomic;

    pub use heap::sync::{Arc, Weak};

    /// Only virtio-queue's `QueueSync` has one, and the images use plain `Queue`s. This one is not `Sync`.
    #[derive(Debug)]
    pub struct Mutex<T>(core::cell::RefCell<T>);

    pub type MutexGuard<'a, T> = core::cell::RefMut<'a, T>;

    impl<T> Mutex<T> {
        pub fn new(value: T) -> Self {
            Self(value.into())
        }

        pub fn lock(&self) -> Result<MutexGuard<'_, T>, core::cell::BorrowMutError> {
            self.0.try_borrow_mut()
        }
    }
}

/// Declares handles that cannot exist.
macro_rules! absent {
    ($name:ident) => {
        #[derive(Debug)]
        pub enum $name {}

        impl $crate::os::fd::AsFd for $name {
            fn as_fd(&self) -> $crate::os::fd::BorrowedFd<'_> {
                match *self {}
            }
        }
    };
}
use absent;

/// thiserror names these.
pub mod backtrace {
    pub enum Backtrace {}
}

pub mod path {
    pub enum Path {}
    pub enum PathBuf {}
    pub type Display<'a> = &'a str;

    impl Path {
        pub fn display(&self) -> Display<'_> {
            match *self {}
        }
    }

    impl PathBuf {
        pub fn display(&self) -> Display<'_> {
            match *self {}
        }
    }
}

pub mod fs {
    absent!(File);
}

pub mod net {
    absent!(TcpStream);
}

pub mod os {
    pub use core::ffi as raw;

    pub mod unix {
        pub mod net {
            absent!(UnixStream);
        }
    }

    pub mod fd {
        absent!(OwnedFd);

        #[derive(Clone, Copy)]
        pub struct BorrowedFd<'a>(&'a OwnedFd);

        pub trait AsFd {
            fn as_fd(&self) -> BorrowedFd<'_>;
        }

        pub trait AsRawFd {
            fn as_raw_fd(&self) -> i32;
        }

        impl AsFd for BorrowedFd<'_> {
            fn as_fd(&self) -> BorrowedFd<'_> {
                *self
            }
        }

        impl AsRawFd for BorrowedFd<'_> {
            fn as_raw_fd(&self) -> i32 {
                match *self.0 {}
            }
        }
    }
}
