//! Programs that must not compile. Each differs in one point from a program that does, so that
//! it cannot fail for some other reason.

/// Declares the two programs as doctests: with `$good` between `$before` and `$after`, and with
/// `$bad` there.
macro_rules! rejected {
    ($name:ident, $before:literal, $good:literal, $bad:literal, $after:literal) => {
        #[doc = concat!("```\nlet rt = neardag::Runtime::new().unwrap();\n", $before, $good, $after, "\n```")]
        #[doc = concat!("```compile_fail\nlet rt = neardag::Runtime::new().unwrap();\n", $before, $bad, $after, "\n```")]
        mod $name {}
    };
}

rejected!(
    a_reference_that_escapes_its_task,
    "let (mut x, mut kept) = (1, &0);
     rt.scope(|s| s.submit(s.lend(&mut x).read(), |x| kept = ",
    "if *x > 0 { &1 } else { &0 }",
    "x",
    ")).unwrap();"
);

rejected!(
    a_reference_that_escapes_inspect,
    "let mut x = 1;
     rt.scope(|s| drop(s.inspect(s.lend(&mut x), |x| ",
    "*x",
    "x",
    "))).unwrap();"
);

rejected!(
    an_rc_in_a_task,
    "let shared = ",
    "std::sync::Arc::new(1)",
    "std::rc::Rc::new(1)",
    "; rt.scope(|s| s.submit((), move |()| drop(shared))).unwrap();"
);

rejected!(
    an_rc_as_written_data,
    "let mut shared = ",
    "std::sync::Arc::new(1)",
    "std::rc::Rc::new(1)",
    "; rt.scope(|s| s.submit(s.lend(&mut shared).write(), |_| {})).unwrap();"
);

rejected!(
    a_cell_as_read_data,
    "let mut cell = std::cell::Cell::new(1);
     rt.scope(|s| s.submit(s.lend(&mut cell).",
    "write()",
    "read()",
    ", |cell| cell.set(2))).unwrap();"
);

rejected!(
    an_outer_scopes_handle,
    "let mut x = 1;
     rt.scope(|outer| {
         let x = outer.lend(&mut x);
         rt.scope(|inner| ",
    "outer",
    "inner",
    ".submit(x.write(), |x| *x = 2)).unwrap();
     }).unwrap();"
);

rejected!(
    an_inner_scopes_handle,
    "let mut x = 1;
     rt.scope(|outer| rt.scope(|inner| ",
    "inner",
    "outer",
    ".submit(inner.lend(&mut x).write(), |x| *x = 2)).unwrap()).unwrap();"
);

rejected!(
    a_handle_that_outlives_its_scope,
    "let mut x = 1;
     rt.scope(|s| { let x = s.lend(&mut x); ",
    "",
    "x",
    "}).unwrap();"
);

rejected!(
    lending_what_dies_before_the_scope,
    "let mut outside = 1;
     rt.scope(|s| { let mut inside = 1; s.lend(&mut ",
    "outside",
    "inside",
    "); }).unwrap();"
);

rejected!(
    using_a_value_while_it_is_lent,
    "let (mut x, mut y) = (1, 1);
     rt.scope(|s| { s.lend(&mut x); ",
    "y",
    "x",
    " += 1; }).unwrap();"
);

rejected!(
    a_scope_inside_its_own_task,
    "rt.scope(|s| s.submit((), |()| drop(",
    "rt",
    "s",
    ".workers()))).unwrap();"
);

rejected!(
    exchanging_two_blocks,
    "let mut a = [0; 2];
     rt.scope(|s| {
         let b = s.split_matrix(s.lend(&mut a[..]), (1, 2), (1, 1));
         s.submit((b[(0, 0)].write(), b[(0, 1)].write()), |(p, q)| std::mem::swap(",
    "&mut p[(0, 0)], &mut q[(0, 0)]",
    "p, q",
    "));
     }).unwrap();"
);

rejected!(
    keeping_what_borrows_something_that_is_kept,
    "rt.scope(|s| { let first = s.keep(String::new()); s.keep(",
    "first.len()",
    "first",
    "); }).unwrap();"
);

rejected!(
    a_borrow_in_an_owned_scopes_task,
    "let (scope, x) = (rt.owned_scope().unwrap(), 1);
     scope.submit((), ",
    "move ",
    "",
    "|()| assert!(x > 0));"
);

rejected!(
    a_reference_that_escapes_modify,
    "use neardag::Submit;
     let scope = rt.owned_scope().unwrap();
     let mut kept = &0;
     scope.modify(scope.own(1), |x| kept = ",
    "if *x > 0 { &1 } else { &0 }",
    "x",
    ").unwrap();"
);

rejected!(
    a_view_that_escapes_an_async_body,
    "let (mut x, mut kept) = (1, &0);
     let kept = &mut kept;
     rt.scope(|s| s.task(\"\").deferred().submit_async(s.lend(&mut x).read(), async move |x| *kept = ",
    "if *x > 0 { &1 } else { &0 }",
    "x",
    ")).unwrap();"
);

rejected!(
    an_outer_handle_in_an_expansion,
    "rt.scope(|s| {
         let outer = s.own(0);
         s.task(\"\").expand(outer.write(), move |e, inner| e.submit(",
    "inner",
    "outer",
    ".write(), |x| *x = 1));
     }).unwrap();"
);

rejected!(
    a_task_that_borrows_from_the_body_that_expands,
    "rt.scope(|s| s.task(\"\").expand((), |e, ()| {
         let local = 1;
         e.submit((), ",
    "move",
    "",
    " |()| assert_eq!(local, 1));
     })).unwrap();"
);

rejected!(
    a_projection_of_other_dimensions_than_its_launch,
    "rt.scope(|s| s.task(\"\").launch(",
    "[1]",
    "[1, 1]",
    ", neardag::Grid::new([s.own(0)]).write(), |_, x| *x = 1)).unwrap();"
);
