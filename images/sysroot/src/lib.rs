//! An empty crate. Cargo builds `core` and `alloc` from source only on behalf of some crate.

#![no_std]
