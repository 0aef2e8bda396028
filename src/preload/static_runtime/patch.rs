//! Putting a jump at the start of each function.

use super::Redirect;
use super::pages::{self, Trampolines};
use super::symbols::{self, Found, Function};
use crate::preload::arch::prologue::{self, FAR_JUMP_SIZE, NEAR_JUMP_SIZE};
use crate::preload::sys::elf_file::{self, ElfFile};

/// Room for one function's moved prologue and the jump to its redirect.
const SLOT_SIZE: usize = 128;

struct Jump {
    name: usize,
    address: usize,
    bytes: Vec<u8>,
}

/// Gives the names, as indices, of the functions that could not be patched. An error means that
/// nothing was changed.
pub fn apply(
    elf: &ElfFile,
    bias: usize,
    found: &[Found],
    redirect: &mut Redirect,
) -> Result<Vec<usize>, String> {
    let (functions, mut refused) = usable_functions(elf, bias, found);
    let addresses = || functions.iter().map(|(_, function)| function.address);
    let (Some(first), Some(last)) = (addresses().min(), addresses().max()) else {
        return Err("its code in memory is not what the file holds".into());
    };
    let code = first..last + FAR_JUMP_SIZE;
    let trampolines = Trampolines::near(&code, functions.len() * SLOT_SIZE)
        .map_err(|error| format!("no memory for trampolines: {error}"))?;
    let is_near = trampolines.reaches(&code);
    let overwritten = if is_near {
        NEAR_JUMP_SIZE
    } else {
        FAR_JUMP_SIZE
    };

    let (mut contents, mut jumps) = (Vec::new(), Vec::new());
    for &(name, Function { address, ref code }) in &functions {
        let original = trampolines.start + contents.len();
        let (pad, undo_pad) = prologue::landing_pad(code);
        let moved = prologue::relocate(code, address, pad.len() + overwritten, original).ok();
        let Some(moved) =
            moved.filter(|moved| moved.len() + undo_pad.len() + FAR_JUMP_SIZE <= SLOT_SIZE)
        else {
            refused.push(name);
            continue;
        };
        let Some(hook) = redirect(name, original) else {
            continue;
        };
        let way_to_hook = original + moved.len();
        let jump = prologue::near_jump(address + pad.len(), way_to_hook)
            .filter(|_| is_near)
            .unwrap_or_else(|| prologue::far_jump(way_to_hook));
        contents.extend([moved, undo_pad, prologue::far_jump(hook)].concat());
        contents.resize(contents.len().next_multiple_of(16), prologue::BREAKPOINT);
        let bytes = [pad, jump].concat();
        jumps.push(Jump {
            name,
            address,
            bytes,
        });
    }

    let forbidden = |error| format!("this system does not let a program change its code: {error}");
    if !jumps.is_empty() {
        let range = trampolines.start..trampolines.start + contents.len();
        trampolines.seal(&contents).map_err(forbidden)?;
        super::TRAMPOLINES.lock().push(range);
    }
    let protection = elf.code_protection();
    for (done, jump) in jumps.iter().enumerate() {
        // SAFETY: the function is in a read and execute segment, and the caller of `watch` found
        // no other thread running it. One that wakes meanwhile is a documented limit.
        match unsafe { pages::overwrite(jump.address, &jump.bytes, protection) } {
            Ok(()) => {}
            Err(error) if done == 0 => return Err(forbidden(error)),
            Err(_) => refused.push(jump.name),
        }
    }
    refused.sort_unstable();
    refused.dedup();
    Ok(refused)
}

/// The functions that are in memory as they are in the file, at their loaded addresses, and the
/// names of the others. A name with two bodies, or a body with two names, is among the others.
fn usable_functions(
    elf: &ElfFile,
    bias: usize,
    found: &[Found],
) -> (Vec<(usize, Function)>, Vec<usize>) {
    let segments = elf.segments();
    let (mut usable, mut refused) = (Vec::new(), Vec::new());
    for one in found {
        let clashes =
            |other: &&Found| other.name == one.name || other.symbol.st_value == one.symbol.st_value;
        let function = symbols::function(elf, &segments, &one.symbol)
            .filter(|_| found.iter().filter(clashes).count() == 1)
            .map(|function| Function {
                address: function.address.wrapping_add(bias),
                ..function
            })
            .filter(|function| {
                !function.code.is_empty()
                    && elf_file::is_in_memory(&function.code, function.address)
            });
        match function {
            Some(function) => usable.push((one.name, function)),
            None => refused.push(one.name),
        }
    }
    (usable, refused)
}
