//! Stream capture, and every way of invalidating one.

use crate::context::Context;
use crate::graph::{Graph, GraphState, Node, Operation};
use crate::logs::thread_id;
use crate::prelude::*;
use crate::stream::{self, Stream};
use std::cell::Cell;
use std::collections::VecDeque;

const GLOBAL: u32 = 0;
const RELAXED: u32 = 2;
const GRAPH_RECAPTURE_FAILURE: i32 = 918;

struct Capture {
    id: u64,
    mode: u32,
    thread: i64,
    graph: Graph,
    /// How many nodes the graph had before this capture.
    earlier_nodes: usize,
    /// In a recapture, the graph's nodes that are still to come.
    expected: Option<VecDeque<Node>>,
    invalid: bool,
    /// Each capturing stream with the nodes that its next one will follow. The origin is first.
    members: Vec<(Stream, Vec<Node>)>,
}

/// What an event holds when it was recorded in a capture.
#[derive(Clone)]
pub struct CapturePoint {
    id: u64,
    nodes: Vec<Node>,
}

static CAPTURES: Mutex<Vec<Capture>> = Mutex::new(Vec::new());
/// The length of `CAPTURES`, so that no lock is taken while nothing captures.
static OPEN: AtomicUsize = AtomicUsize::new(0);

thread_local! {
    static THREAD_MODE: Cell<u32> = const { Cell::new(GLOBAL) };
}

impl Capture {
    fn has(&self, stream: Stream) -> bool {
        self.members.iter().any(|member| member.0 == stream)
    }

    fn tails(&mut self, stream: Stream) -> &mut Vec<Node> {
        &mut self
            .members
            .iter_mut()
            .find(|member| member.0 == stream)
            .expect("a member")
            .1
    }

    fn blocks_legacy_stream_of(&self, context: Context) -> bool {
        self.members
            .iter()
            .any(|(stream, _)| stream.context() == context && stream.is_blocking())
    }

    fn is_joined(&self) -> bool {
        let mut covered = self.members[0].1.clone();
        for node in self
            .graph
            .nodes()
            .into_iter()
            .skip(self.earlier_nodes)
            .rev()
        {
            if !covered.contains(&node) {
                return false;
            }
            covered.extend(node.dependencies());
        }
        true
    }
}

/// Invalidates the captures that `affected` picks, and fails with `code` if there are any.
fn invalidate(code: i32, affected: impl Fn(&Capture) -> bool) -> Status {
    let mut status = Ok(());
    if OPEN.load(Relaxed) > 0 {
        for capture in lock(&CAPTURES)
            .iter_mut()
            .filter(|capture| affected(capture))
        {
            capture.invalid = true;
            status = Err(code);
        }
    }
    status
}

fn with_valid<T>(stream: Stream, action: impl FnOnce(&mut Capture) -> T) -> Status<T> {
    let mut captures = lock(&CAPTURES);
    let capture = captures
        .iter_mut()
        .find(|capture| capture.has(stream))
        .ok_or(ILLEGAL_STATE)?;
    require(!capture.invalid, STREAM_CAPTURE_INVALIDATED)?;
    Ok(action(capture))
}

/// Whether work on this stream goes into a graph. Using the legacy stream while a blocking stream
/// captures is an error that invalidates the capture.
#[inline]
pub fn intercepts(stream: Stream) -> Status<bool> {
    if stream.is_legacy() {
        invalidate(STREAM_CAPTURE_IMPLICIT, |capture| {
            capture.blocks_legacy_stream_of(stream.context())
        })?;
    }
    Ok(stream.capturing.load(Relaxed))
}

pub fn spoil(stream: Stream, code: i32) -> Status {
    invalidate(code, |capture| capture.has(stream))
}

pub fn spoil_by_event(point: &CapturePoint) -> i32 {
    let _ = invalidate(CAPTURED_EVENT, |capture| capture.id == point.id);
    CAPTURED_EVENT
}

/// For what can never be done to a capturing stream.
pub fn forbid_on(stream: Stream) -> Status {
    if intercepts(stream)? {
        spoil(stream, STREAM_CAPTURE_UNSUPPORTED)
    } else {
        Ok(())
    }
}

pub fn forbid_waiting_on(stream: Stream) -> Status {
    forbid_on(stream).and_then(|()| forbid_unsafe_call())
}

