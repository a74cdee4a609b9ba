//! Reads and compiles the policies that are scripts, each once.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Mutex;

use lagvisor_base::error::Result;
use lagvisor_base::place::File;
use lagvisor_scenario::Script;

use crate::input;
use crate::system::system;

static LOADED: Mutex<BTreeMap<String, Result<Script>>> = Mutex::new(BTreeMap::new());

/// The script at `path`, as it was when it was first asked for. So all runs of one command have the same policy.
pub fn load(path: &str) -> Result<Script> {
    LOADED.lock().expect("no holder panics").entry(path.to_owned()).or_insert_with(|| compile(path)).clone()
}

fn compile(path: &str) -> Result<Script> {
    let file = File { name: path.to_owned(), text: input::read(Path::new(path))? };
    // The statements outside its functions run now.
    system().on_script_stack(Box::new(|| lagvisor_script::compile(file)))
}
