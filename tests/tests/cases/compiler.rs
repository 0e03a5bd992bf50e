//! What the compiler says about common slips.

use std::path::PathBuf;
use std::process::Command;

/// The library that this test was built against: the newest beside it.
fn library() -> PathBuf {
    let folder = std::env::current_exe().unwrap().parent().unwrap().to_owned();
    let files = std::fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    let is_library = |path: &PathBuf| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.starts_with("libneardag-") && name.ends_with(".rlib")
    };
    files
        .filter(is_library)
        .max_by_key(|path| path.metadata().unwrap().modified().unwrap())
        .unwrap()
}

/// Checks that `program` gives at most `most_errors`, the first of which has each of `advice`.
#[track_caller]
fn assert_teaches(program: &str, most_errors: usize, advice: &[&str]) {
    let folder = tempfile::tempdir().unwrap();
    let source = folder.path().join("slip.rs");
    let text = format!(
        "#![allow(unused)] use neardag::*; fn main() {{ let rt = Runtime::new().unwrap(); {program} }}"
    );
    std::fs::write(&source, text).unwrap();
    let library = library();
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--emit=metadata", "--out-dir"]).args([folder.path(), &source]);
    rustc
        .arg("-L")
        .arg(library.parent().unwrap())
        .arg(format!("--extern=neardag={}", library.display()));
    let said = String::from_utf8(rustc.output().unwrap().stderr).unwrap();
    let errors: Vec<_> = said.split("error[E").skip(1).collect();
    assert!((1..=most_errors).contains(&errors.len()), "{} errors:\n{said}", errors.len());
    assert!(advice.iter().all(|advice| errors[0].contains(advice)), "{said}");
}

#[test]
fn submitting_from_inside_a_task_gives_one_error_that_says_what_to_do() {
    for program in [
        "rt.scope(|s| s.submit((), |()| s.submit((), |()| {})));",
        "rt.scope(|s| s.submit((), move |()| s.cancel()));",
        "rt.scope(|s| { s.record(|r| r.submit((), |(), _| r.submit((), |(), _| {}))); });",
        "rt.world().unwrap().scope(|s| s.submit((), move |()| s.submit((), |()| {})));",
        "rt.world().unwrap().scope(|s| s.submit((), |()| assert!(s.rank() == 0)));",
        "let s = &*Box::leak(Box::new(rt.owned_scope().unwrap())); s.submit((), move |()| s.cancel());",
    ] {
        assert_teaches(program, 1, &["cannot be used from inside a task", "open a nested scope"]);
    }
}

#[test]
fn other_slips_say_what_to_write() {
    assert_teaches(
        "rt.scope(|s| s.submit(s.own(0_u8), |x| {}));",
        2,
        &["not an access list", "x.read()"],
    );
    assert_teaches(
        "rt.world().unwrap().scope(|s| s.local().submit(s.values::<u8>(\"x\", |_| 0).get(0).read(), |x| {}));",
        2,
        &["goes to the shared scope"],
    );
    assert_teaches(
        "rt.scope(|s| { s.scratch::<String>(1); });",
        1,
        &["cannot be zeroed", "Payload"],
    );
    assert_teaches(
        "rt.scope(|s| { s.own(std::fs::File::open(\"x\").unwrap()); });",
        1,
        &["Payload"],
    );
    assert_teaches("rt.scope(|s| { s.own(String::new()).reduce(Sum); });", 1, &["Operator"]);
    assert_teaches(
        "fn f<'s>(s: impl Submit<'s>) {} f(&rt);",
        1,
        &["does not take tasks", "rt.scope"],
    );
    assert_teaches(
        "fn f<'s>(x: impl Handle<'s, [u8]>) {} f(&[1_u8][..]);",
        1,
        &["not a handle", "lend"],
    );
    assert_teaches(
        "rt.scope(|s| s.task(\"\").blocking().submit((), |()| 5));",
        1,
        &["write it to one of the task's data"],
    );
    assert_teaches(
        "fn f<'s>(s: impl Submit<'s>, file: std::fs::File) { s.task(\"\").blocking().submit((), move |()| drop(file)); }",
        1,
        &["Clone"],
    );
}

#[test]
fn a_handle_to_what_threads_cannot_share_is_refused() {
    let program = "struct Own(std::rc::Rc<u8>);
        impl<'s> Handle<'s, Own> for AnyData<'s, Own> {
            type Read = Read<'s, Own>;
            type Write = Write<'s, Own>;
            type Commute = Commute<'s, Own>;
            type Reduce = Reduce<'s, Own>;
            fn read(self) -> Self::Read { panic!() }
            fn write(self) -> Self::Write { panic!() }
            fn commute(self) -> Self::Commute { panic!() }
            fn reduce<O: 'static>(self, _: O) -> Self::Reduce { panic!() }
            fn reduce_in_lanes<O: 'static>(self, _: O, _: usize) -> Self::Reduce { panic!() }
            fn any(self) -> Self { self }
        }";
    assert_teaches(program, 12, &["for `Own` to implement `Shareable`"]);
}