pub fn forbid_in_context(context: Context) -> Status {
    invalidate(STREAM_CAPTURE_UNSUPPORTED, |capture| {
        capture
            .members
            .iter()
            .any(|member| member.0.context() == context)
    })
}

/// For the "potentially unsafe" calls, such as allocating and waiting, which the modes govern.
pub fn forbid_unsafe_call() -> Status {
    invalidate(STREAM_CAPTURE_UNSUPPORTED, |capture| {
        let own = capture.mode != RELAXED && capture.thread == thread_id();
        let mode = THREAD_MODE.get();
        mode != RELAXED && (own || (mode == GLOBAL && capture.mode == GLOBAL))
    })
}

pub fn add(stream: Stream, operation: Operation) -> Status {
    with_valid(stream, |capture| {
        let after = std::mem::take(capture.tails(stream));
        let node = match &mut capture.expected {
            None => Some(capture.graph.add(operation, after)),
            Some(nodes) => nodes
                .pop_front()
                .filter(|node| node.recapture(operation, &after)),
        };
        capture.tails(stream).extend(node);
        capture.invalid = node.is_none();
        require(node.is_some(), GRAPH_RECAPTURE_FAILURE)
    })?
}

pub fn point(stream: Stream) -> Status<CapturePoint> {
    with_valid(stream, |capture| CapturePoint {
        id: capture.id,
        nodes: capture.tails(stream).clone(),
    })
}

/// Waiting on a captured event brings a stream into that capture.
pub fn join(stream: Stream, point: &CapturePoint) -> Status {
    if stream.is_legacy() {
        invalidate(STREAM_CAPTURE_IMPLICIT, |capture| capture.id == point.id)?;
    }
    invalidate(STREAM_CAPTURE_MERGE, |capture| {
        capture.has(stream) && capture.id != point.id
    })?;
    let mut captures = lock(&CAPTURES);
    let capture = captures
        .iter_mut()
        .find(|capture| capture.id == point.id)
        .ok_or(INVALID_VALUE)?;
    require(!capture.invalid, STREAM_CAPTURE_INVALIDATED)?;
    if !stream.capturing.swap(true, SeqCst) {
        capture.members.push((stream, Vec::new()));
    }
    let tails = capture.tails(stream);
    tails.retain(|node| !point.nodes.contains(node));
    tails.extend(&point.nodes);
    Ok(())
}

fn begin(stream: usize, mode: u32, graph: Graph, after: Vec<Node>) -> Status {
    static NEXT_ID: AtomicU64 = AtomicU64::new(1);
    let stream = stream::find(stream)?;
    require(mode <= RELAXED, INVALID_VALUE)?;
    require(!stream.is_legacy(), STREAM_CAPTURE_UNSUPPORTED)?;
    let mut captures = lock(&CAPTURES);
    require(!stream.capturing.swap(true, SeqCst), ILLEGAL_STATE)?;
    captures.push(Capture {
        id: NEXT_ID.fetch_add(1, SeqCst),
        mode,
        thread: thread_id(),
        graph,
        earlier_nodes: graph.nodes().len(),
        expected: None,
        invalid: false,
        members: vec![(stream, after)],
    });
    OPEN.store(captures.len(), SeqCst);
    Ok(())
}

fn end(stream: Stream) -> Status<Graph> {
    let mut captures = lock(&CAPTURES);
    let index = captures
        .iter()
        .position(|capture| capture.has(stream))
        .ok_or(ILLEGAL_STATE)?;
    if captures[index].members[0].0 != stream {
        captures[index].invalid = true;
        return Err(STREAM_CAPTURE_UNMATCHED);
    }
    let capture = captures.remove(index);
    OPEN.store(captures.len(), SeqCst);
    for (member, _) in &capture.members {
        member.capturing.store(false, SeqCst);
    }
    require(
        capture.mode == RELAXED || capture.thread == thread_id(),
        STREAM_CAPTURE_WRONG_THREAD,
    )?;
    require(!capture.invalid, STREAM_CAPTURE_INVALIDATED)?;
    require(capture.is_joined(), STREAM_CAPTURE_UNJOINED)?;
    require(
        capture.expected.is_none_or(|nodes| nodes.is_empty()),
        GRAPH_RECAPTURE_FAILURE,
    )?;
    Ok(capture.graph)
}

