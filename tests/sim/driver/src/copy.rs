//! Copies and fills, which really move bytes, in stream order.

use crate::engine::{self, Work};
use crate::graph::Operation;
use crate::prelude::*;
use crate::virtual_memory::{self, READ, READ_WRITE};
use crate::{capture, memory, script, stream};

/// Checks a range, and says whether CUDA knows it. Unknown memory is pageable host memory.
fn is_known(address: usize, size: usize, access: u32) -> Status<bool> {
    require(address != 0, INVALID_VALUE)?;
    if virtual_memory::reservation_at(address).is_some() {
        return virtual_memory::check_access(address, size, access).map(|()| true);
    }
    let Some(found) = memory::containing(address) else {
        return Ok(false);
    };
    require(size <= found.start + found.size - address, INVALID_VALUE).map(|()| true)
}

fn on_device(address: usize, size: usize) -> Status<usize> {
    require(size == 0 || is_known(address, size, READ)?, INVALID_VALUE).map(|()| address)
}

fn move_bytes(to: usize, from: usize, size: usize) {
    // SAFETY: CUDA's ranges were checked, and the caller vouches for pageable ones.
    unsafe { std::ptr::copy(from as *const u8, to as *mut u8, size) };
}

fn copy(to: usize, from: usize, size: usize, stream: usize, asynchronous: bool) -> Status {
    let stream = stream::find(stream)?;
    if size == 0 {
        return Ok(());
    }
    let to_known = is_known(to, size, READ_WRITE)?;
    let from_known = is_known(from, size, READ)?;
    if !asynchronous {
        capture::forbid_waiting_on(stream)?;
    }
    if capture::intercepts(stream)? {
        return stream::issue(
            stream,
            Operation::COPY,
            Work::Effect(Arc::new(move || move_bytes(to, from, size))),
        );
    }
    let work = if from_known || engine::is_idle(stream.context()) {
        Work::Effect(Arc::new(move || move_bytes(to, from, size)))
    } else {
        // The caller may reuse a pageable source as soon as the call returns.
        let staged = In::<u8>::at(from).to_vec(size)?;
        Work::Effect(Arc::new(move || {
            move_bytes(to, staged.as_ptr() as usize, size)
        }))
    };
    let fault = if asynchronous {
        script::next_copy_fault()
    } else {
        None
    };
    engine::submit(stream, fault.unwrap_or(work));
    // A copy into pageable memory returns only when it is done, whatever its name says.
    if asynchronous && to_known {
        Ok(())
    } else {
        engine::wait_for_stream(stream)
    }
}

fn fill<T: Copy + Send + Sync + 'static>(
    address: usize,
    value: T,
    count: usize,
    stream: usize,
) -> Status {
    let stream = stream::find(stream)?;
    let size = count.saturating_mul(size_of::<T>());
    require(
        size == 0 || is_known(address, size, READ_WRITE)?,
        INVALID_VALUE,
    )?;
    let write =
        move || (0..count).for_each(|index| Out::at(address + index * size_of::<T>()).offer(value));
    stream::issue(stream, Operation::FILL, Work::Effect(Arc::new(write)))
}

/// One side of `CUDA_MEMCPY2D`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Plane {
    x: usize,
    y: usize,
    memory_type: u32,
    host: usize,
    device: usize,
    array: usize,
    pitch: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct Copy2d {
    from: Plane,
    to: Plane,
    width: usize,
    rows: usize,
}

impl Plane {
    fn row(&self, row: usize) -> usize {
        const HOST: u32 = 1;
        let start = if self.memory_type == HOST {
            self.host
        } else {
            self.device
        };
        start + (self.y + row) * self.pitch + self.x
    }
}

fn copy_rows(request: In<Copy2d>, stream: usize, asynchronous: bool) -> Status {
    let Copy2d {
        from,
        to,
        width,
        rows,
    } = request.get()?;
    (0..rows).try_for_each(|row| copy(to.row(row), from.row(row), width, stream, asynchronous))
}

