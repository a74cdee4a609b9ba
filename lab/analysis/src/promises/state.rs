//! The host's tasks and CPUs as the checks of the whole machine see them: as they were before the tracker's latest change.

use std::collections::BTreeMap;

use lagvisor_abi::{KernelPlan, Role, TaskPlan};
use lagvisor_sched::{Class, CpuSet, Nanos};

pub(super) struct TaskState {
    pub runnable: bool,
    /// The CPU whose queue it last joined.
    pub cpu: usize,
    /// The weight that the user set.
    pub weight: f64,
    /// An index into [`State::masks`].
    pub mask: usize,
    /// The mask that it has when it has not taken a lock holder's.
    pub own_mask: usize,
    pub class: Class,
    pub group: Option<usize>,
    /// Whether it is a vCPU on which its guest runs nothing. On a CPU, it only polls for work.
    pub is_halted: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) struct CpuState {
    pub runner: Option<usize>,
    /// The task that is charged for the turn: the runner, or the donor of a hand-off.
    pub payer: Option<usize>,
    /// When the turn began.
    pub since: Nanos,
}

impl CpuState {
    /// The runner, and the payer if that is another.
    #[inline]
    pub fn tasks(self) -> impl Iterator<Item = usize> {
        self.runner.into_iter().chain(self.payer.filter(|&payer| self.runner != Some(payer)))
    }
}

/// A set of CPUs that some task may use.
pub(super) struct Mask {
    pub set: CpuSet,
    /// The same CPUs, lowest first.
    pub cpus: Vec<usize>,
}

pub(super) struct State {
    pub tasks: Vec<TaskState>,
    pub cpus: Vec<CpuState>,
    /// Every mask that any task has had, once.
    pub masks: Vec<Mask>,
    /// For each CPU, the masks that contain it.
    pub masks_with: Vec<Vec<usize>>,
    /// The parent of each group, which comes before it.
    pub parents: Vec<Option<usize>>,
    mask_indices: BTreeMap<CpuSet, usize>,
}

impl State {
    pub fn new(plan: &KernelPlan) -> Self {
        let cpus = plan.topology.cpu_count();
        let mut state = Self {
            tasks: Vec::new(),
            cpus: vec![CpuState::default(); cpus],
            masks: Vec::new(),
            masks_with: vec![Vec::new(); cpus],
            parents: plan.groups.iter().map(|group| group.spec.parent.map(|it| it.index())).collect(),
            mask_indices: BTreeMap::new(),
        };
        let all = CpuSet::first(cpus);
        for TaskPlan { spec, role, .. } in &plan.tasks {
            let is_halted = matches!(role, Role::Vcpu { .. });
            let mask = state.mask_index(spec.cpus.as_ref().unwrap_or(&all));
            let (weight, class, group) = (spec.weight.to_f64(), spec.class, spec.group.map(|it| it.index()));
            state.tasks.push(TaskState {
                runnable: false,
                cpu: 0,
                weight,
                mask,
                own_mask: mask,
                class,
                group,
                is_halted,
            });
        }
        state
    }

    /// The index of the mask of these CPUs, which is added if it is new.
    pub fn mask_index(&mut self, set: &CpuSet) -> usize {
        if let Some(&index) = self.mask_indices.get(set) {
            return index;
        }
        let (index, cpus) = (self.masks.len(), Vec::from_iter(set.iter().map(|cpu| cpu.index())));
        cpus.iter().for_each(|&cpu| self.masks_with[cpu].push(index));
        self.masks.push(Mask { set: set.clone(), cpus });
        self.mask_indices.insert(set.clone(), index);
        index
    }

    /// The group `first`, its parent, and so on.
    pub fn ancestry(&self, first: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(first, |&group| self.parents[group])
    }

    pub fn mask_of(&self, task: usize) -> &Mask {
        &self.masks[self.tasks[task].mask]
    }
}