/// The harmless probe. The list of nodes stays valid until the stream's next captured call.
fn inspect(
    stream: usize,
    status: Out<u32>,
    id: Out<u64>,
    graph: Out<usize>,
    nodes: Out<usize>,
    count: Out<usize>,
) -> Status {
    let stream = stream::find(stream)?;
    if stream.is_legacy() && OPEN.load(Relaxed) > 0 {
        let blocked = lock(&CAPTURES)
            .iter()
            .any(|capture| capture.blocks_legacy_stream_of(stream.context()));
        require(!blocked, STREAM_CAPTURE_IMPLICIT)?;
    }
    if !stream.capturing.load(Relaxed) {
        return status.set(0);
    }
    let found = with_valid(stream, |capture| {
        id.offer(capture.id);
        graph.offer(capture.graph.handle());
        nodes.offer(capture.tails(stream).as_ptr() as usize);
        count.offer(capture.tails(stream).len());
    });
    status.set(match found {
        Ok(()) => 1,
        Err(STREAM_CAPTURE_INVALIDATED) => 2,
        Err(_) => 0,
    })
}

entry_points! {
    initialised [cuStreamBeginCapture 10000, cuStreamBeginCapture_ptsz 10000] (stream: usize) {
        begin(stream, GLOBAL, GraphState::create(), Vec::new())
    }
    initialised [cuStreamBeginCapture_v2 10010, cuStreamBeginCapture_v2_ptsz 10010] (stream: usize, mode: u32) {
        begin(stream, mode, GraphState::create(), Vec::new())
    }
    initialised [cuStreamBeginCaptureToGraph 12030, cuStreamBeginCaptureToGraph_ptsz 12030]
    (stream: usize, graph: usize, after: In<usize>, _edges: usize, count: usize, mode: u32) {
        let after = after.to_vec(count)?.into_iter().map(Object::find).collect::<Status<_>>()?;
        begin(stream, mode, Object::find(graph)?, after)
    }
    initialised [cuStreamBeginRecaptureToGraph 13030, cuStreamBeginRecaptureToGraph_ptsz 13030]
    (stream: usize, mode: u32, graph: usize, callback: usize, _data: usize) {
        require(callback == 0, NOT_SUPPORTED)?;
        let graph = Object::find(graph).or(Err(INVALID_VALUE))?;
        begin(stream, mode, graph, Vec::new())?;
        with_valid(stream::find(stream)?, |capture| {
            capture.earlier_nodes = 0;
            capture.expected = Some(graph.nodes().into());
        })
    }
    initialised [cuStreamEndCapture 10000, cuStreamEndCapture_ptsz 10000] (stream: usize, graph: Out<usize>) {
        let ended = end(stream::find(stream)?);
        graph.offer(ended.map_or(0, Object::handle));
        ended.map(drop)
    }
    initialised [cuThreadExchangeStreamCaptureMode 10010] (mode: Out<u32>) {
        require(mode.get()? <= RELAXED, INVALID_VALUE)?;
        mode.set(THREAD_MODE.replace(mode.get()?))
    }
    initialised [cuStreamIsCapturing 10000, cuStreamIsCapturing_ptsz 10000] (stream: usize, status: Out<u32>) {
        inspect(stream, status, Out::at(0), Out::at(0), Out::at(0), Out::at(0))
    }
    initialised [cuStreamGetCaptureInfo 10010, cuStreamGetCaptureInfo_ptsz 10010] (stream: usize, status: Out<u32>, id: Out<u64>) {
        inspect(stream, status, id, Out::at(0), Out::at(0), Out::at(0))
    }
    initialised [cuStreamGetCaptureInfo_v2 11030, cuStreamGetCaptureInfo_v2_ptsz 11030]
    (stream: usize, status: Out<u32>, id: Out<u64>, graph: Out<usize>, nodes: Out<usize>, count: Out<usize>) {
        inspect(stream, status, id, graph, nodes, count)
    }
    initialised [cuStreamGetCaptureInfo_v3 12030, cuStreamGetCaptureInfo_v3_ptsz 12030]
    (stream: usize, status: Out<u32>, id: Out<u64>, graph: Out<usize>, nodes: Out<usize>, edges: Out<usize>, count: Out<usize>) {
        edges.offer(0);
        inspect(stream, status, id, graph, nodes, count)
    }
}
