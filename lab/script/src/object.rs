//! A task or a CPU as a script sees it. Its *given* properties are the scheduler's, and are set anew before each hook.
//! Any other property is the script's own, and stays.

use std::fmt;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use lagvisor_sched::{CpuId, CpuSet};
use rhai::{Dynamic, EvalAltResult, INT, Map};

use crate::call::CALL;

const NOT_KEPT: &str = "This hook sees it from another CPU, without your own values";

pub type Result<T> = std::result::Result<T, Box<EvalAltResult>>;

/// Which object it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Id {
    Task(u32),
    Cpu(u16),
}

/// Every copy refers to the same properties.
#[derive(Clone)]
pub struct Object {
    pub id: Id,
    /// Whether it is the one that the task or the CPU keeps, and not a view of it from another CPU.
    is_kept: bool,
    properties: Arc<Mutex<Properties>>,
}

#[derive(Default)]
struct Properties {
    given: Vec<(&'static str, Dynamic)>,
    own: Map,
    /// The CPUs that a task may use, in the hooks that place or move it.
    mask: Option<CpuSet>,
    /// Whether a task has lost a pick since it woke or moved.
    passed_over: bool,
}

impl Object {
    pub fn new(id: Id) -> Self {
        Self { id, is_kept: true, properties: Arc::default() }
    }

    /// One that lasts for one call, and has none of the script's own properties.
    pub fn view(id: Id) -> Self {
        Self { is_kept: false, ..Self::new(id) }
    }

    /// Replaces the given properties, and returns the object for a script.
    pub fn give(
        &self,
        given: impl IntoIterator<Item = (&'static str, Dynamic)>,
        mask: Option<CpuSet>,
    ) -> Dynamic {
        let mut properties = self.lock();
        properties.given.clear();
        properties.given.extend(given);
        properties.mask = mask;
        Dynamic::from(self.clone())
    }

    pub fn get(&self, name: &str) -> Result<Dynamic> {
        let properties = self.lock();
        let given = properties.given.iter().find(|(known, _)| *known == name).map(|(_, value)| value);
        match given.or_else(|| properties.own.get(name)) {
            Some(value) => Ok(value.clone()),
            None if name == "id" => Ok(self.number().into()),
            None => {
                let own = properties.own.keys().map(|name| name.as_str());
                let known = Vec::from_iter(
                    ["id"].into_iter().chain(properties.given.iter().map(|it| it.0)).chain(own),
                );
                let hook = if matches!(self.id, Id::Task(_)) { "added" } else { "init" };
                let help = if self.is_kept {
                    format!("Give it a value of your own in `{hook}`")
                } else {
                    NOT_KEPT.into()
                };
                Err(format!("{self} has no `{name}`. It has {}. {help}", known.join(", ")).into())
            }
        }
    }

    pub fn set(&self, name: &str, value: Dynamic) -> Result<()> {
        let mut properties = self.lock();
        let mut id = Dynamic::from(self.number());
        let given = properties.given.iter_mut().find(|(known, _)| *known == name).map(|(_, old)| old);
        // Rhai writes a property back after anything that may have changed it, as `cpu.waiters.sort(..)` does.
        if let Some(old) = given.or((name == "id").then_some(&mut id)) {
            if old.type_id() != value.type_id() || !old.is_array() && old.to_string() != value.to_string() {
                return Err(format!(
                    "`{name}` is the scheduler's, and cannot be set. Use a name of your own"
                )
                .into());
            }
            *old = value.flatten();
            return Ok(());
        }
        if !self.is_kept {
            return Err(format!("`{name}` cannot be set on {self}. {NOT_KEPT}").into());
        }
        if CALL.with_borrow(|call| call.hook == "values") {
            return Err("`values` cannot change anything".into());
        }
        properties.own.insert(name.into(), value.flatten());
        Ok(())
    }

    pub fn may_use(&self, cpu: INT) -> Result<bool> {
        let properties = self.lock();
        let mask = properties
            .mask
            .as_ref()
            .ok_or("`may_use` is for a task in `select_cpu`, `steal` or `balance`")?;
        Ok(u16::try_from(cpu).is_ok_and(|cpu| mask.contains(CpuId(cpu))))
    }

    /// The script's own properties.
    pub fn own(&self) -> Map {
        self.lock().own.clone()
    }

    pub fn is_passed_over(&self) -> bool {
        self.lock().passed_over
    }

    pub fn set_passed_over(&self, passed_over: bool) {
        self.lock().passed_over = passed_over;
    }

    pub fn number(&self) -> INT {
        match self.id {
            Id::Task(task) => task.into(),
            Id::Cpu(cpu) => cpu.into(),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Properties> {
        self.properties.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The lab puts a task's name in place of its number.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.id {
            Id::Task(task) => write!(f, "task#{task}"),
            Id::Cpu(cpu) => write!(f, "CPU {cpu}"),
        }
    }
}
