//! Release 0.1's declarations stand word for word in today's C header and Fortran module.
//!
//! Its programs are also built and run, but they do not name every field and parameter.

use crate::read;

/// The paragraphs of `source`, each as one line with no comments.
fn paragraphs(source: &str, comment_mark: &str) -> Vec<String> {
    let as_line = |paragraph: &str| {
        let code = paragraph.lines().filter_map(|line| line.split(comment_mark).next());
        code.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    };
    source.split("\n\n").filter(|paragraph| !paragraph.starts_with("/*")).map(as_line).collect()
}

/// The paragraphs of release 0.1's `file` that today's lacks.
fn changed(file: &str, comment_mark: &str) -> Vec<String> {
    let today = paragraphs(&read(&format!("include/{file}")), comment_mark).join(" ");
    let released = paragraphs(&read(&format!("../promises/c-0.1/include/{file}")), comment_mark);
    assert!(released.len() > 40);
    released.into_iter().filter(|paragraph| !is_kept(paragraph, &today)).collect()
}

fn is_kept(paragraph: &str, today: &str) -> bool {
    // `neardag_call` has gained fields at its end, which are NULL if a program's initialiser leaves them out.
    let ends = [" } neardag_call;", " end type"];
    let is_call = paragraph.starts_with("typedef struct neardag_call {")
        || paragraph.starts_with("type, bind(c) :: neardag_call ");
    let open_ended = ends.iter().find_map(|end| paragraph.strip_suffix(end)).filter(|_| is_call);
    today.contains(open_ended.unwrap_or(paragraph))
}

#[test]
fn the_c_header_keeps_them() {
    assert_eq!(changed("neardag.h", "//"), [""; 0]);
}

#[test]
fn the_fortran_module_keeps_them() {
    const DOUBLES: &str = "recursive function neardag_doubles(task, number) result(values) \
        type(neardag_call), intent(in) :: task integer, intent(in) :: number real(c_double), pointer :: values(:)";
    let mut changed = changed("neardag.f90", "!");
    // The lists of constants have grown, and another test compares each constant with the C header's.
    changed.retain(|paragraph| !paragraph.starts_with("integer(c_int), parameter ::"));
    // This function's body has gained a check, so only its declarations must match.
    changed.retain(|paragraph| !paragraph.starts_with(DOUBLES));
    assert!(paragraphs(&read("include/neardag.f90"), "!").join(" ").contains(DOUBLES));
    assert_eq!(changed, [""; 0]);
}
