//! Virtual memory management: address ranges, physical memory, and the mappings that join them.
//!
//! Physical memory is a shared anonymous mapping, and `cuMemMap` duplicates it, so its bytes last
//! from one mapping to the next and show through all of them. It belongs to a device, not to a
//! context, and outlives a reset.

use crate::context;
use crate::device::{self, Device};
use crate::memory::{self, Location, ON_DEVICE};
use crate::prelude::*;
use std::collections::BTreeMap;

const GRANULARITY: usize = 2 << 20;
const HOST_PAGE: usize = 4096;
/// `CU_MEM_ALLOCATION_TYPE_PINNED`.
const PINNED: i32 = 1;
/// `CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR`.
const FILE_DESCRIPTOR: u32 = 1;

/// The values of `CUmemAccess_flags`.
const NO_ACCESS: u32 = 0;
pub const READ: u32 = 1;
pub const READ_WRITE: u32 = 3;

/// `CUmemAllocationProp`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Properties {
    kind: i32,
    handle_types: u32,
    location: Location,
    windows_metadata: usize,
    flags: [u8; 8],
}

/// `CUmemAccessDesc`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Access {
    location: Location,
    flags: u32,
}

/// Freed when its last handle is released and its last mapping is gone.
struct Physical {
    bytes: usize,
    size: usize,
    device: &'static Device,
    properties: Properties,
}

impl Drop for Physical {
    fn drop(&mut self) {
        memory::unmap_pages(self.bytes, self.size);
        self.device.used_memory.fetch_sub(self.size, SeqCst);
    }
}

struct Mapping {
    size: usize,
    physical: Arc<Physical>,
    /// By device ordinal.
    access: BTreeMap<i32, u32>,
}

struct Space {
    /// Sizes, by start.
    reservations: BTreeMap<usize, usize>,
    mappings: BTreeMap<usize, Mapping>,
    /// One entry for each reference that the program holds.
    handles: Vec<Arc<Physical>>,
}

static SPACE: Mutex<Space> = Mutex::new(Space {
    reservations: BTreeMap::new(),
    mappings: BTreeMap::new(),
    handles: Vec::new(),
});

impl Space {
    fn reservation_at(&self, address: usize) -> Option<(usize, usize)> {
        let (&start, &size) = self.reservations.range(..=address).next_back()?;
        (address - start < size).then_some((start, size))
    }

    fn mapping_at(&self, address: usize) -> Status<(usize, &Mapping)> {
        let found = self.mappings.range(..=address).next_back();
        found
            .map(|(&start, mapping)| (start, mapping))
            .filter(|(start, mapping)| address - start < mapping.size)
            .ok_or(INVALID_VALUE)
    }

    fn is_unmapped(&self, start: usize, size: usize) -> bool {
        let last = self.mappings.range(..start + size).next_back();
        last.is_none_or(|(at, mapping)| at + mapping.size <= start)
    }

    /// The starts of the mappings that fill a range exactly, with no gap and none cut.
    fn whole_mappings(&self, start: usize, size: usize) -> Status<Vec<usize>> {
        let end = start.checked_add(size).ok_or(INVALID_VALUE)?;
        let (mut starts, mut next) = (Vec::new(), start);
        while next < end {
            starts.push(next);
            next += self.mappings.get(&next).ok_or(INVALID_VALUE)?.size;
        }
        require(size > 0 && next == end, INVALID_VALUE).map(|()| starts)
    }

    fn reference(&self, handle: usize) -> Status<usize> {
        let is_it = |physical: &Arc<Physical>| physical.bytes == handle;
        self.handles.iter().position(is_it).ok_or(INVALID_VALUE)
    }
}

/// These calls need no context, but a dead one answers them with its fault.
fn space() -> Status<MutexGuard<'static, Space>> {
    context::bound().map_or(Ok(()), |context| context.healthy())?;
    Ok(lock(&SPACE))
}

/// The start and size of the reserved range that holds an address.
pub fn reservation_at(address: usize) -> Option<(usize, usize)> {
    lock(&SPACE).reservation_at(address)
}

/// Every byte of a range must be mapped, with the `needed` access given to some device.
pub fn check_access(start: usize, size: usize, needed: u32) -> Status {
    let (space, mut next) = (lock(&SPACE), start);
    while next - start < size {
        let (at, mapping) = space.mapping_at(next)?;
        let mut granted = mapping.access.values();
        require(granted.any(|flags| flags & needed == needed), INVALID_VALUE)?;
        next = at + mapping.size;
    }
    Ok(())
}

fn device_at(location: Location) -> Status<&'static Device> {
    require(location.kind != 0, INVALID_VALUE)?;
    require(location.kind == ON_DEVICE, NOT_SUPPORTED)?;
    device::get(location.id)
}

fn device_for(properties: Properties) -> Status<&'static Device> {
    require(properties.kind == PINNED, INVALID_VALUE)?;
    require(
        properties.handle_types & !FILE_DESCRIPTOR == 0,
        NOT_SUPPORTED,
    )?;
    device_at(properties.location)
}

fn is_multiple(value: usize, unit: usize) -> bool {
    value & (unit - 1) == 0
}

fn reserve_range(size: usize, alignment: usize, hint: usize) -> Status<usize> {
    let padded = size.checked_add(alignment).ok_or(OUT_OF_MEMORY)?;
    let first = memory::map_pages(hint, padded, libc::PROT_NONE, libc::MAP_PRIVATE)?;
    let start = first.next_multiple_of(alignment);
    memory::unmap_pages(first, start - first);
    memory::unmap_pages(start + size, first + padded - (start + size));
    Ok(start)
}

