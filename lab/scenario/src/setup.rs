//! A scenario after every override: the checked plan, and the names and figures that reports need.

use std::iter;

use lagvisor_abi::{KernelPlan, Plan, Role, Source, SwitchPlan, TaskPlan, Verify};
use lagvisor_base::error::{Error, Result};
use lagvisor_base::text::one_line;
use lagvisor_sched::{Nanos, TaskSpec, Weight};
use serde::Serialize;

use super::fields::Fields;
use super::figure::Figure;
use super::groups::Groups;
use super::ignored::{self, Ignored};
use super::kernel::{KernelBuilder, Labels};
use super::limits::{self, Totals};
use super::machine::Machine;
use super::net::Peers;
use super::tree::Node;
use super::{LinuxKernel, linux, ports, sched, values, vms};

/// The keys at the top of a scenario.
pub(super) const KEYS: [&str; 23] = [
    "version", "title", "about", "try", "duration", "until", "warmup", "seed", "host", "sched", "costs",
    "group", "thread", "vm", "score", "figure", "post", "baseline", "variant", "params", "caveats", "linux",
    "port",
];
/// The duration of a scenario that gives none, if it never ends by itself, and if it does.
const DURATION: [Nanos; 2] = [Nanos::secs(2), Nanos::secs(600)];

/// Everything about one run but its platform.
#[derive(Clone, Debug)]
pub struct Setup {
    /// What the user called the scenario.
    pub name: String,
    /// Whether its `[baseline]` was applied.
    pub baseline: bool,
    /// Whether its figures will be set beside those of other runs, which takes a quieter machine.
    pub compared: bool,
    /// The variants that were applied.
    pub variants: Vec<String>,
    pub plan: Plan,
    /// The Linux that schedules it in place of any policy, if one does.
    pub linux: Option<&'static LinuxKernel>,
    /// The time at the start that statistics leave out.
    pub warmup: Nanos,
    pub score: Option<Figure>,
    /// The variant whose score `compare` divides by.
    pub relative_to: Option<String>,
    pub figures: Vec<Figure>,
    pub about: About,
    /// The scenario with its overrides written in.
    pub resolved: Resolved,
    /// What its report must warn of, whatever the run does.
    pub warnings: Vec<String>,
    pub(super) ignored: Vec<Ignored>,
    /// The host's, then each guest's.
    labels: Vec<Labels>,
}

/// A scenario with every override written in, so that it needs no options.
#[derive(Clone, Debug, Serialize)]
pub struct Resolved(Node);

/// A scenario's title and other descriptions.
#[derive(Clone, Debug, Default)]
pub struct About {
    pub title: Option<String>,
    /// Some paragraphs.
    pub text: Option<String>,
    /// How it differs from what it was imported from, in ways that bear on the result.
    pub caveats: Vec<String>,
    /// Commands to try next.
    pub next: Vec<String>,
    pub post: Option<Post>,
}

/// The public report that a scenario models.
#[derive(Clone, Debug, Serialize)]
pub struct Post {
    pub source: String,
    /// What it measured, on its own hardware, one figure a line.
    pub figures: Vec<String>,
}

impl Setup {
    /// Checks `root`. If it `may_lack_tasks` that overrides removed, a figure need not name any task.
    pub(super) fn read(name: &str, root: Node, variants: &[&str], may_lack_tasks: bool) -> Result<Self> {
        let top = Fields::new(&root, "a scenario", &KEYS)?;
        let (plan, labels) = plan(&top)?;
        let warmup = top.read("warmup", values::time)?.unwrap_or(Nanos::ZERO);
        if warmup >= plan.duration {
            let cause = format!("a warm-up of {warmup} leaves nothing of a duration of {}", plan.duration);
            return Err(top.error("warmup", cause).help("make the run longer, or --set warmup=0"));
        }
        let ignored = ignored::find(&root, &plan)?;
        let mut setup = Self {
            name: name.to_owned(),
            baseline: false,
            compared: false,
            variants: Vec::new(),
            plan,
            linux: None,
            warmup,
            score: None,
            relative_to: None,
            figures: Vec::new(),
            about: About::read(&top)?,
            resolved: Resolved(root.clone()),
            warnings: Vec::new(),
            ignored,
            labels,
        };
        if let Some(node) = top.get("score") {
            let (score, relative_to) = Figure::score(node, (!may_lack_tasks).then_some(&setup))?;
            let variants: Vec<_> = variants.iter().map(|&name| (name, name)).collect();
            let variant = |node: Node| node.parse(values::choice("variant", &variants)).map(String::from);
            (setup.score, setup.relative_to) = (Some(score), relative_to.map(variant).transpose()?);
            // The variants are not part of what is resolved.
            setup.resolved.0.get_mut("score").and_then(|score| score.remove("relative_to"));
        }
        limits::check(top.items("figure").len(), limits::FIGURES, "figures")
            .map_err(|it| top.locate("figure", it))?;
        setup.figures = top
            .items("figure")
            .iter()
            .map(|node| Figure::extra(node, (!may_lack_tasks).then_some(&setup)))
            .collect::<Result<_>>()?;
        Ok(setup)
    }

    /// What the run's policy is called: the host's, `baseline`, or as in `linux-6.12`.
    pub fn policy(&self) -> &str {
        match self.linux {
            Some(kernel) => &kernel.name,
            None if self.baseline => "baseline",
            None => &self.plan.host.policy,
        }
    }

    /// The host, then each guest.
    pub fn kernels(&self) -> impl Iterator<Item = (Source, &KernelPlan, &Labels)> {
        let guests = self.plan.vms.iter().map(|vm| (Source::Guest(vm.guest.id), &vm.guest.kernel));
        let kernels = iter::once((Source::Host, &self.plan.host)).chain(guests);
        kernels.zip(&self.labels).map(|((source, plan), labels)| (source, plan, labels))
    }

