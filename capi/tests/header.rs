//! The headers are in step with the library.

use std::path::Path;

#[test]
fn the_c_header_is_current_and_the_fortran_module_has_all_of_it() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let mut made = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(folder.join("src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut made);
    let made = String::from_utf8(made).unwrap();
    let header = folder.join("include/neardag.h");
    if std::env::var_os("NEARDAG_BLESS").is_some() {
        std::fs::write(&header, &made).unwrap();
    }
    assert!(
        made == std::fs::read_to_string(header).unwrap(),
        "neardag.h is stale; run this with NEARDAG_BLESS=1"
    );

    let module = std::fs::read_to_string(folder.join("include/neardag.f90")).unwrap();
    let functions: Vec<_> =
        made.lines().filter_map(|line| line.strip_prefix("int ")?.split_once('(')).collect();
    assert!(functions.len() > 25);
    for (name, _) in functions {
        assert!(module.contains(&format!("name=\"{name}\"")), "the module lacks {name}");
    }
    for (name, value) in
        made.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '))
    {
        assert!(module.contains(&format!("{name} = {value}")), "the module lacks {name}");
    }
}
