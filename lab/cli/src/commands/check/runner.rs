//! Makes the runs of a check, on every core. What it finds does not depend on how many there are.

use std::ops::Range;
use std::sync::Mutex;

use lagvisor_base::error::{Error, Kind, Result};
use lagvisor_experiment::trials::{Case, Miss, NO_GAMING, Promise, Subject};
use lagvisor_scenario::Scenario;

use super::super::parallel;
use super::grades::{CaseGrade, Counterexample, Grades, PromiseGrade};
use crate::system::interrupt;

pub struct Runner {
    pub subject: Subject,
}

/// How many scenarios broke a promise, and the one with the lowest seed.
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
    /// Tries the six promises in the scenarios of `seeds`.
    pub fn try_promises(&self, seeds: Range<u64>, grades: &mut Grades) -> Result<()> {
        // `None` stands for promise 5, which takes two runs.
        let mut promises = Vec::from(Promise::ALL.map(Some));
        promises.insert(4, None);
        let tallies: Vec<Mutex<Misses>> = promises.iter().map(|_| Mutex::default()).collect();
        let trials = seeds.end - seeds.start;
        let stopped = in_parallel(trials, "random scenarios", |index| {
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
            grades.breakdown = Some(Counterexample::new(miss.text.clone(), miss.scenario()));
            return Ok(());
        }

        let shrunk = in_parallel(promises.len() as u64, "misses shrunk", |index| {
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
                example: first.map(|miss| Counterexample::new(miss.text.clone(), miss.scenario())),
            }
        };
        grades.promises = promises.into_iter().zip(tallies).map(grade).collect();
        Ok(())
    }

    /// Measures the figures of `cases` under the policy, and with `baselines` under each case's baseline too.
    pub fn measure_cases(&self, cases: &[&Case], baselines: bool, grades: &mut Grades) -> Result<()> {
        let graded = Mutex::new(Vec::new());
        let done = in_parallel(cases.len() as u64, "cases", |index| {
            let (case, mut grade) = (cases[index as usize], CaseGrade::default());
            grade.name = case.name;
            match case.measure(&self.subject, |claim| baselines || !claim.of_baseline) {
                Ok(readings) => grade.readings = readings,
                Err(error) => grade.error = Some(failure(error.at(case.name))?.to_string()),
            }
            // A case's figures hold for its own machine and threads, so there is no smaller one.
            let scenario = Scenario::builtin(case.name)?.text;
            grade.example = grade.miss().map(|text| Counterexample::new(text, scenario));
            graded.lock().expect("no holder panics").push((index, grade));
            Ok(())
        });
        done.map_err(|(_, error)| error)?;
        let mut graded = graded.into_inner().expect("no holder panics");
        graded.sort_by_key(|&(index, _)| index);
        grades.cases = graded.into_iter().map(|(_, grade)| grade).collect();
        Ok(())
    }
}

/// Runs `count` jobs on every core, until one fails or the user interrupts.
fn in_parallel(count: u64, what: &str, job: impl Fn(u64) -> Result<()> + Sync) -> Result<(), (u64, Error)> {
    parallel::run(count, parallel::cores(), what, |index| {
        let result = job(index);
        if interrupt::requested() { Err(Error::failed("the check was interrupted")) } else { result }
    })
}

/// `error`, if it is a run that failed. Bad input, a limit of this machine and Ctrl-C end the check instead.
fn failure(error: Error) -> Result<Error> {
    let is_of_run = error.status() == 1 && error.kind() != Some(Kind::System);
    if is_of_run && !interrupt::requested() { Ok(error) } else { Err(error) }
}
