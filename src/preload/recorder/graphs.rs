//! Which kernels each graph holds, and who put them there. The graphs themselves are left alone.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::allocations::CapturedPointer;
use super::kernels::Launchable;
use crate::preload::clock::Moment;
use crate::preload::fork::lock;
use crate::preload::hooks::request::{Handle, Shape};
use crate::preload::stack::python::StackId;

#[derive(Clone)]
pub struct Node {
    pub kernel: &'static Launchable,
    pub shape: Shape,
    pub stack: StackId,
    pub thread: u32,
    pub added: Moment,
    pub pointers: Vec<CapturedPointer>,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<Node>,
    /// It has a collective or a host callback, so a replay may be waiting for its own launcher.
    pub may_block: bool,
    pub has_timed_out: AtomicBool,
}

impl Clone for Graph {
    fn clone(&self) -> Self {
        Self {
            nodes: self.nodes.clone(),
            may_block: self.may_block,
            has_timed_out: AtomicBool::new(false),
        }
    }
}

impl Graph {
    pub fn push(&mut self, node: Node) {
        self.may_block |= node.kernel.is_collective;
        self.nodes.push(node);
    }

    pub fn absorb(&mut self, other: &Self) {
        self.may_block |= other.may_block;
        self.nodes.extend(other.nodes.iter().cloned());
    }

    /// For a node that may be replacing one. Programs do that before every replay, so the list
    /// must not grow, and the old arguments no longer count.
    fn merge(&mut self, node: &Node) {
        let mut known = false;
        for old in self
            .nodes
            .iter_mut()
            .filter(|old| ptr::eq(old.kernel, node.kernel))
        {
            old.pointers.clear();
            known |= old.stack == node.stack;
        }
        if !known {
            self.push(node.clone());
        }
    }
}

#[derive(Default)]
pub struct Graphs {
    /// By the id that the driver gives each capture.
    capturing: Mutex<FxHashMap<u64, Graph>>,
    /// Graphs and executable graphs alike.
    by_handle: Mutex<FxHashMap<Handle, Arc<Graph>>>,
}

impl Graphs {
    pub fn get(&self, graph: Handle) -> Arc<Graph> {
        lock(&self.by_handle).entry(graph).or_default().clone()
    }

    pub fn capture(&self, id: u64, change: impl FnOnce(&mut Graph)) {
        change(lock(&self.capturing).entry(id).or_default());
    }

    /// `graph` is 0 when the capture failed.
    pub fn end_capture(&self, id: u64, graph: Handle) {
        let captured = lock(&self.capturing).remove(&id).unwrap_or_default();
        if graph != 0 {
            self.change(graph, |graph| graph.absorb(&captured));
        }
    }

    fn change(&self, graph: Handle, change: impl FnOnce(&mut Graph)) {
        change(Arc::make_mut(
            lock(&self.by_handle).entry(graph).or_default(),
        ));
    }

    pub fn add_kernel(&self, graph: Handle, node: &Node) {
        self.change(graph, |graph| graph.merge(node));
    }

    pub fn add_child(&self, graph: Handle, child: Handle) {
        let child = self.get(child);
        self.change(graph, |graph| {
            graph.may_block |= child.may_block;
            child.nodes.iter().for_each(|node| graph.merge(node));
        });
    }

    /// The call names only the node, so any graph may now hold the kernel.
    pub fn set_kernel_somewhere(&self, node: &Node) {
        let mut graphs = lock(&self.by_handle);
        let holds = |graph: &Graph| {
            graph
                .nodes
                .iter()
                .any(|old| ptr::eq(old.kernel, node.kernel))
        };
        let is_new = !graphs.values().any(|graph| holds(graph));
        for graph in graphs.values_mut().filter(|graph| is_new || holds(graph)) {
            Arc::make_mut(graph).merge(node);
        }
    }

    pub fn copy(&self, to: Handle, from: Handle) {
        let graph = self.get(from);
        lock(&self.by_handle).insert(to, graph);
    }

    pub fn destroy(&self, graph: Handle) {
        lock(&self.by_handle).remove(&graph);
    }
}