    /// One of the [`Self::kernels`].
    pub fn kernel(&self, source: Source) -> (&KernelPlan, &Labels) {
        let plan = match source {
            Source::Host => &self.plan.host,
            Source::Guest(vm) => &self.plan.vms[vm.index()].guest.kernel,
        };
        (plan, &self.labels[source.index()])
    }

    /// The plans of the [`Self::kernels`], for what the command line decides: the clock, and explaining.
    pub fn kernels_mut(&mut self) -> impl Iterator<Item = &mut KernelPlan> {
        iter::once(&mut self.plan.host).chain(self.plan.vms.iter_mut().map(|vm| &mut vm.guest.kernel))
    }

    /// Adds the host's task that polls the switch's link to the outside.
    pub fn add_uplink(&mut self) -> Result<()> {
        const NAME: &str = "switch/uplink";
        if self.tasks().any(|(task, ..)| task.name == NAME) {
            return Err(Error::input(format!("two tasks are called `{NAME}`")));
        }
        // The outside may look at every byte.
        self.plan.vms.iter_mut().flat_map(|vm| &mut vm.guest.net).for_each(|net| net.written = Verify::All);
        let spec = TaskSpec::new(Weight::NORMAL);
        self.plan.host.tasks.push(TaskPlan { name: NAME.into(), spec, role: Role::Uplink });
        self.labels[0].pools.push(NAME.into());
        Ok(())
    }

    /// How many tasks start before the run's duration is over.
    pub fn tasks_that_start(&self) -> usize {
        let is_late = |role| matches!(role, Role::Thread { start, .. } if start >= self.plan.duration);
        self.tasks().filter(|(task, ..)| !is_late(task.role)).count()
    }

    /// Every task in the order of a report, with its pool and its kernel.
    pub fn tasks(&self) -> impl Iterator<Item = (&TaskPlan, &str, Source)> {
        self.kernels().flat_map(|(source, plan, labels)| {
            plan.tasks.iter().zip(&labels.pools).map(move |(task, pool)| (task, &**pool, source))
        })
    }
}

fn plan(top: &Fields<'_>) -> Result<(Plan, Vec<Labels>)> {
    let seed = top.read("seed", values::integer(0..=u64::MAX))?.unwrap_or(1);
    let costs = sched::costs(top.get("costs"), seed)?;
    let endings = [("done", true), ("duration", false)];
    // A server goes on until it is told to stop.
    let serves = !top.items("port").is_empty();
    let until_done = top.read("until", values::choice("ending", &endings))?.unwrap_or(!serves);
    let duration = top.read("duration", values::time_in(Nanos(1)..=limits::TIME))?;
    let machine = Machine::host(top.get("host"))?;
    let groups = Groups::declare(top.items("group"), &Groups::default(), &machine)?;

    let mut used = Totals::default();
    let mut host = KernelBuilder::new(machine, groups, None);
    host.add_threads(top.items("thread"), Peers { vms: &[], own: None }, &mut used)?;
    let (mut vms, guest_labels) =
        vms::build(&vms::declare(top.items("vm"))?, &mut host, costs, seed, &mut used)?;
    let ports = ports::build(top.items("port"), &mut host)?;
    if serves {
        // The outside may look at every byte.
        vms.iter_mut().flat_map(|vm| &mut vm.guest.net).for_each(|net| net.written = Verify::All);
    }
    let (host, host_labels) = host.finish(top.get("sched"), costs, seed)?;
    if host.tasks.is_empty() {
        let error = Error::input("this scenario has nothing to run");
        return Err(top
            .locate("thread", error)
            .help("add a [[thread]] or a [[vm]]; `lagvisor show stream` is an example"));
    }
    let ends = until_done
        && iter::once(&host).chain(vms.iter().map(|vm| &vm.guest.kernel)).any(|it| it.finite_threads() > 0);
    let duration = duration.unwrap_or(if serves { limits::TIME } else { DURATION[usize::from(ends)] });
    let linux = linux::settings(top.get("linux"))?;
    let switch = SwitchPlan { ports, ..SwitchPlan::default() };
    let plan = Plan { duration, until_done, host, vms, switch, linux };
    Ok((plan, iter::once(host_labels).chain(guest_labels).collect()))
}

impl Resolved {
    /// Whether it sets `costs.jitter`.
    pub fn has_jitter(&self) -> bool {
        self.0.get("costs").is_some_and(|costs| costs.get("jitter").is_some())
    }
}

impl About {
    /// The first line of a page about the scenario called `name`.
    pub fn heading(&self, name: &str) -> String {
        let title = self.title.as_ref().map_or(String::new(), |title| format!(": {title}"));
        one_line(&format!("{name}{title}"))
    }

    /// What every output says before its figures.
    pub fn caveat_lines(&self) -> Vec<String> {
        self.caveats.iter().map(|caveat| format!("Caveat: {caveat}")).collect()
    }

    pub(super) fn read(top: &Fields<'_>) -> Result<Self> {
        let post = |node| {
            let table = Fields::new(node, "[post]", &["source", "figures"])?;
            Ok(Post {
                source: table.require("source")?.text()?.into_owned(),
                figures: table.texts("figures")?,
            })
        };
        let text = |key| top.read(key, |text| Ok(text.to_owned()));
        let post = top.get("post").map(post).transpose()?;
        Ok(Self {
            title: text("title")?,
            text: text("about")?,
            caveats: top.texts("caveats")?,
            next: top.texts("try")?,
            post,
        })
    }
}
