//! Builds the bare-metal images that the binary embeds, and has cargo come back when a source changes.

#[cfg(not(feature = "images"))]
fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}

#[cfg(feature = "images")]
fn main() {
    if let Err(error) = build_images() {
        error.to_string().lines().for_each(|line| println!("cargo::error={line}"));
        std::process::exit(1);
    }
}

#[cfg(feature = "images")]
fn build_images() -> lagvisor_images::Result {
    use lagvisor_images::{Images, embedded, repository};

    // This is TARGET/PROFILE/build/PACKAGE/out. Every profile shares one build of the images.
    let out = std::path::PathBuf::from(std::env::var_os("OUT_DIR").ok_or("cargo has set no OUT_DIR")?);
    let images = Images::prepare(out.ancestors().nth(4).unwrap_or(&out))?;
    images.build_embedded()?;
    for (arch, name) in embedded() {
        std::fs::copy(images.path(arch, name), out.join(format!("{name}-{}", arch.name())))?;
    }
    for source in images.sources()? {
        // Relative to this package, so that a copy of the checkout watches its own files.
        let relative = source.strip_prefix(repository()).map(|path| std::path::Path::new("../..").join(path));
        println!("cargo::rerun-if-changed={}", relative.unwrap_or(source).display());
    }
    Ok(())
}
