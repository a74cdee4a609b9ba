//! The three functions that the page gives the program. `web/program.js` is their other side.

use serde_json::Value;

#[link(wasm_import_module = "page")]
unsafe extern "C" {
    #[link_name = "size"]
    fn page_size(path: *const u8, path_length: usize) -> f64;
    #[link_name = "read"]
    fn page_read(path: *const u8, path_length: usize, offset: f64, buffer: *mut u8, length: usize) -> isize;
    #[link_name = "send"]
    fn page_send(header: *const u8, header_length: usize, body: *const u8, body_length: usize);
}

/// What `size` answers for a folder. For nothing at all it answers less.
const FOLDER: f64 = -1.0;

/// What the page has at a path.
pub enum Found {
    File { size: u64 },
    Folder,
}

pub fn find(path: &str) -> Option<Found> {
    // SAFETY: the page only reads `path`, and only during the call.
    match unsafe { page_size(path.as_ptr(), path.len()) } {
        size @ 0.0.. => Some(Found::File { size: size as u64 }),
        FOLDER => Some(Found::Folder),
        _ => None,
    }
}

/// Copies some of a file to `buffer`, and says how much. `None` if the browser can no longer read it.
pub fn read(path: &str, offset: u64, buffer: &mut [u8]) -> Option<usize> {
    // SAFETY: during the call, the page reads `path` and writes at most the length of `buffer`.
    let count =
        unsafe { page_read(path.as_ptr(), path.len(), offset as f64, buffer.as_mut_ptr(), buffer.len()) };
    count.try_into().ok()
}

/// Tells the page of an event: see `Event` in `web/types.d.ts`.
pub fn send(header: &Value, body: &[u8]) {
    let header = header.to_string();
    // SAFETY: the page only reads the two, and only during the call.
    unsafe { page_send(header.as_ptr(), header.len(), body.as_ptr(), body.len()) }
}
