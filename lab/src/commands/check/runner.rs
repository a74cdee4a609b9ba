//! Makes the runs of a check, on every core. What it finds does not depend on how many there are.

use std::ops::Range;
use std::sync::Mutex;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use lagvisor_base::error::{Error, Result};
use lagvisor_experiment::trials::{Case, Miss, NO_GAMING, Promise, Subject};
use lagvisor_launch::interrupt;
use lagvisor_scenario::Scenario;

use super::super::options::cores;
use super::grades::{CaseGrade, Evidence, Grades, PromiseGrade};
use crate::output;

pub struct Runner {
    pub subject: Subject,
}

/// How often something went wrong, and the instance with the lowest seed.
#[derive(Default)]
struct Misses {
    count: u64,
    first: Option<Miss>,
}

impl Misses {
    fn add(&mut self, miss: Miss) {
        self.count += 1;
        self.first = self.first.take().into_iter().chain([miss]).min_by_key(|miss| miss.seed);
    }
}

impl Runner {
    pub fn new(subject: Subject) -> Self {
        Self { subject }
    }

    /// Tries the five promises in the scenarios of `seeds`.
    pub fn try_promises(&self, seeds: Range<u64>, grades: &mut Grades) -> Result<()> {
        let promises: Vec<_> = Promise::ALL.into_iter().map(Some).chain([None]).collect();
        let tallies: Vec<Mutex<Misses>> = promises.iter().map(|_| Mutex::default()).collect();
        let trials = seeds.end - seeds.start;
        let stopped = self.in_parallel(trials, "random scenarios", |index| {
            let seed = seeds.start + index;
            let broken =
                self.subject.try_promises(seed)?.into_iter().map(|(promise, miss)| (Some(promise), miss));
            for (promise, miss) in broken.chain(self.subject.try_gaming(seed)?.map(|miss| (None, miss))) {
                let place = promises.iter().position(|&known| known == promise).expect("all are listed");
                tallies[place].lock().expect("no holder panics").add(miss);
            }
            Ok(())
        });
        if let Err((index, error)) = stopped {
            let error = failure(error)?;
            let miss = self.subject.breakdown(seeds.start + index).ok_or(error)?;
            grades.breakdown = Some(Evidence::new(miss.text.clone(), miss.scenario()));
            return Ok(());
        }

        let shrunk = self.in_parallel(promises.len() as u64, "misses made smaller", |index| {
            let first = &mut tallies[index as usize].lock().expect("no holder panics").first;
            *first = first.take().map(|miss| self.subject.shrink(miss, promises[index as usize]));
            Ok(())
        });
        shrunk.map_err(|(_, error)| error)?;
        let grade = |(promise, tally): (Option<Promise>, Mutex<Misses>)| {
            let Misses { count, first } = tally.into_inner().expect("no holder panics");
            PromiseGrade {
                name: promise.map_or(NO_GAMING, Promise::name),
                trials,
                misses: count,
                seed: first.as_ref().map(|miss| miss.seed),
                evidence: first.map(|miss| Evidence::new(miss.text.clone(), miss.scenario())),
            }
        };
        grades.promises = promises.into_iter().zip(tallies).map(grade).collect();
        Ok(())
    }

    /// Measures what `cases` demand of the policy, and what their `baselines` must show too.
    pub fn measure_cases(&self, cases: &[&Case], baselines: bool, grades: &mut Grades) -> Result<()> {
        let graded = Mutex::new(Vec::new());
        let done = self.in_parallel(cases.len() as u64, "cases", |index| {
            let (case, mut grade) = (cases[index as usize], CaseGrade::default());
            grade.name = case.name;
            match case.measure(&self.subject, |claim| baselines || !claim.of_baseline) {
                Ok(readings) => grade.readings = readings,
                Err(error) => grade.error = Some(failure(error.at(case.name))?.to_string()),
            }
            // A case's figures hold for its own machine and threads, so there is no smaller one.
            let scenario = Scenario::builtin(case.name)?.text;
            grade.evidence = grade.miss().map(|text| Evidence::new(text, scenario));
            graded.lock().expect("no holder panics").push((index, grade));
            Ok(())
        });
        done.map_err(|(_, error)| error)?;
        let mut graded = graded.into_inner().expect("no holder panics");
        graded.sort_by_key(|&(index, _)| index);
        grades.cases = graded.into_iter().map(|(_, grade)| grade).collect();
        Ok(())
    }

    /// Does each of `jobs` until one fails, and returns the first that did.
    fn in_parallel(
        &self,
        jobs: u64,
        what: &str,
        job: impl Fn(u64) -> Result<()> + Sync,
    ) -> Result<(), (u64, Error)> {
        let next = AtomicU64::new(0);
        let work = || {
            let mut indices =
                std::iter::repeat_with(|| next.fetch_add(1, Relaxed)).take_while(|&index| index < jobs);
            let failed = indices.find_map(|index| {
                output::progress(index as f64 / jobs as f64, || format!("{index} of {jobs} {what}"));
                let done = job(index);
                let done = if interrupt::requested() {
                    Err(Error::failed("the check was interrupted"))
                } else {
                    done
                };
                done.err().map(|error| (index, error))
            });
            failed.inspect(|_| next.store(jobs, Relaxed))
        };
        let failed = thread::scope(|scope| {
            let workers: Vec<_> = (0..cores().min(jobs as usize)).map(|_| scope.spawn(work)).collect();
            let failures = workers.into_iter().filter_map(|worker| worker.join().expect("a worker ends"));
            failures.min_by_key(|&(index, _)| index)
        });
        failed.map_or(Ok(()), Err)
    }
}

/// `error`, if it is a run that failed. Bad input and Ctrl-C end the check instead.
fn failure(error: Error) -> Result<Error> {
    if error.status() == 1 && !interrupt::requested() { Ok(error) } else { Err(error) }
}
