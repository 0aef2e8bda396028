//! Contexts, each thread's stack of them, and peer access.

use crate::device::{self, Device};
use crate::prelude::*;
use crate::stream::{Stream, StreamState};
use crate::{capture, engine, export_table, memory};
use std::cell::{Cell, RefCell};
use std::io::Write;

pub type Context = &'static Object<ContextState>;

pub struct ContextState {
    pub device: &'static Device,
    /// The fault that killed this context, or 0.
    pub sticky_error: AtomicI32,
    /// How many of its streams have unfinished work.
    pub busy_streams: AtomicUsize,
    pub unprinted_text: Mutex<Option<&'static str>>,
    /// Counts resets: a primary context keeps its handle, but not what was made in it.
    generation: AtomicU64,
    active: AtomicBool,
    retains: AtomicUsize,
    flags: AtomicU32,
    legacy: OnceLock<Stream>,
    /// A stream of the driver's own, which holds the waits of `cuCtxWaitEvent`.
    pub barrier: OnceLock<Stream>,
    peers: Mutex<Vec<Context>>,
}

impl Kind for ContextState {
    const TAG: u64 = u64::from_le_bytes(*b"context ");
}

/// The context in which an object was made.
#[derive(Clone, Copy, PartialEq)]
pub struct Owner {
    pub context: Context,
    generation: u64,
}

impl Owner {
    pub fn of(context: Context) -> Self {
        Self {
            context,
            generation: context.generation.load(Relaxed),
        }
    }

    pub fn alive(self) -> Status<Context> {
        require(self == Self::of(self.context), CONTEXT_IS_DESTROYED)?;
        Ok(self.context)
    }
}

thread_local! {
    static CURRENT: Cell<Option<Context>> = const { Cell::new(None) };
    static BENEATH: RefCell<Vec<Context>> = const { RefCell::new(Vec::new()) };
}

impl ContextState {
    pub fn create(device: &'static Device) -> Context {
        Object::create(Self {
            device,
            sticky_error: AtomicI32::new(0),
            busy_streams: AtomicUsize::new(0),
            unprinted_text: Mutex::new(None),
            generation: AtomicU64::new(0),
            active: AtomicBool::new(false),
            retains: AtomicUsize::new(0),
            flags: AtomicU32::new(0),
            legacy: OnceLock::new(),
            barrier: OnceLock::new(),
            peers: Mutex::default(),
        })
    }

    pub fn healthy(&self) -> Status {
        let code = self.sticky_error.load(Relaxed);
        require(code == 0, code)
    }

    /// Device text reaches stderr only during a synchronise, never a query.
    pub fn print_device_text(&self) {
        if let Some(text) = lock(&self.unprinted_text).take() {
            let _ = std::io::stderr().write_all(format!("{text}\n").as_bytes());
        }
    }
}

pub fn legacy_stream(context: Context) -> Stream {
    context.legacy.get_or_init(|| StreamState::legacy(context))
}

/// The current context, even if a fault has killed it.
pub fn bound() -> Status<Context> {
    let context = CURRENT.get().ok_or(INVALID_CONTEXT)?;
    require(context.active.load(Relaxed), CONTEXT_IS_DESTROYED)?;
    Ok(context)
}

/// The current context, which must be able to do work.
pub fn current() -> Status<Context> {
    let context = bound()?;
    context.healthy().map(|()| context)
}

pub fn find(handle: usize) -> Status<Context> {
    Object::find(handle).or(Err(INVALID_CONTEXT))
}

pub fn find_or_bound(handle: usize) -> Status<Context> {
    if handle == 0 {
        bound()
    } else {
        find(handle)
    }
}

pub fn synchronise(context: Context) -> Status {
    capture::forbid_in_context(context)?;
    engine::wait(context, || context.busy_streams.load(SeqCst) == 0)
}

fn push(context: Context) {
    if let Some(previous) = CURRENT.replace(Some(context)) {
        let _ = BENEATH.try_with(|stack| stack.borrow_mut().push(previous));
    }
}

fn pop() -> Option<Context> {
    CURRENT.replace(
        BENEATH
            .try_with(|stack| stack.borrow_mut().pop())
            .ok()
            .flatten(),
    )
}

fn tear_down(context: Context) {
    export_table::run_destructors(context);
    engine::discard_work(context);
    memory::free_all(context);
    lock(&context.peers).clear();
    context.generation.fetch_add(1, SeqCst);
    context.active.store(false, SeqCst);
    context.sticky_error.store(0, SeqCst);
}

fn create(out: Out<usize>, flags: u32, device: i32) -> Status {
    let context = ContextState::create(device::get(device)?);
    out.set(context.handle())?;
    context.active.store(true, SeqCst);
    context.flags.store(flags, SeqCst);
    push(context);
    Ok(())
}

