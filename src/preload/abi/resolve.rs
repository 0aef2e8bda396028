//! Finds the function that a caller would have reached if cudatrace were not loaded.

use std::collections::VecDeque;
use std::ffi::{CStr, CString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use super::hook::{Hook, Layer};
use super::{arrival, lookup};
use crate::preload::sys::object::{self, Object};

pub const DRIVER_SONAME: &CStr = c"libcuda.so.1";
const OWN_SONAME: &CStr = c"libcudatrace.so";

/// As the loader binds an import of `caller`: the global scope first, then its own dependencies.
pub fn for_caller(caller: Object, hook: &Hook, version: Option<&CStr>) -> Option<usize> {
    global(hook, version).or_else(|| among_dependencies(caller, hook, version))
}

/// Whether `RTLD_DEEPBIND`, which searches in the other order, would give another function.
pub fn depends_on_scope(caller: Object, hook: &Hook, version: Option<&CStr>) -> bool {
    global(hook, version).is_some_and(|global| {
        among_dependencies(caller, hook, version).is_some_and(|own| own != global)
    })
}

/// For a caller that is unknown, or that leans on a library loaded along with it.
pub fn anywhere(hook: &Hook, version: Option<&CStr>) -> Option<usize> {
    // A preload ahead of ours is the caller here, and calling it back would never end.
    let (mut is_past_us, mut found) = (false, Vec::new());
    object::for_each(|object| {
        is_past_us |= arrival::is_at_our_place(object);
        found.extend(defined_in(object, hook, version).filter(|_| is_past_us));
    });
    match found[..] {
        // Asking the loader would clear the program's `dlerror`.
        [only] => Some(only),
        _ => global(hook, version).or(found.first().copied()),
    }
}

/// Whether `RTLD_NEXT` would succeed for `caller` only because of our export.
pub fn only_ours_follows(caller: usize, hook: &Hook) -> bool {
    let mut is_past_caller = false;
    let ours_is_next = object::find_map(|object| {
        let follows = is_past_caller;
        is_past_caller |= object.contains(caller);
        match object.is_ours() {
            true => Some(follows),
            false => defined_in(object, hook, None)
                .filter(|_| follows)
                .map(|_| false),
        }
    });
    ours_is_next == Some(true) && global(hook, None).is_none()
}

/// The definition that follows ours in the global scope.
pub fn global(hook: &Hook, version: Option<&CStr>) -> Option<usize> {
    if arrival::was_late() {
        return beside_unhooked_function(hook, version);
    }
    let name = CString::new(hook.name).ok()?;
    let next = lookup::after_ours(&name, None)?;
    // The loader lets an unversioned definition, such as another preload's, satisfy any version.
    let satisfies = |object: Object| defined_in(object, hook, version).is_some();
    if version.is_none() || object::containing(next, satisfies) == Some(true) {
        return Some(next);
    }
    lookup::after_ours(&name, version)
}

/// For a library that was opened late, `RTLD_NEXT` searches only its own dependencies. But a
/// function that we do not export shows which copy of CUDA the global scope has.
fn beside_unhooked_function(hook: &Hook, version: Option<&CStr>) -> Option<usize> {
    let unhooked = match hook.layer {
        Layer::Driver => c"cuDriverGetVersion",
        Layer::Runtime => c"cudaGetErrorString",
    };
    let neighbour = lookup::in_global_scope(unhooked, version)?;
    object::containing(neighbour, |object| defined_in(object, hook, version))?
}

/// Whether the loader binds this name to us, and not to the program or an earlier preload.
pub fn is_bound_to_us(hook: &Hook) -> bool {
    ahead_of_us(hook.name.as_bytes()).is_none()
}

/// The program's definition, or an earlier preload's. `RTLD_DEFAULT` cannot find it for us: this
/// library is linked to search itself first.
pub fn ahead_of_us(name: &[u8]) -> Option<usize> {
    object::find_map(|object| match arrival::is_at_our_place(object) {
        true => Some(None),
        false => Some(Some(object.symbols()?.definition(name)?.address)),
    })?
}

/// Whether this library was loaded twice, under two paths, and this is not the first.
pub fn follows_another_copy() -> bool {
    let is_other = object::find_map(|object| {
        let is_copy = object.symbols()?.soname() == Some(OWN_SONAME);
        is_copy.then(|| !object.is_ours())
    });
    is_other == Some(true)
}

fn defined_in(object: Object, hook: &Hook, version: Option<&CStr>) -> Option<usize> {
    let definition = object.symbols()?.definition(hook.name.as_bytes())?;
    let fits = version
        .zip(definition.version)
        .is_none_or(|(wanted, defined)| wanted == defined);
    (fits && !object.is_ours()).then_some(definition.address)
}

/// Breadth first, as the loader searches.
fn among_dependencies(caller: Object, hook: &Hook, version: Option<&CStr>) -> Option<usize> {
    let mut seen = Vec::new();
    let mut queue = VecDeque::new();
    let mut search = |object: Object, queue: &mut VecDeque<CString>| {
        for needed in object.symbols()?.needed() {
            if !seen.iter().any(|name: &CString| name.as_c_str() == needed) {
                seen.push(needed.to_owned());
                queue.push_back(needed.to_owned());
            }
        }
        defined_in(object, hook, version)
    };
    let mut found = search(caller, &mut queue);
    while let (None, Some(name)) = (found, queue.pop_front()) {
        found = object::find_map(|object| {
            answers_to(object, &name).then(|| search(object, &mut queue))
        })
        .flatten();
    }
    found
}

pub fn answers_to(object: Object, needed: &CStr) -> bool {
    let is_needed = |name: &std::ffi::OsStr| name.as_bytes() == needed.to_bytes();
    is_needed(object.name())
        || Path::new(object.name()).file_name().is_some_and(is_needed)
        || object.symbols().and_then(|symbols| symbols.soname()) == Some(needed)
}

/// Whether `address` is, at present, some object's export of this function.
pub fn is_definition(hook: &Hook, address: usize) -> bool {
    object::containing(address, |object| defined_in(object, hook, None)).flatten() == Some(address)
}
