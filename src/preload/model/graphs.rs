//! Which kernels each graph holds, and who put them there. The graphs themselves are left alone.

use std::ptr;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use super::allocations::CapturedPointer;
use super::kernels::Launchable;
use crate::preload::abi::request::{Handle, NodePlace, Shape};
use crate::preload::stack::python::StackId;
use crate::preload::sys::clock::Moment;
use crate::preload::sys::sync::lock;

#[derive(Clone)]
pub struct GraphKernel {
    /// Its own or that of the child graph it is in; 0 when a capture or a clone made it.
    pub handle: Handle,
    pub kernel: &'static Launchable,
    pub shape: Shape,
    pub stack: StackId,
    pub thread: u32,
    pub added: Moment,
    pub pointers: Vec<CapturedPointer>,
}

#[derive(Default)]
pub struct Graph {
    pub nodes: Vec<GraphKernel>,
    /// It has a collective or a host callback, so a replay may be waiting for its own launcher.
    pub may_block: bool,
    pub has_timed_out: AtomicBool,
}

impl Clone for Graph {
    fn clone(&self) -> Self {
        Self {
            nodes: self.nodes.clone(),
            may_block: self.may_block,
            has_timed_out: AtomicBool::new(self.has_timed_out.load(Relaxed)),
        }
    }
}

impl Graph {
    pub fn push(&mut self, node: GraphKernel) {
        self.may_block |= node.kernel.is_collective || node.kernel.has_timed_out.load(Relaxed);
        self.nodes.push(node);
    }

    /// Adds the other's kernels, as the node with this handle.
    pub fn absorb(&mut self, other: &Self, handle: Handle) {
        self.may_block |= other.may_block;
        for node in &other.nodes {
            self.push(GraphKernel {
                handle,
                ..node.clone()
            });
        }
    }

    fn has(&self, handle: Handle) -> bool {
        self.nodes.iter().any(|node| node.handle == handle)
    }

    fn replace(&mut self, handle: Handle, content: &Self) {
        self.nodes.retain(|node| node.handle != handle);
        self.absorb(content, handle);
    }

    /// For content that may be replacing a node that we cannot tell from the others. Programs do
    /// that before every replay, so the list must not grow, and no arguments count any longer.
    fn merge(&mut self, content: &Self) {
        self.may_block |= content.may_block;
        for node in &content.nodes {
            let is_known =
                |old: &GraphKernel| ptr::eq(old.kernel, node.kernel) && old.stack == node.stack;
            if !self.nodes.iter().any(is_known) {
                self.push(GraphKernel {
                    handle: 0,
                    ..node.clone()
                });
            }
        }
        self.nodes.iter_mut().for_each(|node| node.pointers.clear());
    }
}

type ByHandle = Mutex<FxHashMap<Handle, Arc<Graph>>>;

#[derive(Default)]
pub struct Graphs {
    /// By the id that the driver gives each capture, which is 0 if it will not say.
    capturing: Mutex<FxHashMap<u64, Graph>>,
    sources: ByHandle,
    executables: ByHandle,
}

fn change(graphs: &ByHandle, graph: Handle, change: impl FnOnce(&mut Graph)) {
    change(Arc::make_mut(lock(graphs).entry(graph).or_default()));
}

impl Graphs {
    /// An executable graph.
    pub fn get(&self, graph: Handle) -> Arc<Graph> {
        lock(&self.executables).entry(graph).or_default().clone()
    }

    pub fn source(&self, graph: Handle) -> Arc<Graph> {
        lock(&self.sources).get(&graph).cloned().unwrap_or_default()
    }

    pub fn capture(&self, id: u64, change: impl FnOnce(&mut Graph)) {
        change(lock(&self.capturing).entry(id).or_default());
    }

    /// `graph` is 0 when the capture failed.
    pub fn end_capture(&self, id: u64, graph: Handle, others_are_open: bool) {
        let mut capturing = lock(&self.capturing);
        // Captures that cannot be told apart each get the kernels of all.
        let captured = match id {
            0 if others_are_open => capturing.get(&id).cloned(),
            _ => capturing.remove(&id),
        };
        drop(capturing);
        if let Some(captured) = captured.filter(|_| graph != 0) {
            change(&self.sources, graph, |graph| graph.absorb(&captured, 0));
        }
    }

    /// Makes a node hold `content`: one kernel, or a child graph's.
    pub fn set_node(&self, place: NodePlace, content: &Graph) {
        match place {
            NodePlace::New { graph, out } => {
                change(&self.sources, graph, |graph| {
                    graph.absorb(content, out.get())
                });
            }
            NodePlace::InExecutable { graph, node } => {
                change(&self.executables, graph, |graph| match graph.has(node) {
                    true => graph.replace(node, content),
                    false => graph.merge(content),
                });
            }
            NodePlace::InItsGraph { node } => {
                let mut graphs = lock(&self.sources);
                match graphs.values_mut().find(|graph| graph.has(node)) {
                    Some(graph) => Arc::make_mut(graph).replace(node, content),
                    // The call names no graph, so any may now hold it.
                    None => graphs
                        .values_mut()
                        .for_each(|graph| Arc::make_mut(graph).merge(content)),
                }
            }
        }
    }

    pub fn clone_source(&self, to: Handle, from: Handle) {
        let mut clone = Graph::default();
        clone.absorb(&self.source(from), 0);
        lock(&self.sources).insert(to, Arc::new(clone));
    }

    pub fn instantiate(&self, executable: Handle, from: Handle) {
        let graph = self.source(from);
        lock(&self.executables).insert(executable, graph);
    }

    /// Programs update before every replay, which must not bring another time-out.
    pub fn update(&self, executable: Handle, from: Handle) {
        let graph = self.source(from);
        let has_timed_out = self.get(executable).has_timed_out.load(Relaxed);
        graph.has_timed_out.fetch_or(has_timed_out, Relaxed);
        lock(&self.executables).insert(executable, graph);
    }

    pub fn destroy(&self, graph: Handle) {
        lock(&self.sources).remove(&graph);
        lock(&self.executables).remove(&graph);
    }
}
