//! Stands between the runtime and a user's policy, so that a faulty one ends in an error.
//!
//! The real tokens stay here, and the policy gets *claims* to them. A claim that is dropped, by a
//! panic or otherwise, fails its scope at once. One that the policy keeps or leaks is found by an
//! *audit*: when every worker is asleep and a task is still held, each is woken for one more last
//! search, and if none gets that task, it is lost. Either way the token comes back to the workers,
//! who skip it, so the scope drains; and the claim, should it turn up later, is worth nothing.
#![forbid(unsafe_code)]

use std::cell::OnceCell;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

use neardag_schedulers::sides::{Outlook, Side};
use neardag_schedulers::{
    Completion, Crew, DataUse, Inlet, Pick, Placed, Policy, Queue, Scheduler, Search, Task,
    WorkerId, ZoneId,
};

use crate::error::catch;
use crate::protocol::sleep::Sleep;
use crate::sync::lock;
use crate::task::token::Token;
use crate::{Error, ErrorKind};

/// Starts `policy` behind custody.
pub(crate) fn start(
    policy: &impl Policy,
    crew: &Crew,
    sleep: &Arc<Sleep>,
) -> Result<Scheduler<Token>, Error> {
    let refuse =
        |cause| Error::new(ErrorKind::Policy, format!("policy {:?} {cause}", policy.name()));
    let inner =
        catch(|| policy.start::<Claim>(crew)).map_err(|p| refuse(format!("panicked: {p}")))?;
    let workers = crew.workers().len();
    let office = Arc::new(Office {
        policy: policy.name().to_owned(),
        sleep: Arc::clone(sleep),
        workers,
        any_lost: AtomicBool::new(false),
        lost: Mutex::default(),
        last_panic: Mutex::default(),
    });
    let vault = || {
        Arc::new(Vault {
            office: Arc::clone(&office),
            shelves: Mutex::default(),
            depositing: 0.into(),
        })
    };
    let vaults = std::iter::repeat_with(vault).take(workers + 1).collect();
    let custody = Custody { office, vaults, audit: Mutex::default(), inlet: inner.inlet };
    let guard = move |custody, id| Guard { custody, id, inner: (inner.make_queue)(id) };
    let mut scheduler = Scheduler::new(custody, guard);
    (scheduler.wants_completions, scheduler.maintenance) =
        (inner.wants_completions, inner.maintenance);
    Ok(scheduler)
}

/// Takes in lost tasks.
struct Office {
    policy: String,
    sleep: Arc<Sleep>,
    workers: usize,
    any_lost: AtomicBool,
    lost: Mutex<Vec<Token>>,
    last_panic: Mutex<Option<String>>,
}

impl Office {
    fn report(&self, token: Token, how: &str) {
        let panic =
            lock(&self.last_panic).as_ref().map(|panic| format!(", having panicked: {panic}"));
        let fault =
            format!("was lost: policy {:?} {how}{}", self.policy, panic.unwrap_or_default());
        let task = token.task();
        task.scope.failures.fail(Error::of_task(ErrorKind::Policy, task.origin(), fault));
        let mut lost = lock(&self.lost);
        lost.push(token);
        self.any_lost.store(true, SeqCst);
        drop(lost);
        self.sleep.notify(0);
    }

    fn take_lost(&self) -> Option<Pick<Token>> {
        let mut lost = self.any_lost.load(SeqCst).then(|| lock(&self.lost))?;
        self.any_lost.store(lost.len() > 1, SeqCst);
        lost.pop().map(Pick::own)
    }

    /// Calls into the policy.
    fn ask<R>(&self, call: impl FnOnce() -> R) -> Option<R> {
        catch(call).map_err(|panic| *lock(&self.last_panic) = Some(panic)).ok()
    }
}

/// The tokens that one worker, or all other threads, handed to the policy.
struct Vault {
    office: Arc<Office>,
    shelves: Mutex<Shelves>,
    /// How many claims are on their way into the policy.
    depositing: AtomicUsize,
}