fn duplicate(physical: &Physical, size: usize, address: usize) -> Status {
    let flags = libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED;
    // SAFETY: an old size of 0 makes a second view of shared pages, and the caller has checked
    // that it replaces only an unused part of a reservation.
    let placed = unsafe { libc::mremap(physical.bytes as _, 0, size, flags, address) };
    require(placed as usize == address, OUT_OF_MEMORY)
}

entry_points! {
    initialised [cuMemGetAllocationGranularity 10020] (out: Out<usize>, properties: In<Properties>, option: u32) {
        require(option <= 1, INVALID_VALUE)?;
        device_at(properties.get()?.location)?;
        out.set(GRANULARITY)
    }
    initialised [cuMemAddressReserve 10020] (out: Out<usize>, size: usize, alignment: usize, hint: usize, flags: u64) {
        let mut space = space()?;
        require(!out.is_null() && size > 0 && flags == 0, INVALID_VALUE)?;
        require(is_multiple(size | hint, HOST_PAGE) && alignment.count_ones() <= 1, INVALID_VALUE)?;
        let start = reserve_range(size, alignment.max(GRANULARITY), hint)?;
        space.reservations.insert(start, size);
        out.set(start)
    }
    initialised [cuMemAddressFree 10020] (start: usize, size: usize) {
        let mut space = space()?;
        require(space.reservations.get(&start) == Some(&size) && space.is_unmapped(start, size), INVALID_VALUE)?;
        space.reservations.remove(&start);
        memory::unmap_pages(start, size);
        Ok(())
    }
    initialised [cuMemCreate 10020] (out: Out<usize>, size: usize, properties: In<Properties>, flags: u64) {
        let (mut space, properties) = (space()?, properties.get()?);
        require(!out.is_null() && size > 0 && is_multiple(size, GRANULARITY) && flags == 0, INVALID_VALUE)?;
        let device = device_for(properties)?;
        device.take_memory(size)?;
        let bytes = memory::map_pages(0, size, libc::PROT_READ | libc::PROT_WRITE, libc::MAP_SHARED)?;
        space.handles.push(Arc::new(Physical { bytes, size, device, properties }));
        out.set(bytes)
    }
    initialised [cuMemRelease 10020] (handle: usize) {
        let mut space = space()?;
        let index = space.reference(handle)?;
        space.handles.swap_remove(index);
        Ok(())
    }
    initialised [cuMemRetainAllocationHandle 11000] (out: Out<usize>, address: usize) {
        let mut space = space()?;
        let physical = space.mapping_at(address)?.1.physical.clone();
        out.set(physical.bytes)?;
        space.handles.push(physical);
        Ok(())
    }
    initialised [cuMemGetAllocationPropertiesFromHandle 10020] (out: Out<Properties>, handle: usize) {
        let space = space()?;
        out.set(space.handles[space.reference(handle)?].properties)
    }
    initialised [cuMemMap 10020] (start: usize, size: usize, offset: usize, handle: usize, flags: u64) {
        let mut space = space()?;
        let physical = space.handles[space.reference(handle)?].clone();
        let (reserved, reserved_size) = space.reservation_at(start).ok_or(INVALID_VALUE)?;
        require(offset == 0 && flags == 0 && is_multiple(start | size, GRANULARITY), INVALID_VALUE)?;
        require((1..=physical.size.min(reserved + reserved_size - start)).contains(&size), INVALID_VALUE)?;
        require(space.is_unmapped(start, size), INVALID_VALUE)?;
        duplicate(&physical, size, start)?;
        memory::note_mapping(start, size, physical.device);
        space.mappings.insert(start, Mapping { size, physical, access: BTreeMap::new() });
        Ok(())
    }
    // Unlike a free, this does not wait for the work that uses the memory.
    initialised [cuMemUnmap 10020] (start: usize, size: usize) {
        let mut space = space()?;
        for start in space.whole_mappings(start, size)? {
            memory::forget(start);
            space.mappings.remove(&start);
        }
        memory::map_pages(start, size, libc::PROT_NONE, libc::MAP_PRIVATE | libc::MAP_FIXED).map(drop)
    }
    initialised [cuMemSetAccess 10020] (start: usize, size: usize, grants: In<Access>, count: usize) {
        let (mut space, grants) = (space()?, grants.to_vec(count)?);
        require(count > 0, INVALID_VALUE)?;
        let starts = space.whole_mappings(start, size)?;
        for grant in &grants {
            require([NO_ACCESS, READ, READ_WRITE].contains(&grant.flags), INVALID_VALUE)?;
            let user = device_at(grant.location)?;
            let mut owners = starts.iter().map(|start| space.mappings[start].physical.device);
            require(owners.all(|owner| owner.ordinal == user.ordinal || user.reaches(owner)), INVALID_DEVICE)?;
        }
        for (_, mapping) in space.mappings.range_mut(start..start + size) {
            mapping.access.extend(grants.iter().map(|grant| (grant.location.id, grant.flags)));
        }
        Ok(())
    }
    initialised [cuMemGetAccess 10020] (out: Out<u64>, location: In<Location>, address: usize) {
        let (space, user) = (space()?, device_at(location.get()?)?);
        let flags = space.mapping_at(address)?.1.access.get(&user.ordinal).copied();
        out.set(flags.unwrap_or(NO_ACCESS).into())
    }
}