entry_points! {
    initialised [cuMemcpy2D_v2 3020, cuMemcpy2D_v2_ptds 7000, cuMemcpy2DUnaligned_v2 3020, cuMemcpy2DUnaligned_v2_ptds 7000]
    (request: In<Copy2d>) { copy_rows(request, 0, false) }
    initialised [cuMemcpy2DAsync_v2 3020, cuMemcpy2DAsync_v2_ptsz 7000] (request: In<Copy2d>, stream: usize) {
        copy_rows(request, stream, true)
    }
    initialised [cuMemcpy 4000, cuMemcpy_ptds 7000] (to: usize, from: usize, size: usize) { copy(to, from, size, 0, false) }
    initialised [cuMemcpyHtoD_v2 3020, cuMemcpyHtoD_v2_ptds 7000] (to: usize, from: usize, size: usize) {
        copy(on_device(to, size)?, from, size, 0, false)
    }
    initialised [cuMemcpyDtoH_v2 3020, cuMemcpyDtoH_v2_ptds 7000] (to: usize, from: usize, size: usize) {
        copy(to, on_device(from, size)?, size, 0, false)
    }
    initialised [cuMemcpyDtoD_v2 3020, cuMemcpyDtoD_v2_ptds 7000] (to: usize, from: usize, size: usize) {
        copy(on_device(to, size)?, on_device(from, size)?, size, 0, true)
    }
    initialised [cuMemcpyPeer 4000, cuMemcpyPeer_ptds 7000] (to: usize, _to_context: usize, from: usize, _from_context: usize, size: usize) {
        copy(on_device(to, size)?, on_device(from, size)?, size, 0, true)
    }
    initialised [cuMemcpyAsync 4000, cuMemcpyAsync_ptsz 7000] (to: usize, from: usize, size: usize, stream: usize) {
        copy(to, from, size, stream, true)
    }
    initialised [cuMemcpyHtoDAsync_v2 3020, cuMemcpyHtoDAsync_v2_ptsz 7000] (to: usize, from: usize, size: usize, stream: usize) {
        copy(on_device(to, size)?, from, size, stream, true)
    }
    initialised [cuMemcpyDtoHAsync_v2 3020, cuMemcpyDtoHAsync_v2_ptsz 7000] (to: usize, from: usize, size: usize, stream: usize) {
        copy(to, on_device(from, size)?, size, stream, true)
    }
    initialised [cuMemcpyDtoDAsync_v2 3020, cuMemcpyDtoDAsync_v2_ptsz 7000] (to: usize, from: usize, size: usize, stream: usize) {
        copy(on_device(to, size)?, on_device(from, size)?, size, stream, true)
    }
    initialised [cuMemcpyPeerAsync 4000, cuMemcpyPeerAsync_ptsz 7000]
    (to: usize, _to_context: usize, from: usize, _from_context: usize, size: usize, stream: usize) {
        copy(on_device(to, size)?, on_device(from, size)?, size, stream, true)
    }
    initialised [cuMemsetD8_v2 3020, cuMemsetD8_v2_ptds 7000] (address: usize, value: u8, count: usize) { fill(address, value, count, 0) }
    initialised [cuMemsetD16_v2 3020, cuMemsetD16_v2_ptds 7000] (address: usize, value: u16, count: usize) { fill(address, value, count, 0) }
    initialised [cuMemsetD32_v2 3020, cuMemsetD32_v2_ptds 7000] (address: usize, value: u32, count: usize) { fill(address, value, count, 0) }
    initialised [cuMemsetD8Async 3020, cuMemsetD8Async_ptsz 7000] (address: usize, value: u8, count: usize, stream: usize) {
        fill(address, value, count, stream)
    }
    initialised [cuMemsetD16Async 3020, cuMemsetD16Async_ptsz 7000] (address: usize, value: u16, count: usize, stream: usize) {
        fill(address, value, count, stream)
    }
    initialised [cuMemsetD32Async 3020, cuMemsetD32Async_ptsz 7000] (address: usize, value: u32, count: usize, stream: usize) {
        fill(address, value, count, stream)
    }
}