#[derive(Default)]
struct Shelves {
    /// Each with the number of tokens that it has held, which tells a stale receipt.
    places: Vec<(u64, Option<Token>)>,
    free: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Receipt {
    place: usize,
    number: u64,
}

impl Vault {
    fn deposit(self: &Arc<Self>, token: Token) -> Claim {
        let (priority, mut shelves) = (token.priority(), lock(&self.shelves));
        let place = shelves.free.pop().unwrap_or_else(|| {
            shelves.places.push((0, None));
            shelves.places.len() - 1
        });
        let number = shelves.places[place].0 + 1;
        shelves.places[place] = (number, Some(token));
        let receipt = Some(Receipt { place, number });
        Claim { vault: Arc::clone(self), receipt, priority, kind: OnceCell::new() }
    }

    fn withdraw(&self, Receipt { place, number }: Receipt) -> Option<Token> {
        let mut shelves = lock(&self.shelves);
        let token = Some(&mut shelves.places[place]).filter(|held| held.0 == number)?.1.take()?;
        shelves.free.push(place);
        Some(token)
    }

    /// The receipts of the tokens that are held and that `wanted` accepts.
    fn receipts(&self, wanted: impl Fn(&Token) -> bool) -> Vec<Receipt> {
        let shelves = lock(&self.shelves);
        let held =
            shelves.places.iter().enumerate().filter(|(_, p)| p.1.as_ref().is_some_and(&wanted));
        held.map(|(place, &(number, _))| Receipt { place, number }).collect()
    }
}

/// A ready task, as a user's policy holds it.
struct Claim {
    vault: Arc<Vault>,
    receipt: Option<Receipt>,
    priority: i64,
    kind: OnceCell<String>,
}

impl Claim {
    fn read<R: Default>(&self, read: impl FnOnce(&Token) -> R) -> R {
        let shelves = lock(&self.vault.shelves);
        let held = self.receipt.map(|r| &shelves.places[r.place]).zip(self.receipt);
        let token = held.and_then(|(held, r)| held.1.as_ref().filter(|_| held.0 == r.number));
        token.map(read).unwrap_or_default()
    }

    fn redeem(&mut self) -> Option<Token> {
        self.vault.withdraw(self.receipt.take()?)
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        if let Some(token) = self.redeem() {
            let how =
                if std::thread::panicking() { "panicked while it held it" } else { "dropped it" };
            self.vault.office.report(token, how);
        }
    }
}

impl neardag_schedulers::Sealed for Claim {}

impl Task for Claim {
    fn priority(&self) -> i64 {
        self.priority
    }

    fn kind(&self) -> &str {
        self.kind.get_or_init(|| self.read(|token| token.kind().to_owned()))
    }

    fn cost(&self) -> Option<f64> {
        self.read(Token::cost)
    }

    fn successors(&self) -> usize {
        self.read(Token::successors)
    }

    fn best_zone(&self) -> Option<ZoneId> {
        self.read(Token::best_zone)
    }

