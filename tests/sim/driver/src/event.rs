//! Events.

use crate::capture::{self, CapturePoint};
use crate::context::{self, Context, Owner};
use crate::engine::{self, Ticket, Work};
use crate::prelude::*;
use crate::stream::{self, StreamState};
use std::time::Instant;

const DISABLE_TIMING: u32 = 2;

struct Event {
    owner: Owner,
    record: Mutex<Record>,
    /// When the device passed the event; `None` if it was made without timing.
    time: Option<Arc<Mutex<Instant>>>,
}

#[derive(Clone)]
enum Record {
    Never,
    Queued(Option<Ticket>),
    Captured(CapturePoint),
}

impl Kind for Event {
    const TAG: u64 = u64::from_le_bytes(*b"event   ");
}

fn find(handle: usize) -> Status<(&'static Object<Event>, Context)> {
    let event = Object::<Event>::find(handle)?;
    Ok((event, event.owner.alive()?))
}

fn record(event: usize, stream: usize) -> Status {
    let (stream, (event, context)) = (stream::find(stream)?, find(event)?);
    require(context == stream.context(), INVALID_HANDLE)?;
    *lock(&event.record) = if capture::intercepts(stream)? {
        Record::Captured(capture::point(stream)?)
    } else {
        let stamp = |time: Arc<Mutex<Instant>>| {
            Work::Effect(Arc::new(move || *lock(&time) = Instant::now()))
        };
        Record::Queued(engine::submit(
            stream,
            event.time.clone().map_or(Work::Instant, stamp),
        ))
    };
    Ok(())
}

/// A test of whether the event has happened, for the calls that ask from the host.
fn completion(event: &Event) -> Status<impl Fn() -> bool> {
    let ticket = match &*lock(&event.record) {
        Record::Never => None,
        Record::Queued(ticket) => *ticket,
        Record::Captured(point) => return Err(capture::spoil_by_event(point)),
    };
    capture::forbid_unsafe_call()?;
    Ok(move || ticket.is_none_or(Ticket::reached))
}

fn time_of(handle: usize) -> Status<Instant> {
    let (event, context) = find(handle)?;
    require(
        !matches!(*lock(&event.record), Record::Never),
        INVALID_HANDLE,
    )?;
    engine::query(context, completion(event)?)?;
    Ok(*lock(event.time.as_ref().ok_or(INVALID_HANDLE)?))
}

entry_points! {
    initialised [cuEventCreate 2000] (out: Out<usize>, flags: u32) {
        let owner = Owner::of(context::current()?);
        let time = (flags & DISABLE_TIMING == 0).then(|| Arc::new(Mutex::new(Instant::now())));
        out.set(Object::create(Event { owner, record: Mutex::new(Record::Never), time }).handle())
    }
    initialised [cuEventDestroy_v2 4000] (event: usize) {
        let (event, context) = find(event)?;
        context.healthy().map(|()| event.recycle())
    }
    initialised [cuEventRecord 2000, cuEventRecord_ptsz 7000] (event: usize, stream: usize) { record(event, stream) }
    initialised [cuEventRecordWithFlags 11010, cuEventRecordWithFlags_ptsz 11010] (event: usize, stream: usize, _flags: u32) {
        record(event, stream)
    }
    initialised [cuEventQuery 2000] (event: usize) {
        let (event, context) = find(event)?;
        engine::query(context, completion(event)?)
    }
    initialised [cuEventSynchronize 2000] (event: usize) {
        let (event, context) = find(event)?;
        engine::wait(context, completion(event)?)
    }
    initialised [cuEventElapsedTime 2000, cuEventElapsedTime_v2 12080] (millis: Out<f32>, start: usize, end: usize) {
        millis.set(time_of(end)?.duration_since(time_of(start)?).as_secs_f32() * 1000.0)
    }
    initialised [cuCtxWaitEvent 12050] (context: usize, event: usize) {
        let context = context::find(context)?;
        context.healthy()?;
        let record = lock(&find(event)?.0.record).clone();
        if let Record::Captured(point) = &record {
            capture::spoil_by_event(point);
        }
        capture::forbid_in_context(context)?;
        if let Record::Queued(Some(ticket)) = record {
            engine::submit(StreamState::barrier(context), Work::After(ticket));
        }
        require(!matches!(record, Record::Captured(_)), STREAM_CAPTURE_UNSUPPORTED)
    }
    initialised [cuStreamWaitEvent 3020, cuStreamWaitEvent_ptsz 7000] (stream: usize, event: usize, flags: u32) {
        const EXTERNAL: u32 = 1;
        let stream = stream::find(stream)?;
        let record = lock(&find(event)?.0.record).clone();
        match (record, capture::intercepts(stream)?) {
            (Record::Captured(point), _) => capture::join(stream, &point),
            (Record::Queued(_), true) if flags & EXTERNAL == 0 => capture::spoil(stream, STREAM_CAPTURE_ISOLATION),
            (Record::Queued(Some(ticket)), false) => {
                engine::submit(stream, Work::After(ticket));
                Ok(())
            }
            _ => Ok(()),
        }
    }
}
