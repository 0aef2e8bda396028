//! Goes through all the stacks in a trace.

use super::{Call, PythonFrame, Trace};

impl Trace {
    pub fn calls(&self) -> impl Iterator<Item = &Call> {
        let of_failures = self.failures.iter().flat_map(|failure| {
            let facts = &failure.facts;
            let allocations = facts.pointers.iter().flat_map(|it| &it.allocation);
            let threads = facts.hang.iter().flat_map(|hang| &hang.threads);
            std::iter::once(&failure.call)
                .chain(facts.earlier.iter().map(|earlier| &earlier.call))
                .chain(allocations.flat_map(|it| it.freed_at.iter().chain([&it.allocated_at])))
                .chain(threads.map(|thread| &thread.call))
        });
        of_failures.chain(self.init.iter().map(|init| &init.call))
    }

    pub fn python_frames(&self) -> impl Iterator<Item = &PythonFrame> {
        let launches = self.failures.iter().flat_map(|failure| &failure.suspects);
        let of_calls = self.calls().flat_map(|call| &call.python_stack);
        of_calls.chain(launches.flat_map(|launch| &launch.python_stack))
    }
}
