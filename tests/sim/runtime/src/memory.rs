//! Allocations and copies.

use crate::kernel;
use crate::prelude::*;

const HOST_TO_DEVICE: i32 = 1;
const DEVICE_TO_HOST: i32 = 2;
const DEVICE_TO_DEVICE: i32 = 3;

/// `cudaPointerAttributes`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct PointerAttributes {
    kind: i32,
    device: i32,
    device_pointer: usize,
    host_pointer: usize,
}

fn copy_async(to: usize, from: usize, size: usize, kind: i32, stream: usize) -> Status {
    match kind {
        HOST_TO_DEVICE => cu!(cuMemcpyHtoDAsync 7000, to, from, size, stream),
        DEVICE_TO_HOST => cu!(cuMemcpyDtoHAsync 7000, to, from, size, stream),
        DEVICE_TO_DEVICE => cu!(cuMemcpyDtoDAsync 7000, to, from, size, stream),
        _ => cu!(cuMemcpyAsync 7000, to, from, size, stream),
    }
}

entry_points! {
    in_context [cudaMalloc] (out: Out<usize>, size: usize) { if size == 0 { out.set(0) } else { cu!(cuMemAlloc 3020, out.address(), size) } }
    in_context [cudaMallocManaged] (out: usize, size: usize, flags: u32) { cu!(cuMemAllocManaged 6000, out, size, flags) }
    in_context [cudaMallocHost] (out: usize, size: usize) { cu!(cuMemHostAlloc 2020, out, size, 0) }
    in_context [cudaHostAlloc] (out: usize, size: usize, flags: u32) { cu!(cuMemHostAlloc 2020, out, size, flags) }
    in_context [cudaMallocAsync, cudaMallocAsync_ptsz] (out: usize, size: usize, stream: usize) { cu!(cuMemAllocAsync 11020, out, size, stream) }
    in_context [cudaFree] (address: usize) { if address == 0 { Ok(()) } else { cu!(cuMemFree 3020, address) } }
    in_context [cudaFreeHost] (address: usize) { cu!(cuMemFreeHost 2000, address) }
    in_context [cudaFreeAsync, cudaFreeAsync_ptsz] (address: usize, stream: usize) { cu!(cuMemFreeAsync 11020, address, stream) }
    in_context [cudaHostRegister] (address: usize, size: usize, flags: u32) { cu!(cuMemHostRegister 6050, address, size, flags) }
    in_context [cudaHostUnregister] (address: usize) { cu!(cuMemHostUnregister 4000, address) }
    in_context [cudaMemGetInfo] (free: usize, total: usize) { cu!(cuMemGetInfo 3020, free, total) }
    in_context [cudaMemPrefetchAsync, cudaMemPrefetchAsync_ptsz] (address: usize, size: usize, location: u64, flags: u32, stream: usize) {
        cu!(cuMemPrefetchAsync 12020, address, size, location, flags, stream)
    }
    in_context [cudaPointerGetAttributes] (out: Out<PointerAttributes>, address: usize) {
        const MANAGED: i32 = 3;
        let (mut found, mut managed) = (PointerAttributes::default(), 0);
        let mut outs = [
            &raw mut found.kind as usize, &raw mut found.device as usize, &raw mut found.device_pointer as usize,
            &raw mut found.host_pointer as usize, &raw mut managed as usize,
        ];
        cu!(cuPointerGetAttributes 7000, 5, &mut [2_i32, 9, 3, 4, 8], &mut outs, address)?;
        out.set(PointerAttributes { kind: if managed == 0_i32 { found.kind } else { MANAGED }, ..found })
    }
    in_context [cudaMemcpy, cudaMemcpy_ptds] (to: usize, from: usize, size: usize, kind: i32) {
        match kind {
            HOST_TO_DEVICE => cu!(cuMemcpyHtoD 7000, to, from, size),
            DEVICE_TO_HOST => cu!(cuMemcpyDtoH 7000, to, from, size),
            DEVICE_TO_DEVICE => cu!(cuMemcpyDtoD 7000, to, from, size),
            _ => cu!(cuMemcpy 7000, to, from, size),
        }
    }
    in_context [cudaMemcpyAsync, cudaMemcpyAsync_ptsz] (to: usize, from: usize, size: usize, kind: i32, stream: usize) {
        copy_async(to, from, size, kind, stream)
    }
    in_context [cudaMemcpy2DAsync] (to: usize, to_pitch: usize, from: usize, from_pitch: usize, width: usize, rows: usize, kind: i32, stream: usize) {
        (0..rows).try_for_each(|row| copy_async(to + row * to_pitch, from + row * from_pitch, width, kind, stream))
    }
    in_context [cudaMemcpyPeerAsync] (to: usize, _to_device: i32, from: usize, _from_device: i32, size: usize, stream: usize) {
        copy_async(to, from, size, DEVICE_TO_DEVICE, stream)
    }
    in_context [cudaMemcpyToSymbol] (variable: usize, from: usize, size: usize, offset: usize) {
        cu!(cuMemcpy 7000, kernel::address_of_variable(variable)? + offset, from, size)
    }
    in_context [cudaMemset, cudaMemset_ptds] (address: usize, value: i32, size: usize) { cu!(cuMemsetD8 7000, address, value & 0xff, size) }
    in_context [cudaMemsetAsync, cudaMemsetAsync_ptsz] (address: usize, value: i32, size: usize, stream: usize) {
        cu!(cuMemsetD8Async 7000, address, value & 0xff, size, stream)
    }
}
