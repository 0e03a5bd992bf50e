//! A body with its arguments, and how a worker runs it.
#![forbid(unsafe_code)]

use std::borrow::Cow;
use std::sync::Arc;

use neardag::internal::untyped::ForeignLine;
use numpy::PyUntypedArray;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyString, PyTuple};
use smallvec::SmallVec;

use crate::array;
use crate::error::TaskError;
use crate::future::{Outcome, Promise};
use crate::handles::Granted;
use crate::interpreter;
use crate::link::{Link, Retired};
use crate::native::NativeCall;
use crate::overlap::Lease;
use crate::parameter::{Copies, Occasion, Parameter};

/// Why a task has failed, for the runtime's own error. That is all that other ranks get.
pub(crate) type Cause = String;

const EXITING: &str = "Python is exiting";

pub(crate) struct Call {
    pub(crate) link: Arc<Link>,
    pub(crate) name: Cow<'static, str>,
    pub(crate) line: &'static ForeignLine,
    pub(crate) body: Py<PyAny>,
    /// The last of these are passed by `keywords`.
    pub(crate) parameters: SmallVec<[Parameter; 4]>,
    pub(crate) keywords: Vec<Py<PyString>>,
    pub(crate) native: Option<Box<NativeCall>>,
    /// The number of a launch's dimensions, or zero.
    pub(crate) dimensions: usize,
    pub(crate) _leases: SmallVec<[Lease; 4]>,
}

impl Call {
    /// Names the task, and says where it was submitted.
    fn describe(&self, occasion: Occasion<'_>) -> String {
        let Self { name, line: ForeignLine { file, line }, .. } = self;
        let point: Vec<_> = occasion.point[..self.dimensions].iter().rev().collect();
        let point = if point.is_empty() { String::new() } else { format!(" at point {point:?}") };
        format!("task {name:?}{point}, submitted at {file}:{line}")
    }

    fn call_python<'py>(
        &self,
        py: Python<'py>,
        occasion: Occasion<'_>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let mut copies = Copies::new();
        let mut values = SmallVec::<[_; 8]>::new();
        for parameter in &self.parameters {
            values.push(parameter.value(py, occasion, &mut copies)?);
        }
        let positional = values.len() - self.keywords.len();
        let named = (!self.keywords.is_empty()).then(|| PyDict::new(py));
        if let Some(named) = &named {
            let mut pairs = self.keywords.iter().zip(values.drain(positional..));
            pairs.try_for_each(|(keyword, value)| named.set_item(keyword, value))?;
        }
        let values = PyTuple::new(py, values)?;
        let result = self.link.run_body(py, || self.body.bind(py).call(values, named.as_ref()))?;
        copies.iter().try_for_each(|(copy, bytes)| array::copy_back(copy, *bytes))?;
        Ok(result)
    }

    fn run_python(&self, py: Python<'_>, occasion: Occasion<'_>) -> Result<Py<PyAny>, Cause> {
        self.call_python(py, occasion).map(Bound::unbind).map_err(|exception| {
            _ = exception.add_note(py, format!("in {}", self.describe(occasion)));
            self.link.note_failure(py, &exception);
            exception.to_string()
        })
    }

    fn outcome_of(&self, py: Python<'_>, result: Py<PyAny>) -> Outcome {
        let is_argument = result.bind(py).is_instance_of::<PyUntypedArray>() && {
            let memory = array::memory_of(result.bind(py)).footprint();
            self.parameters.iter().any(|parameter| parameter.writes(py, &memory))
        };
        if is_argument { Outcome::ReturnedArgument(result) } else { Outcome::Returned(result) }
    }

    fn run_native(&self, native: &NativeCall, occasion: Occasion<'_>) -> Result<(), Cause> {
        let status = native.run(&self.parameters, occasion);
        if status == 0 {
            return Ok(());
        }
        let message = format!("{}, returned {status}", self.describe(occasion));
        interpreter::enter(|py| self.link.note_failure(py, &TaskError::new_err(message)));
        Err(format!("it returned {status}"))
    }
}

/// The memory of one task. It is used again, since freeing it on a worker and allocating it anew is slow.
#[derive(Default)]
pub(crate) struct Room {
    pub(crate) call: Option<Call>,
    /// Only a task that runs once has a result. A spare room may have a promise that nobody else holds.
    pub(crate) promise: Option<Arc<Promise>>,
}

impl Room {
    pub(crate) fn call(&self) -> &Call {
        self.call.as_ref().expect("a room has its call until the task has ended")
    }

    fn settle(&self, outcome: Outcome) {
        if let Some(promise) = &self.promise {
            promise.settle(outcome);
        }
    }

    /// Lets go of the arguments and the result. The thread must be attached (PY4).
    pub(crate) fn empty(&mut self) {
        self.call = None;
        match self.promise.as_mut().and_then(Arc::get_mut) {
            Some(promise) => promise.reset(),
            None => self.promise = None,
        }
    }
}

/// Holds a task's room for the runtime, which may drop it on any thread (PY4).
pub(crate) struct Body(Option<Box<Room>>);

impl Body {
    pub(crate) fn new(room: Box<Room>) -> Self {
        Self(Some(room))
    }

    fn room(&self) -> &Room {
        self.0.as_ref().expect("only running once, or dropping, takes the room")
    }

    /// Runs a point of a launch, or a recorded task.
    #[inline]
    pub(crate) fn run(&self, occasion: Occasion<'_>) -> Result<(), Cause> {
        let call = self.room().call();
        match &call.native {
            Some(native) => call.run_native(native, occasion),
            None => interpreter::enter(|py| call.run_python(py, occasion).map(drop))
                .unwrap_or_else(|| Err(EXITING.into())),
        }
    }

    /// Runs a task. A Python body's arguments are let go of at once, so that results are freed as they are used up.
    pub(crate) fn run_once(mut self, granted: Granted<'_>) -> Result<(), Cause> {
        let occasion = Occasion { granted, projections: 0, point: [0; 3], iteration: 0 };
        if self.room().call().native.is_some() {
            let result = self.run(occasion);
            self.room().settle(result.as_ref().map_or(Outcome::Failed, |()| Outcome::ReturnedNone));
            return result;
        }
        let run = |py: Python<'_>| {
            let (outcome, result) = match self.room().call().run_python(py, occasion) {
                Ok(value) => (self.room().call().outcome_of(py, value), Ok(())),
                Err(cause) => (Outcome::Failed, Err(cause)),
            };
            let mut room = self.0.take().expect("the task runs once");
            let link = Arc::clone(&room.call().link);
            room.call = None;
            room.settle(outcome);
            room.empty();
            link.retire(Retired::Spare(room));
            result
        };
        interpreter::enter(run).unwrap_or_else(|| Err(EXITING.into()))
    }
}

impl Drop for Body {
    fn drop(&mut self) {
        if let Some(room) = self.0.take() {
            room.settle(Outcome::NotRun);
            Arc::clone(&room.call().link).retire(Retired::Spare(room));
        }
    }
}
