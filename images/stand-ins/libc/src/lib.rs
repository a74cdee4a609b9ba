//! The three names that vm-memory takes from libc. Bare metal has no file to call them on.

#![no_std]

pub use core::ffi::c_void;

// Never defined: an image that could reach one would fail to link.
unsafe extern "C" {
    pub fn read(fd: i32, buffer: *mut c_void, count: usize) -> isize;
    pub fn write(fd: i32, buffer: *const c_void, count: usize) -> isize;
}
