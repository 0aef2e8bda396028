//! What can be learnt about the operation at fault while its launch is still on this thread's stack.

use crate::preload::stack::autograd;
use crate::preload::stack::python::question;
use crate::trace::{Failure, Model};

/// Where PyTorch cannot be asked for the running node, the call's native frames still show it.
pub fn name_node(failure: &mut Failure) {
    if let [launch] = &mut failure.suspects[..]
        && launch.autograd_node.is_none()
    {
        launch.autograd_node = autograd::node_among(&failure.call.native_stack);
    }
}

/// This may wait a while for the GIL's holder.
pub fn model() -> Option<Model> {
    let is_telling = |it: &Model| !it.module_class.is_empty() || !it.tensors.is_empty();
    question::ask(include_str!("operation.py")).filter(is_telling)
}
