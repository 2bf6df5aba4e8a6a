//! Makes the binary find libtorch without `LD_LIBRARY_PATH`, and keeps its CUDA half linked.

use std::{env, fs, path::Path};

fn main() {
    println!("cargo::rerun-if-env-changed=LIBTORCH");
    let libtorch = env::var("LIBTORCH").expect("LIBTORCH is not set; run `make build`");
    let libraries = fs::canonicalize(Path::new(&libtorch).join("lib")).expect("libtorch is missing; run `make build`");
    println!("cargo::rustc-link-arg=-Wl,-rpath,{}", libraries.display());
    // No symbol of libtorch.so is used, but it is what loads the CUDA backend.
    println!("cargo::rustc-link-arg=-Wl,--no-as-needed,-L{},-ltorch", libraries.display());
}
