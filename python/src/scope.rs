//! The scope: every call that submits or waits.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, MutexGuard, TryLockError};

use neardag::internal::untyped::{AccessMode, MOST_LANES};
use neardag::{ErrorKind, OwnedScope, Submit};
use numpy::PyArrayDescr;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyRange, PyRangeMethods, PyTuple};
use smallvec::SmallVec;

use crate::access::{self, Access, Local, Operand};
use crate::arguments::{self, Reader, Uses};
use crate::array::{Array, Form};
use crate::call::{Call, Room};
use crate::error::{Error, exception_for};
use crate::future::Future;
use crate::grid::{Grid, reversed};
use crate::handles::bytes_of;
use crate::interpreter;
use crate::link::{Link, Retired};
use crate::native::{NativeCall, Signatures};
use crate::origin::Origins;
use crate::overlap::{Usage, Use, Views};
use crate::reduction::{Reduction, Target};
use crate::runtime::Runtime;
use crate::shared::{Collection, SharedArray};
use crate::submission::{self, Steering, Submission};

/// What has been retired is ended once in so many submissions.
const TIDY_PERIOD: u64 = 32;
/// A replay waits after about so many tasks. Cancelling it takes as long as skipping those that it has submitted.
const MOST_REPLAYED: u64 = 1 << 20;

/// An open scope.
struct Open {
    scope: OwnedScope,
    views: Views,
    origins: Origins,
    signatures: Signatures,
    /// What has been submitted since a recording began.
    recorded: Option<Vec<Submission>>,
    submissions: u64,
    #[expect(clippy::vec_box, reason = "it is the boxes that are kept")]
    spare_rooms: Vec<Box<Room>>,
    spare_uses: Uses,
    /// A trace would show a result's datum that is used again as a dependency.
    is_traced: bool,
}

/// The base of `neardag.Scope`.
#[pyclass(frozen, subclass, module = "neardag._core")]
pub(crate) struct Scope {
    link: Arc<Link>,
    /// `None` once the scope has ended.
    open: Mutex<Option<Open>>,
    /// This rank's number among those of the scope.
    #[pyo3(get)]
    rank: usize,
    /// The number of ranks. A scope that is not shared has one.
    #[pyo3(get)]
    size: usize,
}

/// Tasks that `Scope.replay` runs again, with no analysis of their dependencies.
#[pyclass(frozen, module = "neardag._core")]
pub(crate) struct Recording {
    link: Arc<Link>,
    recording: neardag::Recording<'static>,
    uses: Vec<Use>,
}

/// The arguments of `submit` or `launch`.
struct Request<'a, 'py> {
    body: &'a Bound<'py, PyAny>,
    positional: &'a Bound<'py, PyTuple>,
    named: Option<&'a Bound<'py, PyDict>>,
    name: Option<String>,
    steering: Steering,
    /// The number of a launch's dimensions, or zero.
    dimensions: usize,
}

impl Open {
    /// Ends what tasks and the program have let go of.
    fn end_retired(&mut self, link: &Link) {
        let s = self.scope.any();
        for retired in link.take_retired() {
            match retired {
                Retired::Result(datum) => s.discard(bytes_of(datum)),
                Retired::Reduction(reduction, target, kept) => {
                    s.discard_reduction(reduction);
                    let _call = s.submitting();
                    let after_merge = [target.access(AccessMode::Read)];
                    let task = s.task("end reduction");
                    // SAFETY: PY1.
                    unsafe { task.submit_untyped(&after_merge, move |_| drop(kept)) };
                }
                Retired::Spare(room) => {
                    let mut room: Box<Room> = room.downcast().expect("only a room is spare");
                    room.empty();
                    self.spare_rooms.extend((!self.is_traced).then_some(room));
                }
                Retired::Objects(_) => {}
            }
        }
    }

