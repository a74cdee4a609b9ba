//! A place for state whose type only a rule knows.

use alloc::boxed::Box;
use core::any::Any;
use core::cell::{Cell, OnceCell};
use core::fmt;

trait AnyCell: Any + Send {
    fn duplicate(&self) -> Box<dyn AnyCell>;
}

impl<T: Clone + Default + Send + 'static> AnyCell for Cell<T> {
    fn duplicate(&self) -> Box<dyn AnyCell> {
        let value = self.take();
        self.set(value.clone());
        Box::new(Self::new(value))
    }
}

/// A rule's own state. It is allocated when it is first used.
#[derive(Default)]
pub(crate) struct Data(OnceCell<Box<dyn AnyCell>>);

impl Data {
    #[track_caller]
    pub fn get<T: Clone + Default + Send + 'static>(&self) -> &Cell<T> {
        let cell: &dyn Any = &**self.0.get_or_init(|| Box::new(Cell::<T>::default()));
        cell.downcast_ref()
            .expect("a rule keeps one type of data for tasks, one for queues and one for balancing")
    }
}

impl Clone for Data {
    #[inline]
    fn clone(&self) -> Self {
        Self(self.0.get().map_or_else(OnceCell::new, |cell| cell.duplicate().into()))
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Data")
    }
}
