//! A policy of your own: a stack for each zone, and stealing only as a last resort.
#![forbid(unsafe_code)]

use std::sync::{Arc, Mutex};

use neardag::policy::{
    Crew, Inlet, Level, Pick, Placed, Policy, Queue, Scheduler, Search, Task, WorkerId,
};

struct ZoneStacks;

struct Stacks<T> {
    crew: Crew,
    by_zone: Vec<Mutex<Vec<T>>>,
}

struct Worker<T>(Arc<Stacks<T>>, WorkerId);

impl Policy for ZoneStacks {
    fn name(&self) -> &str {
        "zone-stacks"
    }

    fn start<T: Task>(&self, crew: &Crew) -> Scheduler<T> {
        let by_zone = crew.topology().zones().iter().map(|_| Mutex::default()).collect();
        Scheduler::new(Stacks { crew: crew.clone(), by_zone }, Worker)
    }
}

impl<T: Task> Inlet<T> for Stacks<T> {
    fn push(&self, task: T, from: Option<WorkerId>) -> Placed {
        let near = task.best_zone().and_then(|zone| self.crew.workers_of(zone).next());
        let near = near.or(from).unwrap_or(WorkerId(0));
        self.by_zone[self.crew.zone(near).0].lock().unwrap().push(task);
        Placed::near(near)
    }
}

impl<T: Task> Queue<T> for Worker<T> {
    fn push(&mut self, task: T) -> Placed {
        self.0.push(task, Some(self.1))
    }

    fn pop(&mut self, search: Search) -> Option<Pick<T>> {
        let pop = |stack: &Mutex<Vec<T>>| stack.lock().unwrap().pop();
        pop(&self.0.by_zone[self.0.crew.zone(self.1).0]).map(Pick::own).or_else(|| {
            let mut anywhere = self.0.by_zone.iter().filter(|_| search == Search::LAST);
            anywhere.find_map(pop).map(|task| Pick::stolen(task, Level::Machine))
        })
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    neardag::policy::conformance::check(&ZoneStacks)?;
    let builder = neardag::Runtime::builder().policy(ZoneStacks);
    let rt = builder.topology("pack:2 [numa] core:2 pu:1").build()?;
    let mut buffers = (0..8).map(|_| rt.buffer::<u64>(1024)).collect::<Result<Vec<_>, _>>()?;
    rt.scope(|s| {
        buffers.iter_mut().for_each(|b| s.submit(s.lend(&mut b[..]).write(), |b| b.fill(1)))
    })?;
    assert_eq!(buffers.iter().flat_map(|buffer| buffer.iter()).sum::<u64>(), 8 * 1024);
    println!("{:?}", rt.stats());

    // The simulator runs the policy unchanged, on a machine that we do not have.
    let large = neardag::topology::Topology::synthetic("pack:2 group:4 [numa] core:16 pu:1")?;
    let graph = neardag_lab::Workload::built_in("stencil_1d:512x20/1MiB", &Default::default())?;
    let outcome = neardag_lab::Simulator::on(large).policy(ZoneStacks).run(&graph)?;
    assert!(outcome.local_share > 0.5);
    println!("simulated: {:.2}× the lower bound", outcome.makespan / outcome.lower_bound);
    Ok(())
}

#[test]
fn gives_the_right_answer() {
    main().unwrap();
}
