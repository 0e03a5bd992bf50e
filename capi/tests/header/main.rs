//! The headers are in step with the library, with each other, with release 0.1, and with what Rust programs can do.

mod declarations;
mod features;
mod released;

use std::process::Command;

use self::declarations::Declarations;

const FOLDER: &str = env!("CARGO_MANIFEST_DIR");

fn read(file: &str) -> String {
    std::fs::read_to_string(format!("{FOLDER}/{file}")).unwrap()
}

/// The macros that give each call on a scope its file and line.
fn macros_for(header: &str) -> String {
    // Any thread may call the first three, which no scope refuses.
    let unplaced = [
        "neardag_cancel",
        "neardag_cancel_because",
        "neardag_is_cancelled",
        "neardag_set_line",
        "neardag_submit",
        "neardag_submit_at",
    ];
    let mut macros = String::from(
        "// These make errors and traces name the caller's file and line. Define NEARDAG_NO_LINES to do without them.\n\
         #ifndef NEARDAG_NO_LINES\n\
         #define NEARDAG_HERE(scope) neardag_set_line(scope, __FILE__, __LINE__)\n\
         #define neardag_submit(...) neardag_submit_at(__VA_ARGS__, __FILE__, __LINE__)\n",
    );
    for (name, rest) in header
        .lines()
        .filter_map(|line| line.strip_prefix("int ")?.split_once("(struct neardag_scope *scope"))
    {
        if unplaced.contains(&name) {
            continue;
        }
        let (more, passed) =
            if rest.starts_with(',') { (", ...", ", __VA_ARGS__") } else { ("", "") };
        macros += &format!("#define {name}(scope{more}) {name}(NEARDAG_HERE(scope){passed})\n");
    }
    macros + "#endif\n\n"
}

#[test]
fn the_c_header_is_current() {
    let config = cbindgen::Config::from_file(format!("{FOLDER}/cbindgen.toml")).unwrap();
    let mut made = Vec::new();
    cbindgen::Builder::new()
        .with_config(config)
        .with_src(format!("{FOLDER}/src/lib.rs"))
        .generate()
        .unwrap()
        .write(&mut made);
    let mut made = String::from_utf8(made).unwrap();
    made.insert_str(made.rfind("#endif").unwrap(), &macros_for(&made));
    if std::env::var_os("NEARDAG_BLESS").is_some() {
        std::fs::write(format!("{FOLDER}/include/neardag.h"), &made).unwrap();
    }
    assert!(made == read("include/neardag.h"), "neardag.h is stale; run this with NEARDAG_BLESS=1");
}

/// Whether Fortran's type can stand for C's. A `c_ptr` can for any pointer.
fn agree(c: &str, fortran: &str) -> bool {
    c == fortran
        || fortran.strip_prefix("void*").is_some_and(|more| c.ends_with(&format!("*{more}")))
}

/// Says where the declarations that gfortran has found differ from the header's.
fn differences(header: &Declarations, module: &Declarations) -> Vec<String> {
    let mut found = Vec::new();
    for (own, theirs) in
        [(&header.functions, &module.functions), (&header.structs, &module.structs)]
    {
        for (name, types) in own {
            let is_alike = |given: &&Vec<String>| {
                given.len() == types.len()
                    && types.iter().zip(*given).all(|(c, fortran)| agree(c, fortran))
            };
            if theirs.get(name).filter(is_alike).is_none() {
                found.push(format!(
                    "{name} is {types:?} in C, and {:?} in Fortran",
                    theirs.get(name)
                ));
            }
        }
    }
    found
}

/// What gfortran makes of a module's interoperable declarations.
fn as_gfortran_sees(module: &str) -> Declarations {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("module.f90"), module).unwrap();
    let flags = [
        "-std=f2008",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-fsyntax-only",
        "-fc-prototypes",
        "module.f90",
    ];
    let output = Command::new("gfortran").args(flags).current_dir(&folder).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Declarations::of(&String::from_utf8(output.stdout).unwrap())
}

#[test]
fn the_fortran_module_has_every_constant_struct_and_function_with_its_signature() {
    if !neardag_tests::has_programs(&["gfortran"]) {
        return;
    }
    let text = read("include/neardag.h");
    let module = read("include/neardag.f90");
    let header = Declarations::of(&text);
    assert!(header.functions.len() > 90 && header.structs.len() > 20);
    assert_eq!(differences(&header, &as_gfortran_sees(&module)), [""; 0]);

    let constants = text.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' '));
    for (name, value) in constants.filter(|(_, value)| value.parse::<i32>().is_ok()) {
        let ends = [",", "\n"].map(|end| format!(" {name} = {value}{end}"));
        assert!(ends.iter().any(|line| module.contains(line)), "the module lacks {name}");
    }

    for (right, wrong) in [
        ("integer(c_size_t), value :: part_bytes", "integer(c_int), value :: part_bytes"),
        ("integer(c_int64_t), value :: times", "integer(c_int64_t), intent(in) :: times"),
        ("integer(c_int64_t) :: reserved(8)", "integer(c_int64_t) :: reserved(7)"),
    ] {
        assert_eq!(
            differences(&header, &as_gfortran_sees(&module.replace(right, wrong))).len(),
            1,
            "{wrong}"
        );
    }
}
