//! Work that goes into a graph, to run only when that is replayed.

use super::Recorder;
use crate::preload::abi::driver;
use crate::preload::abi::request::{Handle, KernelLaunch, Work};
use crate::preload::model::allocations::CapturedPointer;
use crate::preload::model::arguments;
use crate::preload::model::graphs::GraphKernel;
use crate::preload::model::kernels::Launchable;
use crate::preload::model::task::Job;
use crate::preload::sys::clock::Moment;
use crate::preload::sys::sync::lock;

impl Recorder {
    #[cold]
    pub(super) fn capture(&mut self, stream: Handle, job: &Job, work: &Work) {
        let id = driver::get()
            .and_then(|driver| driver.capture_id(stream).ok())
            .unwrap_or(0);
        let graphs = &self.state.graphs;
        match (job, work) {
            (Job::Kernel(kernel), Work::Kernel(launch)) => {
                let node = self.graph_node(kernel, launch);
                graphs.capture(id, |graph| graph.push(node));
            }
            (Job::Graph(child), _) => graphs.capture(id, |graph| graph.absorb(child, 0)),
            (_, Work::Barrier) => graphs.capture(id, |graph| graph.may_block = true),
            _ => {}
        }
    }

    pub(super) fn graph_node(
        &mut self,
        kernel: &'static Launchable,
        launch: &KernelLaunch,
    ) -> GraphKernel {
        let words = arguments::words(kernel, launch);
        let stack = self.caller.walker.capture();
        let allocations = lock(&self.state.allocations);
        let pointers = words.iter().filter_map(|word| {
            let allocation = allocations.live_at(word.value)?.clone();
            Some(CapturedPointer {
                argument: word.argument,
                offset: (word.value - allocation.start) as u64,
                allocation,
            })
        });
        GraphKernel {
            handle: 0,
            kernel,
            shape: launch.shape,
            stack,
            thread: self.caller.thread,
            added: Moment::now(),
            pointers: pointers.collect(),
        }
    }
}
