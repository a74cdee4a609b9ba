//! Runs every command in the README and the docs, and compares what they show with what it prints.
//!
//! A page is fresh if refreshing it changes nothing, so this test and `cargo xtask docs` are the same code.
//! The marks that a page may use are in docs/examples.md.

mod excerpt;
mod links;
mod page;
mod shell;

use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::{env, fs, thread};

use self::shell::{Cache, Shell};

fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the package is in the repository")
}

/// `path` if it is a file, and otherwise every file under it.
fn files(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flatten().flat_map(|entry| files(&entry.path())).collect(),
        Err(_) => path.is_file().then(|| path.to_owned()).into_iter().collect(),
    }
}

/// Refreshes the page at `path`. Unless it may `write` it, any change is an error.
fn visit(path: &Path, cache: &Cache, write: bool) -> Result<(), String> {
    let name = path.strip_prefix(repository()).unwrap_or(path).display().to_string();
    let old = fs::read_to_string(path).map_err(|error| format!("{name}: {error}"))?;
    let (new, mut errors) = page::refresh(&old, &Shell::new(cache), path.parent().unwrap_or(path));
    let changed =
        old.lines().chain([""]).zip(new.lines().chain([""])).enumerate().find(|(_, (old, new))| old != new);
    match changed {
        Some(_) if write => {
            fs::write(path, &new).map_err(|error| format!("{name}: {error}"))?;
            println!("rewrote {name}");
        }
        Some((index, (old, new))) => {
            errors
                .push((index + 1, format!("stale; run `cargo xtask docs`\n  shown: {old}\n    now: {new}")));
        }
        None => {}
    }
    let errors: Vec<_> = errors.iter().map(|(line, error)| format!("{name}:{line}: {error}")).collect();
    if errors.is_empty() { Ok(()) } else { Err(errors.join("\n")) }
}

#[test]
fn every_page_shows_what_its_commands_print() {
    // `cargo xtask docs` sets this, to the words that choose its pages.
    let chosen = env::var("LAGVISOR_REWRITE_DOCS").ok();
    let words: Vec<_> = chosen.iter().flat_map(|words| words.split_whitespace()).collect();
    let is_wanted = |path: &PathBuf| {
        let name = path.strip_prefix(repository()).unwrap_or(path).to_string_lossy();
        name.ends_with(".md") && (words.is_empty() || words.iter().any(|word| name.contains(word)))
    };
    let roots = ["README.md", "CONTRIBUTING.md", "docs"].map(|name| repository().join(name));
    let pages: Vec<_> = roots.iter().flat_map(|root| files(root)).filter(is_wanted).collect();
    assert!(!pages.is_empty(), "there is no such page");

    let (pages, cache) = (Mutex::new(pages), Cache::default());
    let work = || {
        let pages = std::iter::from_fn(|| pages.lock().unwrap().pop());
        pages.filter_map(|page| visit(&page, &cache, chosen.is_some()).err()).collect::<Vec<_>>()
    };
    let errors: Vec<_> = thread::scope(|scope| {
        let cores = thread::available_parallelism().map_or(1, usize::from);
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        workers.into_iter().flat_map(|worker| worker.join().unwrap()).collect()
    });
    assert!(errors.is_empty(), "\n{}\n", errors.join("\n"));
}
