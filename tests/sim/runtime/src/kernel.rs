//! Registration, lazy loading as libraries, and launches by `CUkernel`.

use crate::device;
use crate::prelude::*;
use std::cell::RefCell;
use std::collections::BTreeMap;
use std::sync::{OnceLock, RwLock};

/// Its address is the handle that registration returns, which points at the wrapper's address.
#[repr(C)]
struct Fatbin {
    wrapper: usize,
    library: OnceLock<usize>,
}

/// A kernel or a variable.
struct Symbol {
    fatbin: &'static Fatbin,
    name: usize,
    kernel: OnceLock<usize>,
}

/// By the address of the host's stub or variable.
static SYMBOLS: RwLock<BTreeMap<usize, &'static Symbol>> = RwLock::new(BTreeMap::new());

#[repr(C)]
#[derive(Clone, Copy)]
struct RuntimeConfiguration {
    grid: Dim3,
    block: Dim3,
    shared: usize,
    stream: usize,
}

#[repr(C)]
#[derive(Clone, Copy)]
struct ExtendedConfiguration {
    base: RuntimeConfiguration,
    attributes: usize,
    attribute_count: u32,
}

/// `CUlaunchConfig`.
#[repr(C)]
struct DriverConfiguration {
    grid: Dim3,
    block: Dim3,
    shared: u32,
    stream: usize,
    attributes: usize,
    attribute_count: u32,
}

thread_local! {
    static PUSHED: RefCell<Vec<RuntimeConfiguration>> = const { RefCell::new(Vec::new()) };
}

fn load_once(slot: &OnceLock<usize>, load: impl FnOnce(&mut usize) -> Status) -> Status<usize> {
    if let Some(&handle) = slot.get() {
        return Ok(handle);
    }
    let mut handle = 0;
    load(&mut handle)?;
    Ok(*slot.get_or_init(|| handle))
}

impl Fatbin {
    fn library(&self) -> Status<usize> {
        load_once(
            &self.library,
            |library| cu!(cuLibraryLoadData 12000, library, self.wrapper, 0, 0, 0, 0, 0, 0),
        )
    }

    fn unload(&self) -> Status {
        self.library
            .get()
            .map_or(Ok(()), |&library| cu!(cuLibraryUnload 12000, library))
    }
}

fn symbol(address: usize) -> Option<&'static Symbol> {
    SYMBOLS.read().ok()?.get(&address).copied()
}

fn register(fatbin: &'static Fatbin, address: usize, name: usize) {
    if let Ok(mut symbols) = SYMBOLS.write() {
        symbols.insert(
            address,
            Box::leak(Box::new(Symbol {
                fatbin,
                name,
                kernel: OnceLock::new(),
            })),
        );
    }
}

fn kernel_of(stub: usize) -> Status<usize> {
    let symbol = symbol(stub).ok_or(INVALID_DEVICE_FUNCTION)?;
    load_once(
        &symbol.kernel,
        |kernel| cu!(cuLibraryGetKernel 12000, kernel, symbol.fatbin.library()?, symbol.name),
    )
}

/// Where a stub is expected, a kernel handle will do as well.
fn with_kernel(stub: usize, action: impl FnOnce(usize) -> Status) -> Status {
    match kernel_of(stub) {
        Err(INVALID_DEVICE_FUNCTION) => action(stub).map_err(|code| {
            if code == INVALID_HANDLE {
                INVALID_DEVICE_FUNCTION
            } else {
                code
            }
        }),
        kernel => action(kernel?),
    }
}

pub fn address_of_variable(variable: usize) -> Status<usize> {
    let (symbol, mut address) = (symbol(variable).ok_or(INVALID_SYMBOL)?, 0_usize);
    cu!(cuLibraryGetGlobal 12000, &mut address, 0, symbol.fatbin.library()?, symbol.name)
        .map(|()| address)
}

/// The runtime has its own code for a bad shape.
fn translate(status: Status, grid: Dim3, block: Dim3) -> Status {
    status.map_err(|code| {
        if code == INVALID_VALUE && !shape_fits(grid, block) {
            INVALID_CONFIGURATION
        } else {
            code
        }
    })
}

fn launch(
    kernel: usize,
    grid: Dim3,
    block: Dim3,
    arguments: usize,
    shared: usize,
    stream: usize,
) -> Status {
    let status = cu!(cuLaunchKernel 7000, kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, arguments, 0);
    translate(status, grid, block)
}

#[no_mangle]
extern "C" fn __cudaRegisterFatBinary(wrapper: usize) -> &'static Fatbin {
    Box::leak(Box::new(Fatbin {
        wrapper,
        library: OnceLock::new(),
    }))
}

#[no_mangle]
extern "C" fn __cudaRegisterFatBinaryEnd(_fatbin: &Fatbin) {}

