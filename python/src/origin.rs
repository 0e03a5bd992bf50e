//! Where a task was submitted, and what its body is called.
//!
//! PY9. CPython is asked about frames and functions only by a thread that is attached. The calling Python code's frame
//!      lasts until our call returns.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};

use neardag::internal::untyped::ForeignLine;
use pyo3::prelude::*;
use pyo3::{ffi, intern};
use rustc_hash::FxHashMap;

/// The runtime wants these for good. There are no more of them than the program has lines and functions.
static LINES: Mutex<BTreeMap<(String, u32), &'static ForeignLine>> = Mutex::new(BTreeMap::new());
static NAMES: Mutex<BTreeSet<&'static str>> = Mutex::new(BTreeSet::new());

fn lasting_line(file: String, line: u32) -> &'static ForeignLine {
    let mut lines = LINES.lock().unwrap_or_else(PoisonError::into_inner);
    lines
        .entry((file.clone(), line))
        .or_insert_with(|| Box::leak(Box::new(ForeignLine { file, line })))
}

/// The line that a frame is at. A missing frame is `None`.
fn line_of(frame: &Bound<'_, PyAny>) -> PyResult<&'static ForeignLine> {
    if frame.is_none() {
        return Ok(lasting_line("<unknown>".into(), 0));
    }
    let file = frame.getattr("f_code")?.getattr("co_filename")?;
    let line: Option<u32> = frame.getattr("f_lineno")?.extract()?;
    Ok(lasting_line(file.str()?.to_string_lossy().into_owned(), line.unwrap_or(0)))
}

fn is_in_our_scope_class(frame: &Bound<'_, PyAny>) -> PyResult<bool> {
    frame.getattr("f_globals")?.call_method1("get", ("__name__",))?.eq("neardag._scope")
}

pub(crate) fn lasting_name(name: &str) -> &'static str {
    let mut names = NAMES.lock().unwrap_or_else(PoisonError::into_inner);
    names.get(name).copied().unwrap_or_else(|| {
        let name: &'static str = String::leak(name.into());
        names.insert(name);
        name
    })
}

/// What a scope has found out so far. Each entry holds the object whose address is its key.
#[derive(Default)]
pub(crate) struct Origins {
    /// By code object and instruction.
    lines: FxHashMap<(usize, i32), (Py<PyAny>, &'static ForeignLine)>,
    /// By the code object of a Python function.
    names: FxHashMap<usize, (Py<PyAny>, &'static str)>,
}

impl Origins {
    /// The line of the Python code that is calling. A method of our own `Scope` gives its caller's line.
    pub(crate) fn caller(&mut self, py: Python<'_>) -> PyResult<&'static ForeignLine> {
        // SAFETY: PY9; and the code's reference is a new one.
        let (frame, code, instruction) = unsafe {
            let frame = ffi::PyEval_GetFrame();
            if frame.is_null() {
                return Ok(lasting_line("<unknown>".into(), 0));
            }
            let code = Bound::from_owned_ptr(py, ffi::PyFrame_GetCode(frame).cast());
            (frame, code, ffi::PyFrame_GetLasti(frame))
        };
        let key = (code.as_ptr().addr(), instruction);
        if let Some(&(_, line)) = self.lines.get(&key) {
            return Ok(line);
        }
        // SAFETY: PY9; the frame is the caller's, and is not null.
        let frame = unsafe { Bound::from_borrowed_ptr(py, frame.cast()) };
        if is_in_our_scope_class(&frame)? {
            return line_of(&frame.getattr(intern!(py, "f_back"))?);
        }
        let line = line_of(&frame)?;
        self.lines.insert(key, (code.unbind(), line));
        Ok(line)
    }

    /// The name of a body's function.
    pub(crate) fn name_of(&mut self, body: &Bound<'_, PyAny>) -> PyResult<&'static str> {
        let py = body.py();
        // SAFETY: PY9; the body is a live object, and is asked for its code only if it is a function.
        let code = unsafe {
            (ffi::PyFunction_Check(body.as_ptr()) != 0)
                .then(|| Bound::from_borrowed_ptr(py, ffi::PyFunction_GetCode(body.as_ptr())))
        };
        let known = code.as_ref().and_then(|code| self.names.get(&code.as_ptr().addr()));
        if let Some(&(_, name)) = known {
            return Ok(name);
        }
        let name = match body.getattr_opt(intern!(py, "__name__"))? {
            Some(name) => name.str()?,
            None => body.get_type().name()?,
        };
        let name = lasting_name(&name.to_string_lossy());
        if let Some(code) = code {
            self.names.insert(code.as_ptr().addr(), (code.unbind(), name));
        }
        Ok(name)
    }
}
