//! Names the shared library, and keeps it loaded, since its threads run until the process ends.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libneardag_lapack.so,-z,nodelete");
    println!("cargo::rerun-if-changed=build.rs");
}
