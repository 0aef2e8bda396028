//! What a lane's ledger keeps of each piece of work.

use std::ptr;
use std::sync::Arc;

use super::graph::Graph;
use super::kernels::Launchable;
use crate::attribution::{self, Kind};
use crate::preload::abi::hook::Hook;
use crate::preload::abi::request::Shape;
use crate::preload::stack::python::StackId;

#[derive(Clone)]
pub enum Job {
    Kernel(&'static Launchable),
    Graph(Arc<Graph>),
    Transfer,
    Barrier,
}

impl Job {
    pub fn is_launch(&self) -> bool {
        matches!(self, Self::Kernel(_) | Self::Graph(_))
    }

    pub fn can_fault(&self) -> bool {
        !matches!(self, Self::Barrier)
    }
}

#[derive(Clone)]
pub struct Task {
    pub job: Job,
    /// The outermost call.
    pub hook: &'static Hook,
    pub shape: Shape,
    pub stack: StackId,
}

impl attribution::Task for Task {
    type Site = (usize, StackId);

    fn site(&self) -> Self::Site {
        let what = match &self.job {
            Job::Kernel(kernel) => ptr::from_ref(*kernel).addr(),
            Job::Graph(graph) => Arc::as_ptr(graph).addr(),
            Job::Transfer | Job::Barrier => ptr::from_ref(self.hook).addr(),
        };
        (what, self.stack)
    }

    #[inline]
    fn kind(&self) -> Kind {
        match self.job {
            Job::Kernel(kernel) => Kind::Kernel(kernel.number),
            Job::Graph(_) => Kind::Graph,
            Job::Transfer => Kind::Transfer,
            Job::Barrier => Kind::Barrier,
        }
    }
}