entry_points! {
    initialised [cuDevicePrimaryCtxRetain 7000] (out: Out<usize>, device: i32) {
        let context = device::get(device)?.primary();
        context.healthy()?;
        out.set(context.handle())?;
        context.retains.fetch_add(1, SeqCst);
        context.active.store(true, SeqCst);
        Ok(())
    }
    initialised [cuDevicePrimaryCtxRelease 7000, cuDevicePrimaryCtxRelease_v2 11000] (device: i32) {
        let context = device::get(device)?.primary();
        let before = context.retains.fetch_update(SeqCst, SeqCst, |count| count.checked_sub(1));
        if before.or(Err(INVALID_CONTEXT))? == 1 {
            tear_down(context);
        }
        Ok(())
    }
    initialised [cuDevicePrimaryCtxReset 7000, cuDevicePrimaryCtxReset_v2 11000] (device: i32) {
        tear_down(device::get(device)?.primary());
        Ok(())
    }
    initialised [cuDevicePrimaryCtxSetFlags 7000, cuDevicePrimaryCtxSetFlags_v2 11000] (device: i32, flags: u32) {
        device::get(device)?.primary().flags.store(flags, SeqCst);
        Ok(())
    }
    initialised [cuDevicePrimaryCtxGetState 7000] (device: i32, flags: Out<u32>, active: Out<i32>) {
        let context = device::get(device)?.primary();
        flags.set(context.flags.load(SeqCst)).and(active.set(context.active.load(SeqCst).into()))
    }
    initialised [cuCtxCreate_v2 3020] (out: Out<usize>, flags: u32, device: i32) { create(out, flags, device) }
    initialised [cuCtxCreate_v3 11040] (out: Out<usize>, _affinity: usize, _count: i32, flags: u32, device: i32) {
        create(out, flags, device)
    }
    initialised [cuCtxCreate_v4 12050] (out: Out<usize>, _params: usize, flags: u32, device: i32) { create(out, flags, device) }
    initialised [cuCtxDestroy_v2 4000] (handle: usize) {
        let context = find(handle)?;
        require(context != context.device.primary(), INVALID_CONTEXT)?;
        tear_down(context);
        context.destroy();
        if CURRENT.get() == Some(context) {
            pop();
        }
        Ok(())
    }
    initialised [cuCtxGetCurrent 4000] (out: Out<usize>) { out.set(CURRENT.get().map_or(0, Object::handle)) }
    initialised [cuCtxSetCurrent 4000] (handle: usize) {
        match handle {
            0 => drop(pop()),
            _ => CURRENT.set(Some(find(handle)?)),
        }
        Ok(())
    }
    initialised [cuCtxPushCurrent_v2 4000] (handle: usize) { find(handle).map(push) }
    initialised [cuCtxPopCurrent_v2 4000] (out: Out<usize>) {
        out.offer(pop().ok_or(INVALID_CONTEXT)?.handle());
        Ok(())
    }
    // Runtime 10.2 asks this of a primary context that it has made current but not yet retained.
    initialised [cuCtxGetDevice 2000] (device: Out<i32>) { device.set(CURRENT.get().ok_or(INVALID_CONTEXT)?.device.ordinal) }
    initialised [cuCtxGetDevice_v2 13000] (device: Out<i32>, context: usize) { device.set(find_or_bound(context)?.device.ordinal) }
    initialised [cuCtxGetFlags 7000] (flags: Out<u32>) { flags.set(bound()?.flags.load(SeqCst)) }
    initialised [cuCtxGetId 12000] (context: usize, id: Out<u64>) {
        let context = find_or_bound(context)?;
        id.set((context.handle() as u64) << 16 | context.generation.load(SeqCst))
    }
    initialised [cuCtxGetApiVersion 3020] (context: usize, version: Out<u32>) {
        require(find_or_bound(context)?.active.load(SeqCst), INVALID_CONTEXT)?;
        version.set(3020)
    }
    initialised [cuCtxSynchronize 2000] () { synchronise(bound()?) }
    initialised [cuCtxSynchronize_v2 13000] (context: usize) { synchronise(find_or_bound(context)?) }
    initialised [cuCtxGetLimit 3010] (value: Out<usize>, _limit: i32) { current().and(value.set(8 << 20)) }
    initialised [cuCtxSetLimit 3010] (_limit: i32, _value: usize) { current().map(drop) }
    initialised [cuCtxGetStreamPriorityRange 5050] (least: Out<i32>, greatest: Out<i32>) {
        current()?;
        least.offer(0);
        greatest.offer(-5);
        Ok(())
    }
    initialised [cuCtxEnablePeerAccess 4000] (peer: usize, _flags: u32) {
        let (context, peer) = (current()?, find(peer)?);
        require(context.device.ordinal != peer.device.ordinal, INVALID_DEVICE)?;
        require(context.device.reaches(peer.device), PEER_ACCESS_UNSUPPORTED)?;
        let mut peers = lock(&context.peers);
        require(!peers.contains(&peer), PEER_ACCESS_ALREADY_ENABLED)?;
        peers.push(peer);
        Ok(())
    }
    initialised [cuCtxDisablePeerAccess 4000] (peer: usize) {
        let (context, peer) = (current()?, find(peer)?);
        let mut peers = lock(&context.peers);
        let index = peers.iter().position(|&enabled| enabled == peer).ok_or(PEER_ACCESS_NOT_ENABLED)?;
        peers.remove(index);
        Ok(())
    }
}