    fn read(&mut self, link: &Arc<Link>, request: Request<'_, '_>) -> PyResult<Submission> {
        let Request { body, positional, named, name, steering, dimensions } = request;
        let py = body.py();
        self.submissions += 1;
        if self.submissions.is_multiple_of(TIDY_PERIOD) {
            self.end_retired(link);
        }
        let s = self.scope.any();
        self.views.tidy(s).map_err(|error| exception_for(&error))?;
        if let Some(rank) = steering.rank.filter(|&rank| rank >= s.size()) {
            return Err(PyValueError::new_err(format!(
                "there is no rank {rank} among {}",
                s.size()
            )));
        }
        let signature = self.signatures.of(body)?;
        let mut reader = Reader {
            s,
            link,
            views: &mut self.views,
            is_recording: self.recorded.is_some(),
            dimensions,
            uses: std::mem::take(&mut self.spare_uses),
            leases: SmallVec::new(),
        };
        let mut parameters = SmallVec::new();
        for value in positional.iter_borrowed() {
            reader.positional(&value, &mut parameters)?;
        }
        let mut keywords = Vec::new();
        for (keyword, value) in named.into_iter().flatten() {
            parameters.push(reader.argument(&value)?);
            keywords.push(keyword.cast_into()?.unbind());
        }
        if signature.is_some() && !keywords.is_empty() {
            return Err(PyTypeError::new_err("a native body takes no keyword arguments"));
        }
        let name = match (name, &signature) {
            (Some(name), _) => Cow::Owned(name),
            (None, Some(signature)) => signature.name.into(),
            (None, None) => self.origins.name_of(body)?.into(),
        };
        if signature.is_none() {
            arguments::check_body(body)?;
        }
        let native = signature.map(|own| NativeCall::new(py, own, &parameters).map(Box::new));
        let mut room = self.spare_rooms.pop().unwrap_or_default();
        room.call = Some(Call {
            link: Arc::clone(link),
            name,
            line: self.origins.caller(py)?,
            body: body.clone().unbind(),
            parameters,
            keywords,
            native: native.transpose()?,
            dimensions,
            _leases: reader.leases,
        });
        Ok(Submission { room, uses: reader.uses, steering, domain: None })
    }

    fn check_not_recording(&self, call: &str) -> PyResult<()> {
        match self.recorded {
            Some(_) => Err(Error::new_err(format!("{call} cannot be used inside a recording"))),
            None => Ok(()),
        }
    }
}

/// The points along one axis of a launch, from a size or a range.
fn axis_of(value: &Bound<'_, PyAny>) -> PyResult<(usize, usize)> {
    let Ok(range) = value.cast::<PyRange>() else { return Ok((0, value.extract()?)) };
    if range.step()? != 1 || range.start()? < 0 {
        return Err(PyValueError::new_err(
            "a launch's range must count up by one, from zero or more",
        ));
    }
    Ok((range.start()? as usize, range.stop()?.max(range.start()?) as usize))
}

impl Scope {
    fn lock(&self) -> PyResult<MutexGuard<'_, Option<Open>>> {
        if neardag::internal::is_inside_a_task() {
            return Err(Error::new_err("a task cannot submit tasks to a scope, or wait for one"));
        }
        match self.open.try_lock() {
            Ok(open) => Ok(open),
            Err(TryLockError::Poisoned(open)) => Ok(open.into_inner()),
            Err(TryLockError::WouldBlock) => Err(Error::new_err(
                "the scope is in the middle of another call; give each thread a scope of its own",
            )),
        }
    }

    fn with<R>(&self, call: impl FnOnce(&mut Open) -> PyResult<R>) -> PyResult<R> {
        let mut open = self.lock()?;
        let open = open.as_mut().ok_or_else(|| Error::new_err("the scope has ended"))?;
        interpreter::visit(Some(&self.link), || call(open))
    }
}

/// The exception for a scope's error: a task's own, if that is at hand.
fn failure(error: &neardag::Error, of_task: Option<PyErr>) -> PyErr {
    of_task.filter(|_| error.kind() != ErrorKind::Forked).unwrap_or_else(|| exception_for(error))
}

impl Drop for Scope {
    fn drop(&mut self) {
        // `Scope.__del__` has closed it, unless that could not wait.
        let open = self.open.get_mut().map_or(None, Option::take);
        if interpreter::is_finalising() || self.link.is_forked() {
            std::mem::forget(open);
        } else if let Some(Open { scope, .. }) = open {
            Python::attach(|py| py.detach(|| drop(scope)));
        }
    }
}

#[pymethods]
impl Scope {
    #[new]
    fn new(py: Python<'_>, runtime: &Runtime, shared: bool, is_traced: bool) -> PyResult<Self> {
        if neardag::internal::is_inside_a_task() {
            return Err(Error::new_err("a task cannot open a scope"));
        }
        let open = |rt: &neardag::Runtime| {
            if shared { rt.world()?.owned_scope() } else { rt.owned_scope() }
        };
        let scope = runtime.attempt(py, open)?;
        let link = Arc::new(Link::new(scope.canceller(), scope.workers() + scope.spare_workers()));
        let rank = scope.rank();
        let size = scope.size();
        let open = Open {
            scope,
            views: Views::default(),
            origins: Origins::default(),
            signatures: Signatures::default(),
            recorded: None,
            submissions: 0,
            spare_rooms: Vec::new(),
            spare_uses: Uses::default(),
            is_traced,
        };
        Ok(Self { link, open: Mutex::new(Some(open)), rank, size })
    }

