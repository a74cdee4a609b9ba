//! Makes a policy of each `NAME.rs` in this package's folder, so that copying a file is all that it takes.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={}", env::current_dir()?.display());
    let mut files = Vec::new();
    for entry in fs::read_dir(".")? {
        let file = entry?.file_name().to_string_lossy().into_owned();
        // Editors keep hidden files beside those that are open.
        files.extend(file.strip_suffix(".rs").filter(|name| !name.starts_with('.')).map(String::from));
    }
    files.sort();

    let (mut modules, mut policies) = (String::new(), String::new());
    for (index, file) in files.iter().enumerate() {
        if !file.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_')) {
            println!("cargo::error=policies/{file}.rs: a policy's name takes only a-z, 0-9, - and _");
        }
        let (module, name) = (format!("policy{index}"), file.replace('_', "-"));
        let path = env::current_dir()?.join(format!("{file}.rs"));
        modules += &format!(
            "#[path = {path:?}] mod {module};\n\
             const _: () = assert!(!is_taken({name:?}), \"rename policies/{file}.rs: its name is taken\");\n"
        );
        policies += &format!("Policy::new({name:?}, {module}::SUMMARY, {module}::RULE, {module}::config()),");
    }
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("cargo has set no OUT_DIR")?);
    Ok(fs::write(out.join("own.rs"), format!("{modules}static OWN: &[Policy] = &[{policies}];\n"))?)
}
