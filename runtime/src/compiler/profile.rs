//! The time of each step of a plan, in its loops and branches too.

use std::fmt;
use std::time::{Duration, Instant};

use abaca_kernels::routine::Step;
use abaca_kernels::threads::now;
use rustc_hash::FxHashMap;

use super::graph::{Kind, ScopeId};
use super::host::Host;
use super::{Design, Plan};
use crate::{Result, Value};

/// It runs this often, and then on until threads and caches are warm.
const RUNS: usize = 5;
const WARM: Duration = Duration::from_millis(20);

/// The time that each step has taken, by its address. A loop's leaves out that of its body's steps.
pub struct Stopwatch {
    last: Instant,
    times: FxHashMap<usize, Duration>,
}

impl Stopwatch {
    pub fn restart(&mut self) {
        self.last = now();
    }

    #[cold]
    pub fn lap(&mut self, step: &Step) {
        let time = now() - self.last;
        *self.times.entry(std::ptr::from_ref(step).addr()).or_default() += time;
        self.restart();
    }

    /// With the steps inside them.
    fn total(&self, steps: &[Step]) -> Duration {
        let own = |step: &Step| self.times.get(&std::ptr::from_ref(step).addr()).copied().unwrap_or_default();
        steps.iter().map(|step| own(step) + bodies(step).iter().map(|body| self.total(body)).sum()).sum()
    }
}

/// Trips that threads share are timed only as a whole.
fn bodies(step: &Step) -> &[Vec<Step>] {
    match step {
        Step::Loop { body, .. } => std::slice::from_ref(body),
        Step::Branch(_, arms) => arms,
        _ => &[],
    }
}

impl Plan {
    /// Runs the program some times, and lists each step with its time in the quickest run. In a loop that is for all the trips.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn profile(&self, arguments: &[Value]) -> Result<String> {
        // Arguments that are shared are not donated, so the plain routine runs.
        let dense = |value: &Value| {
            value
                .as_array()
                .map_or(Ok(value.clone()), |array| array.clone().into_contiguous().map(Value::from))
        };
        let (arguments, steps) =
            (arguments.iter().map(dense).collect::<Result<Vec<_>>>()?, self.plain.routine.steps());
        let run = || {
            let mut host = Host::new(&self.duties);
            host.stopwatch = Some(Stopwatch { last: now(), times: FxHashMap::default() }.into());
            self.run_on(&mut arguments.clone(), &mut abaca_program::List::new(), false, &mut host)?;
            Result::<_>::Ok(host.stopwatch.expect("the host keeps it"))
        };
        let (start, mut quickest, mut runs) = (Instant::now(), run()?, 1);
        while runs < RUNS || start.elapsed() < WARM {
            quickest = std::cmp::min_by_key(quickest, run()?, |stopwatch| stopwatch.total(steps));
            runs += 1;
        }
        let (design, total) = (self.redesign()?, quickest.total(steps));
        let mut times = vec![Vec::new(); design.tasks.len()];
        self.share_out(&design, (0, steps), &quickest, &mut times);
        let label = |scope: ScopeId, task: usize| {
            times[scope].get(task).map_or(String::new(), |time| {
                let share = time.div_duration_f64(total.max(Duration::from_nanos(1)));
                format!("{:10.1} µs {:3.0}%", time.as_secs_f64() * 1e6, 100.0 * share)
            })
        };
        let steps = fmt::from_fn(|f| design.list(f, 0, 0, (20, &label)));
        Ok(format!("{steps}{:10.1} µs in all", total.as_secs_f64() * 1e6))
    }

    /// Notes the time of each task of a scope, and of the scopes in it.
    fn share_out(
        &self,
        design: &Design,
        (scope, steps): (ScopeId, &[Step]),
        stopwatch: &Stopwatch,
        times: &mut [Vec<Duration>],
    ) {
        let ends = &self.plain.task_ends[scope];
        for (task, (&start, &end)) in design.tasks[scope].iter().zip([0].iter().chain(ends).zip(ends)) {
            times[scope].push(stopwatch.total(&steps[start..end]));
            if let (Kind::Control(index), [.., last]) =
                (&design.graph.nodes[task.members[0]].kind, &steps[start..end])
            {
                for ((inner, _), body) in design.graph.controls[*index].bodies.iter().zip(bodies(last)) {
                    self.share_out(design, (*inner, body), stopwatch, times);
                }
            }
        }
    }
}
