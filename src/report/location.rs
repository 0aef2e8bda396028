//! Picks the one or two frames of a stack that a reader needs.

use super::text::{clip, short_path};
use crate::trace::redact::paths::base_name;
use crate::trace::{Call, Launch, NativeFrame, PythonFrame};

const WAITING: &str = " (the waiting thread's stack)";

/// The user's own line first, then the innermost frame if that is another.
pub fn of_launch(launch: &Launch) -> Vec<String> {
    python(
        &launch.python_stack,
        launch.python_stack_from_waiting_thread,
    )
}

/// As [`of_launch`], with native frames where there are no Python ones.
pub fn of_call(call: &Call) -> Vec<String> {
    if call.python_stack.is_empty() {
        return native(&call.native_stack);
    }
    python(&call.python_stack, call.python_stack_from_waiting_thread)
}

fn python(stack: &[PythonFrame], from_waiting_thread: bool) -> Vec<String> {
    let own = stack.iter().rfind(|frame| !frame.installed);
    let innermost = stack.last().filter(|frame| frame.installed);
    let mut lines: Vec<_> = own.into_iter().chain(innermost).map(python_line).collect();
    if let Some(first) = lines.first_mut().filter(|_| from_waiting_thread) {
        first.push_str(WAITING);
    }
    lines
}

fn python_line(frame: &PythonFrame) -> String {
    format!(
        "{}:{} in {}",
        short_path(&frame.file),
        frame.line,
        clip(&frame.function, 80)
    )
}

/// The innermost frame of the program's own code, and its caller.
fn native(stack: &[NativeFrame]) -> Vec<String> {
    let own = || stack.iter().rev().filter(|frame| !is_plumbing(frame));
    let with_source = own().filter(|frame| frame.file.is_some());
    let lines: Vec<_> = with_source.take(2).map(native_line).collect();
    if lines.is_empty() {
        return own().take(2).map(native_line).collect();
    }
    lines
}

/// The C library, CUDA's own layers, and the launch stubs that nvcc generates.
fn is_plumbing(frame: &NativeFrame) -> bool {
    let library = base_name(frame.library.as_deref().unwrap_or_default());
    let file = base_name(frame.file.as_deref().unwrap_or_default());
    let function = frame.function.as_deref().unwrap_or_default();
    [
        "libc.so",
        "libc-",
        "libcuda.so",
        "libcudart",
        "libpthread",
        "ld-linux",
    ]
    .iter()
    .any(|name| library.starts_with(name))
        || ["cuda_runtime.h", "device_functions.h"].contains(&file)
        || file.ends_with(".stub.c")
        || [
            "__device_stub_",
            "cudaLaunchKernel",
            "libcudart_static_",
            "__cudart",
            "cudart::",
        ]
        .iter()
        .any(|part| function.contains(part))
        || function == "_start"
}

fn native_line(frame: &NativeFrame) -> String {
    let place = match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{}:{line}", short_path(file)),
        _ => format!(
            "{}+{:#x}",
            short_path(frame.library.as_deref().unwrap_or("?")),
            frame.offset
        ),
    };
    match &frame.function {
        Some(function) => format!("{place} in {}", clip(function, 80)),
        None => place,
    }
}