    fn for_each_datum(&self, visit: &mut dyn FnMut(DataUse)) {
        // Copied out first, so that the policy's code never runs under our lock.
        let mut data = smallvec::SmallVec::<[DataUse; 8]>::new();
        self.read(|token| token.for_each_datum(&mut |datum| data.push(datum)));
        data.into_iter().for_each(visit);
    }
}

struct Custody {
    office: Arc<Office>,
    /// One per worker, and one for the inlet.
    vaults: Vec<Arc<Vault>>,
    audit: Mutex<Audit>,
    inlet: Arc<dyn Inlet<Claim>>,
}

#[derive(Default)]
struct Audit {
    round: u64,
    suspect: Option<(usize, Receipt)>,
    /// The workers whose last search in this round is still to fail.
    unheard: Vec<usize>,
}

impl Custody {
    /// Notes that a last search by `worker`, begun in `round`, found nothing.
    fn gave_up(&self, worker: WorkerId, round: u64) {
        let (mut audit, office) = (lock(&self.audit), &self.office);
        if audit.round == round {
            audit.unheard.retain(|&unheard| unheard != worker.0);
        }
        if !audit.unheard.is_empty() {
            return;
        }
        let lost = audit.suspect.take().and_then(|(v, receipt)| self.vaults[v].withdraw(receipt));
        if let Some(token) = lost {
            office.report(token, "holds it but gives it to no worker");
            // Tasks of a failed scope are only going to be skipped, so they need no audit each.
            for vault in &self.vaults {
                let doomed = vault.receipts(|token| token.task().scope.failures.has_failed());
                let doomed = doomed.into_iter().filter_map(|receipt| vault.withdraw(receipt));
                doomed.for_each(|token| office.report(token, "held it"));
            }
        } else if office.sleep.asleep() == office.workers {
            audit.suspect = self.vaults.iter().enumerate().find_map(|(index, vault)| {
                let receipt = vault.receipts(|_| true).pop()?;
                (vault.depositing.load(SeqCst) == 0).then_some((index, receipt))
            });
            if audit.suspect.is_some() {
                audit.round += 1;
                audit.unheard.extend(0..office.workers);
                (0..office.workers).for_each(|worker| office.sleep.parker(worker).unpark());
            }
        }
    }
}

/// One of the policy's queues.
struct Guard {
    custody: Arc<Custody>,
    id: WorkerId,
    inner: Box<dyn Queue<Claim>>,
}

impl Custody {
    /// Calls into the policy while claims of `vault` are on the move.
    fn in_transit(
        &self,
        vault: usize,
        call: impl FnOnce(&Arc<Vault>) -> Option<Placed>,
    ) -> Option<Placed> {
        let vault = &self.vaults[vault];
        vault.depositing.fetch_add(1, SeqCst);
        let placed = self.office.ask(|| call(vault)).unwrap_or(Some(Placed::near(WorkerId(0))));
        vault.depositing.fetch_sub(1, SeqCst);
        placed.map(|placed| {
            if placed.near.0 < self.office.workers { placed } else { Placed::near(WorkerId(0)) }
        })
    }

    fn hand_over(&self, vault: usize, token: Token, push: impl FnOnce(Claim) -> Placed) -> Placed {
        self.in_transit(vault, |vault| Some(push(vault.deposit(token))))
            .unwrap_or(Placed::near(WorkerId(0)))
    }
}

impl Inlet<Token> for Custody {
    fn push(&self, token: Token, from: Option<WorkerId>) -> Placed {
        self.hand_over(self.office.workers, token, |claim| self.inlet.push(claim, from))
    }

    fn choose(&self, task: &Outlook<'_>) -> Side {
        self.office.ask(|| self.inlet.choose(task)).unwrap_or(task.advice)
    }

    fn maintain(&self) -> Option<Placed> {
        // An audit would take a task that is between two queues for lost.
        let audit = lock(&self.audit);
        audit
            .suspect
            .is_none()
            .then(|| self.in_transit(self.office.workers, |_| self.inlet.maintain()))?
    }
}

impl Queue<Token> for Guard {
    fn push(&mut self, token: Token) -> Placed {
        self.custody.hand_over(self.id.0, token, |claim| self.inner.push(claim))
    }

    fn pop(&mut self, search: Search) -> Option<Pick<Token>> {
        let office = &self.custody.office;
        let round = (search == Search::LAST).then(|| lock(&self.custody.audit).round);
        while let Some(mut pick) = office.ask(|| self.inner.pop(search)).flatten() {
            // A claim from another runtime is dropped, and so lost there.
            let ours = Arc::ptr_eq(&pick.task.vault.office, office);
            if let Some(token) = ours.then(|| pick.task.redeem()).flatten() {
                return Some(pick.map(|_| token));
            }
        }
        office.take_lost().or_else(|| {
            self.custody.gave_up(self.id, round?);
            office.take_lost()
        })
    }

    fn may_run_next(&mut self, task: &dyn Task) -> bool {
        self.custody.office.ask(|| self.inner.may_run_next(task)).unwrap_or(false)
    }

    fn completed(&mut self, task: &Completion<'_>) {
        self.custody.office.ask(|| self.inner.completed(task));
    }
}
