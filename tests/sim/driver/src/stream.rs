//! Streams, and the work on them that is neither a kernel nor a copy.

use crate::context::{self, Context, Owner};
use crate::engine::{self, Work};
use crate::entry::PER_THREAD_CALL;
use crate::graph::Operation;
use crate::prelude::*;
use crate::{capture, memory};
use std::cell::{Cell, RefCell};

const LEGACY: usize = 1;
const THREAD_STREAM: usize = 2;
const NON_BLOCKING: u32 = 1;

pub type Stream = &'static Object<StreamState>;

pub struct StreamState {
    owner: Owner,
    flags: u32,
    priority: i32,
    legacy: bool,
    pub submitted: AtomicU64,
    pub finished: AtomicU64,
    pub capturing: AtomicBool,
}

impl Kind for StreamState {
    const TAG: u64 = u64::from_le_bytes(*b"stream  ");
}

impl StreamState {
    fn new(context: Context, flags: u32, priority: i32) -> Self {
        Self {
            owner: Owner::of(context),
            flags,
            priority,
            legacy: false,
            submitted: AtomicU64::new(0),
            finished: AtomicU64::new(0),
            capturing: AtomicBool::new(false),
        }
    }

    pub fn legacy(context: Context) -> Stream {
        Object::create(Self {
            legacy: true,
            ..Self::new(context, 0, 0)
        })
    }

    pub fn barrier(context: Context) -> Stream {
        context
            .barrier
            .get_or_init(|| Object::create(Self::new(context, NON_BLOCKING, 0)))
    }

    pub fn context(&self) -> Context {
        self.owner.context
    }

    pub fn is_blocking(&self) -> bool {
        self.flags & NON_BLOCKING == 0
    }

    pub fn is_legacy(&self) -> bool {
        self.legacy
    }
}

fn per_thread_stream(context: Context) -> Stream {
    thread_local! {
        static LAST: Cell<Option<Stream>> = const { Cell::new(None) };
        static ALL: RefCell<Vec<Stream>> = const { RefCell::new(Vec::new()) };
    }
    let belongs = |stream: &Stream| stream.owner == Owner::of(context);
    LAST.get().filter(belongs).unwrap_or_else(|| {
        let known = ALL
            .try_with(|all| all.borrow().iter().copied().find(belongs))
            .ok()
            .flatten();
        let stream = known.unwrap_or_else(|| {
            let stream = Object::create(StreamState::new(context, 0, 0));
            let _ = ALL.try_with(|all| all.borrow_mut().push(stream));
            stream
        });
        LAST.set(Some(stream));
        stream
    })
}

/// The stream that a handle means in the call in progress, even in a dead context.
fn resolve(handle: usize) -> Status<Stream> {
    match handle {
        0 if PER_THREAD_CALL.get() => context::bound().map(per_thread_stream),
        0 | LEGACY => context::bound().map(context::legacy_stream),
        THREAD_STREAM => context::bound().map(per_thread_stream),
        _ => Object::<StreamState>::find(handle)
            .and_then(|stream| stream.owner.alive().map(|_| stream)),
    }
}

pub fn find(handle: usize) -> Status<Stream> {
    let stream = resolve(handle)?;
    stream.context().healthy().map(|()| stream)
}

/// Queues work, or adds it to the graph that the stream is capturing.
pub fn issue(stream: Stream, node_type: i32, work: Work) -> Status {
    if capture::intercepts(stream)? {
        return capture::add(stream, Operation::Other(node_type, work));
    }
    engine::submit(stream, work);
    Ok(())
}

pub fn synchronise(stream: Stream) -> Status {
    capture::forbid_waiting_on(stream)?;
    engine::wait_for_stream(stream)
}

fn create(out: Out<usize>, flags: u32, priority: i32) -> Status {
    require(flags <= NON_BLOCKING, INVALID_VALUE)?;
    out.set(
        Object::create(StreamState::new(
            context::current()?,
            flags,
            priority.clamp(-5, 0),
        ))
        .handle(),
    )
}

fn write_value(stream: usize, address: usize, value: u64, wide: bool) -> Status {
    let stream = find(stream)?;
    memory::check_word(address, if wide { 8 } else { 4 })?;
    issue(
        stream,
        Operation::MEMORY_OPERATION,
        Work::Write {
            address,
            value,
            wide,
        },
    )
}