#[no_mangle]
extern "C" fn __cudaUnregisterFatBinary(fatbin: &Fatbin) {
    // Symbols stay listed: a later library at the same addresses registers over them.
    let _ = fatbin.unload();
}

#[no_mangle]
extern "C" fn __cudaRegisterFunction(
    fatbin: &'static Fatbin,
    stub: usize,
    _function: usize,
    name: usize,
) {
    register(fatbin, stub, name);
}

#[no_mangle]
extern "C" fn __cudaRegisterVar(
    fatbin: &'static Fatbin,
    variable: usize,
    _address: usize,
    name: usize,
) {
    register(std::hint::black_box(fatbin), variable, name);
}

#[no_mangle]
extern "C" fn __cudaInitModule(fatbin: &Fatbin) -> bool {
    device::in_context().and_then(|()| fatbin.library()).is_ok()
}

entry_points! {
    anytime [__cudaPushCallConfiguration] (grid: Dim3, block: Dim3, shared: usize, stream: usize) {
        PUSHED.with_borrow_mut(|stack| stack.push(RuntimeConfiguration { grid, block, shared, stream }));
        Ok(())
    }
    anytime [__cudaPopCallConfiguration] (grid: Out<Dim3>, block: Out<Dim3>, shared: Out<usize>, stream: Out<usize>) {
        let pushed = PUSHED.with_borrow_mut(Vec::pop).ok_or(INVALID_CONFIGURATION)?;
        grid.set(pushed.grid).and(block.set(pushed.block)).and(shared.set(pushed.shared)).and(stream.set(pushed.stream))
    }
    in_context [__cudaGetKernel, cudaGetKernel] (kernel: Out<usize>, stub: usize) { kernel.set(kernel_of(stub)?) }
    in_context [__cudaLaunchKernel, __cudaLaunchKernel_ptsz]
    (kernel: usize, grid: Dim3, block: Dim3, arguments: usize, shared: usize, stream: usize) {
        launch(kernel, grid, block, arguments, shared, stream)
    }
    in_context [cudaLaunchKernel, cudaLaunchKernel_ptsz] (stub: usize, grid: Dim3, block: Dim3, arguments: usize, shared: usize, stream: usize) {
        with_kernel(stub, |kernel| launch(kernel, grid, block, arguments, shared, stream))
    }
    in_context [cudaLaunchCooperativeKernel, cudaLaunchCooperativeKernel_ptsz]
    (stub: usize, grid: Dim3, block: Dim3, arguments: usize, shared: usize, stream: usize) {
        let launch = |kernel| cu!(cuLaunchCooperativeKernel 9000, kernel, grid.x, grid.y, grid.z, block.x, block.y, block.z, shared, stream, arguments);
        translate(with_kernel(stub, launch), grid, block)
    }
    in_context [cudaLaunchKernelExC, cudaLaunchKernelExC_ptsz] (configuration: In<ExtendedConfiguration>, stub: usize, arguments: usize) {
        let ExtendedConfiguration { base: RuntimeConfiguration { grid, block, shared, stream }, attributes, attribute_count } = configuration.get()?;
        let mut configuration = DriverConfiguration { grid, block, shared: shared as u32, stream, attributes, attribute_count };
        translate(with_kernel(stub, |kernel| cu!(cuLaunchKernelEx 11060, &mut configuration, kernel, arguments, 0)), grid, block)
    }
    in_context [cudaFuncGetAttributes] (attributes: Out<[u8; 144]>, stub: usize) {
        const OFFSETS: [(usize, i32); 8] = [(0, 1), (8, 2), (16, 3), (24, 0), (28, 4), (32, 5), (36, 6), (44, 8)];
        let (start, device) = (attributes.address(), device::current()?);
        attributes.set([0; 144])?;
        with_kernel(stub, |kernel| {
            OFFSETS.iter().try_for_each(|&(offset, attribute)| cu!(cuKernelGetAttribute 12000, start + offset, attribute, kernel, device))
        })
    }
    in_context [cudaFuncSetAttribute] (stub: usize, attribute: i32, value: i32) {
        with_kernel(stub, |kernel| cu!(cuKernelSetAttribute 12000, attribute, value, kernel, device::current()?))
    }
    in_context [cudaOccupancyMaxActiveBlocksPerMultiprocessor, cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags]
    (blocks: usize, stub: usize, threads: i32, shared: usize) {
        with_kernel(stub, |kernel| cu!(cuOccupancyMaxActiveBlocksPerMultiprocessor 6050, blocks, kernel, threads, shared))
    }
    in_context [cudaGetSymbolAddress] (address: Out<usize>, variable: usize) { address.set(address_of_variable(variable)?) }
}