    /// Submits the task `body(*args, **kwargs)`, and gives its future; or, inside a recording, `None`.
    #[pyo3(signature = (body, /, *args, name = None, priority = 0, rank = None, zone = None, **kwargs))]
    #[expect(clippy::too_many_arguments, reason = "Python has keywords")]
    fn submit<'py>(
        &self,
        body: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        name: Option<String>,
        priority: i64,
        rank: Option<usize>,
        zone: Option<usize>,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Option<Future>> {
        let steering = Steering { priority, rank, zone };
        let request =
            Request { body, positional: args, named: kwargs, name, steering, dimensions: 0 };
        self.with(|open| {
            let submission = open.read(&self.link, request)?;
            if let Some(recorded) = &mut open.recorded {
                recorded.push(submission);
                return Ok(None);
            }
            let s = open.scope.any();
            let _call = s.submitting();
            let promise;
            (promise, open.spare_uses) = submission.submit(s, &mut open.views)?;
            Ok(Some(Future(promise)))
        })
    }

    /// Submits a task for each point of a range: that of the grids among the arguments, or else `over`.
    #[pyo3(signature = (body, /, *args, over = None, name = None, priority = 0, **kwargs))]
    fn launch<'py>(
        &self,
        body: &Bound<'py, PyAny>,
        args: &Bound<'py, PyTuple>,
        over: Option<&Bound<'py, PyAny>>,
        name: Option<String>,
        priority: i64,
        kwargs: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<()> {
        let axes: Vec<_> = match over {
            Some(over) => match over.cast::<PyTuple>() {
                Ok(axes) => axes.iter().map(|axis| axis_of(&axis)).collect::<PyResult<_>>()?,
                Err(_) => vec![axis_of(over)?],
            },
            None => {
                let named = kwargs.into_iter().flatten().map(|(_, value)| value);
                let shape = arguments::first_shape(args.iter().chain(named));
                shape.into_iter().flatten().map(|size| (0, size)).collect()
            }
        };
        let dimensions = axes.len();
        if !(1..=3).contains(&dimensions) {
            return Err(PyValueError::new_err(
                "a launch needs a grid among its arguments, or `over` with one, two or three dimensions",
            ));
        }
        let steering = Steering { priority, rank: None, zone: None };
        let request = Request { body, positional: args, named: kwargs, name, steering, dimensions };
        self.with(|open| {
            let mut submission = open.read(&self.link, request)?;
            for shape in submission.uses.projections.iter().map(|own| &own.get().grid.get().shape) {
                if over.is_none() && !axes.iter().map(|axis| &axis.1).eq(shape) {
                    return Err(PyValueError::new_err(
                        "a launch over grids of different shapes needs `over`",
                    ));
                }
                if axes.iter().zip(shape).any(|(axis, &size)| axis.1 > size) {
                    return Err(PyValueError::new_err(format!(
                        "the launch reaches beyond a grid of shape {shape:?}"
                    )));
                }
            }
            submission.domain = Some(reversed(&axes, (0, 1)).map(|(first, end)| first..end));
            let views = submission.prepare_launch(&mut open.views)?;
            match &mut open.recorded {
                Some(recorded) => recorded.push(submission),
                None => {
                    open.views.order_group(open.scope.any(), &views);
                    submission.launch(open.scope.any());
                }
            }
            Ok(())
        })
    }

    /// Waits for every task so far. Until the next is submitted, the program may use their data.
    fn wait(&self, py: Python<'_>) -> PyResult<()> {
        self.with(|open| {
            open.check_not_recording("wait")?;
            let scope = &mut open.scope;
            let result = py.detach(move || scope.any().wait_for_lent_data());
            open.end_retired(&self.link);
            result.map_err(|error| failure(&error, self.link.exception(py)))
        })
    }

    /// Ends the scope early: running tasks finish, and no other starts. Any thread or task may call this.
    fn cancel(&self) {
        self.link.canceller.cancel();
    }

    /// Whether the scope has failed, has been cancelled or has ended. Any thread or task may ask.
    #[getter]
    fn is_cancelled(&self) -> bool {
        self.link.canceller.is_cancelled()
    }