fn wait_value(stream: usize, address: usize, value: u32, flags: u32) -> Status {
    let stream = find(stream)?;
    memory::check_word(address, 4)?;
    let satisfied = move || {
        In::<u32>::at(address)
            .get()
            .is_ok_and(|actual| match flags & 3 {
                0 => actual.wrapping_sub(value) as i32 >= 0,
                1 => actual == value,
                2 => actual & value != 0,
                _ => !(actual | value) != 0,
            })
    };
    issue(
        stream,
        Operation::MEMORY_OPERATION,
        Work::Until(Arc::new(satisfied)),
    )
}

pub type HostFunction = Option<extern "C" fn(usize)>;

pub fn host_work(function: HostFunction, data: usize) -> Status<Work> {
    let function = function.ok_or(INVALID_VALUE)?;
    Ok(Work::Callback(Arc::new(move || function(data))))
}

entry_points! {
    initialised [cuStreamCreate 2000] (out: Out<usize>, flags: u32) { create(out, flags, 0) }
    initialised [cuStreamCreateWithPriority 5050] (out: Out<usize>, flags: u32, priority: i32) { create(out, flags, priority) }
    initialised [cuStreamDestroy_v2 4000] (stream: usize) {
        require(stream > THREAD_STREAM, INVALID_HANDLE)?;
        find(stream).map(Object::destroy)
    }
    initialised [cuStreamGetFlags 5050, cuStreamGetFlags_ptsz 7000] (stream: usize, out: Out<u32>) { out.set(find(stream)?.flags) }
    initialised [cuStreamGetPriority 5050, cuStreamGetPriority_ptsz 7000] (stream: usize, out: Out<i32>) {
        out.set(find(stream)?.priority)
    }
    initialised [cuStreamGetId 12000, cuStreamGetId_ptsz 12000] (stream: usize, out: Out<usize>) { out.set(find(stream)?.handle() >> 6) }
    initialised [cuStreamGetCtx 9020, cuStreamGetCtx_ptsz 9020] (stream: usize, out: Out<usize>) {
        out.set(find(stream)?.context().handle())
    }
    initialised [cuStreamGetCtx_v2 12050, cuStreamGetCtx_v2_ptsz 12050] (stream: usize, out: Out<usize>, green: Out<usize>) {
        green.offer(0);
        out.set(find(stream)?.context().handle())
    }
    initialised [cuStreamGetDevice 12080, cuStreamGetDevice_ptsz 12080] (stream: usize, out: Out<i32>) {
        out.set(find(stream)?.context().device.ordinal)
    }
    initialised [cuStreamSynchronize 2000, cuStreamSynchronize_ptsz 7000] (stream: usize) { synchronise(resolve(stream)?) }
    initialised [cuStreamQuery 2000, cuStreamQuery_ptsz 7000] (stream: usize) {
        let stream = find(stream)?;
        capture::forbid_waiting_on(stream)?;
        let tickets = engine::outstanding(stream);
        engine::query(stream.context(), || tickets.iter().all(|ticket| ticket.reached()))
    }
    initialised [cuLaunchHostFunc 10000, cuLaunchHostFunc_ptsz 10000] (stream: usize, function: HostFunction, data: usize) {
        issue(find(stream)?, Operation::HOST, host_work(function, data)?)
    }
    initialised [cuStreamAddCallback 5000, cuStreamAddCallback_ptsz 7000]
    (handle: usize, callback: Option<extern "C" fn(usize, i32, usize)>, data: usize, _flags: u32) {
        let (stream, callback) = (find(handle)?, callback.ok_or(INVALID_VALUE)?);
        capture::forbid_on(stream)?;
        issue(stream, Operation::HOST, Work::Callback(Arc::new(move || callback(handle, 0, data))))
    }
    initialised [cuStreamWriteValue32_v2 11070, cuStreamWriteValue32_v2_ptsz 11070] (stream: usize, address: usize, value: u32, _flags: u32) {
        write_value(stream, address, value.into(), false)
    }
    initialised [cuStreamWriteValue64_v2 11070, cuStreamWriteValue64_v2_ptsz 11070] (stream: usize, address: usize, value: u64, _flags: u32) {
        write_value(stream, address, value, true)
    }
    initialised [cuStreamWaitValue32_v2 11070, cuStreamWaitValue32_v2_ptsz 11070] (stream: usize, address: usize, value: u32, flags: u32) {
        wait_value(stream, address, value, flags)
    }
    // The unsuffixed memory operations are off by default.
    initialised [
        cuStreamWriteValue32 8000, cuStreamWriteValue32_ptsz 8000, cuStreamWriteValue64 9000, cuStreamWriteValue64_ptsz 9000,
        cuStreamWaitValue32 8000, cuStreamWaitValue32_ptsz 8000
    ] () { Err(NOT_SUPPORTED) }
}
