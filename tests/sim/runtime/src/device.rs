//! Choosing a device, and its properties.

use crate::driver;
use crate::prelude::*;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

static PRIMARY_CONTEXTS: [AtomicUsize; 64] = [const { AtomicUsize::new(0) }; 64];

/// The size of `cudaDeviceProp`, and for each field that is filled in, its offset and attribute.
const PROPERTIES_SIZE: usize = 1008;
const PROPERTIES: &[(usize, i32)] = &[
    (296, 8),   // sharedMemPerBlock
    (304, 12),  // regsPerBlock
    (308, 10),  // warpSize
    (312, 11),  // memPitch
    (320, 1),   // maxThreadsPerBlock
    (324, 2),   // maxThreadsDim[0]
    (328, 3),   // maxThreadsDim[1]
    (332, 4),   // maxThreadsDim[2]
    (336, 5),   // maxGridSize[0]
    (340, 6),   // maxGridSize[1]
    (344, 7),   // maxGridSize[2]
    (352, 9),   // totalConstMem
    (360, 75),  // major
    (364, 76),  // minor
    (368, 14),  // textureAlignment
    (376, 51),  // texturePitchAlignment
    (384, 16),  // multiProcessorCount
    (392, 19),  // canMapHostMemory
    (560, 31),  // concurrentKernels
    (564, 32),  // ECCEnabled
    (568, 33),  // pciBusID
    (584, 40),  // asyncEngineCount
    (588, 41),  // unifiedAddressing
    (592, 37),  // memoryBusWidth
    (596, 38),  // l2CacheSize
    (604, 39),  // maxThreadsPerMultiProcessor
    (608, 78),  // streamPrioritiesSupported
    (624, 81),  // sharedMemPerMultiprocessor
    (632, 82),  // regsPerMultiprocessor
    (636, 83),  // managedMemory
    (656, 89),  // concurrentManagedAccess
    (668, 95),  // cooperativeLaunch
    (672, 97),  // sharedMemPerBlockOptin
    (688, 106), // maxBlocksPerMultiProcessor
    (704, 99),  // hostRegisterSupported
    (720, 115), // memoryPoolsSupported
];

/// A bad ordinal is answered here, with no failing call to the driver.
fn checked(ordinal: i32) -> Status<i32> {
    require(
        (0..driver::device_count()?).contains(&ordinal),
        INVALID_DEVICE,
    )
    .map(|()| ordinal)
}

fn primary_context(ordinal: i32) -> Status<usize> {
    let slot = PRIMARY_CONTEXTS
        .get(checked(ordinal)? as usize)
        .ok_or(INVALID_DEVICE)?;
    let mut context = slot.load(SeqCst);
    if context == 0 {
        cu!(cuDevicePrimaryCtxRetain 7000, &mut context, ordinal)?;
        slot.store(context, SeqCst);
    }
    Ok(context)
}

fn select(ordinal: i32) -> Status {
    let context = primary_context(ordinal)?;
    cu!(cuCtxSetCurrent 4000, context)
}

fn has_context() -> Status<bool> {
    driver::device_count()?;
    let mut context = 0_usize;
    cu!(cuCtxGetCurrent 4000, &mut context).map(|()| context != 0)
}

pub fn in_context() -> Status {
    if has_context()? {
        Ok(())
    } else {
        select(0)
    }
}

pub fn current() -> Status<i32> {
    let mut ordinal = 0;
    if has_context()? {
        cu!(cuCtxGetDevice 2000, &mut ordinal)?;
    }
    Ok(ordinal)
}

entry_points! {
    anytime [cudaGetDeviceCount] (count: Out<i32>) { count.set(driver::device_count()?) }
    anytime [cudaSetDevice] (ordinal: i32) { select(ordinal) }
    anytime [cudaGetDevice] (ordinal: Out<i32>) { ordinal.set(current()?) }
    anytime [cudaDeviceGetAttribute] (value: usize, attribute: i32, ordinal: i32) {
        checked(ordinal)?;
        cu!(cuDeviceGetAttribute 2000, value, attribute, ordinal)
    }
    anytime [cudaDeviceGetPCIBusId] (id: usize, size: i32, ordinal: i32) {
        checked(ordinal)?;
        cu!(cuDeviceGetPCIBusId 4010, id, size, ordinal)
    }
    anytime [cudaGetDeviceProperties] (properties: Out<[u8; PROPERTIES_SIZE]>, ordinal: i32) {
        let (start, device) = (properties.address(), checked(ordinal)?);
        properties.set([0; PROPERTIES_SIZE])?;
        cu!(cuDeviceGetName 2000, start, 256, device)?;
        cu!(cuDeviceGetUuid 11040, start + 256, device)?;
        cu!(cuDeviceTotalMem 3020, start + 288, device)?;
        PROPERTIES.iter().try_for_each(|&(offset, attribute)| cu!(cuDeviceGetAttribute 2000, start + offset, attribute, device))
    }
    anytime [cudaDeviceCanAccessPeer] (can: usize, ordinal: i32, peer: i32) {
        checked(ordinal).and(checked(peer))?;
        cu!(cuDeviceCanAccessPeer 4000, can, ordinal, peer)
    }
    in_context [cudaDeviceEnablePeerAccess] (peer: i32, flags: u32) { cu!(cuCtxEnablePeerAccess 4000, primary_context(peer)?, flags) }
    in_context [cudaDeviceDisablePeerAccess] (peer: i32) { cu!(cuCtxDisablePeerAccess 4000, primary_context(peer)?) }
    in_context [cudaDeviceGetStreamPriorityRange] (least: usize, greatest: usize) { cu!(cuCtxGetStreamPriorityRange 5050, least, greatest) }
    in_context [cudaDeviceSynchronize] () { cu!(cuCtxSynchronize 13000, 0) }
    anytime [cudaDeviceReset] () {
        let ordinal = current()?;
        cu!(cuDevicePrimaryCtxReset 11000, ordinal)?;
        PRIMARY_CONTEXTS[ordinal as usize].store(0, SeqCst);
        select(ordinal)
    }
}