    fn _cancel_because(&self, cause: &str) {
        self.link.canceller.cancel_because(cause);
    }

    fn _interrupt(&self, py: Python<'_>) -> bool {
        self.link.interrupt(py)
    }

    fn _finish(&self, py: Python<'_>) -> PyResult<()> {
        let Some(open) = self.lock()?.take() else { return Ok(()) };
        let Open { scope, .. } = open;
        interpreter::visit(Some(&self.link), || {
            let result = py.detach(|| scope.end());
            let of_task = if self.link.is_forked() { None } else { self.link.close(py) };
            result.map_err(|error| failure(&error, of_task))
        })
    }

    fn _grid(&self, shape: Vec<usize>, members: Vec<Bound<'_, PyAny>>) -> PyResult<Grid> {
        self.with(|open| {
            Grid::new((open.scope.any(), &self.link, &mut open.views), shape, &members)
        })
    }

    fn _reduction(
        &self,
        target: &Bound<'_, PyAny>,
        start: Py<PyAny>,
        merge: Py<PyAny>,
        lanes: Option<usize>,
    ) -> PyResult<Access> {
        if lanes.is_some_and(|lanes| !(1..=MOST_LANES).contains(&lanes)) {
            return Err(PyValueError::new_err(format!(
                "a reduction has from 1 to {MOST_LANES} lanes"
            )));
        }
        self.with(|open| {
            let s = open.scope.any();
            let target = if let Ok(shared) = target.cast_exact::<SharedArray>() {
                self.link.check_is(&shared.get().link, "shared array")?;
                shared.get().check_whole(false)?;
                (Target::Shared(shared.clone().unbind()), shared.get().datum)
            } else {
                access::check(target, Usage::Reduce)?;
                let local = Local::new(target.clone());
                let address = local.memory().first.addr();
                let (view, _lease) = open.views.find(s, &local.memory())?;
                (
                    Target::Local { value: local.value, address, view, _lease },
                    open.views.datum(view),
                )
            };
            let reduction = Reduction::declare((s, &self.link), target, [start, merge], lanes);
            Ok(Access { operand: Operand::Reduction(Arc::new(reduction)), usage: Usage::Reduce })
        })
    }

    fn _begin_recording(&self) -> PyResult<()> {
        self.with(|open| {
            open.check_not_recording("record").map(|()| open.recorded = Some(Vec::new()))
        })
    }

    fn _drop_recording(&self) -> PyResult<()> {
        self.with(|open| Ok(open.recorded.take())).map(drop)
    }

    fn _end_recording(&self) -> PyResult<Recording> {
        self.with(|open| {
            let steps = open.recorded.take().unwrap_or_default();
            let (recording, uses) = submission::record(open.scope.any(), &mut open.views, steps)?;
            Ok(Recording { link: Arc::clone(&self.link), recording, uses })
        })
    }

    fn _replay(&self, py: Python<'_>, recording: &Recording, times: u64) -> PyResult<()> {
        self.link.check_is(&recording.link, "recording")?;
        let at_once = MOST_REPLAYED.div_ceil(recording.recording.tasks().max(1) as u64);
        self.with(|open| {
            open.check_not_recording("replay")?;
            open.views.order_group(open.scope.any(), &recording.uses);
            let mut left = times;
            while left > 0 && !open.scope.has_failed() {
                let scope = &mut open.scope;
                let count = left.min(at_once);
                left -= count;
                let replay = move || {
                    scope.replay(&recording.recording, count);
                    scope.any().wait_until(&|| left == 0)
                };
                py.detach(replay).map_err(|error| exception_for(&error))?;
                py.check_signals()?;
            }
            Ok(())
        })
    }

    fn _collection(&self, name: &str) -> PyResult<Collection> {
        self.with(|open| {
            let collection = open.scope.any().collection(name, false);
            let collection = collection.expect("an owned scope has a shared side");
            Ok(Collection { link: Arc::clone(&self.link), collection })
        })
    }

    fn _member(
        &self,
        collection: &Collection,
        key: u64,
        owner: usize,
        shape: Vec<usize>,
        dtype: Bound<'_, PyArrayDescr>,
        master: Option<Array<'_>>,
    ) -> PyResult<SharedArray> {
        self.link.check_is(&collection.link, "collection")?;
        let py = dtype.py();
        let form = Form { shape, dtype: dtype.unbind() };
        self.with(|open| {
            collection.member(py, (open.scope.any(), &mut open.views), (key, owner), form, master)
        })
    }
}
