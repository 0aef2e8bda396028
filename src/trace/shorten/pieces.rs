//! Cuts one stack, sentence or path.
//!
//! Redaction comes later, so no cut may leave a part of something private that it would not know.

use std::ptr;

use crate::python::paths::FROM_STRING;
use crate::trace::redact::CUT;
use crate::trace::redact::forms::is_plain;
use crate::trace::redact::paths::base_name;
use crate::trace::{KeyFrames, PythonFrame};

/// The lines that matter and the `innermost` frames, with a marker for each run that is left out.
/// `None` if that is the whole stack.
pub fn stack(stack: &[PythonFrame], innermost: usize) -> Option<Vec<PythonFrame>> {
    let first_inner = stack.len().checked_sub(innermost.max(1))?;
    let key_frames = Vec::from_iter(KeyFrames::of(stack).all());
    // The first two frames tell `python -c` from generated code.
    let outer = if stack[0].file == FROM_STRING { 2 } else { 0 };
    let marker = PythonFrame::left_out();
    let (mut kept, mut has_cut) = (Vec::new(), false);
    for (at, frame) in stack.iter().enumerate() {
        if at < outer || at >= first_inner || key_frames.iter().any(|&key| ptr::eq(key, frame)) {
            kept.push(frame.clone());
        } else {
            has_cut |= *frame != marker;
            if kept.last() != Some(&marker) {
                kept.push(marker.clone());
            }
        }
    }
    has_cut.then_some(kept)
}

/// The beginning of a text that is longer than `most` bytes.
pub fn text(text: &str, most: usize) -> String {
    /// A path that holds spaces may have begun this many bytes before the cut.
    const PATH_REACH: usize = 256;
    let end = (0..=most).rfind(|&at| text.is_char_boundary(at));
    let start = &text[..end.unwrap_or(0)];
    let in_path = (start.match_indices(['/', '\\', '@']).map(|(at, _)| at))
        .find(|at| at + PATH_REACH >= start.len());
    let kept = match start[..in_path.unwrap_or(start.len())].rfind(' ') {
        Some(space) => &start[..=space],
        None if start.contains(['/', '\\', '@', ':', '.']) => "",
        None => start,
    };
    format!("{kept}{CUT}")
}

/// What stays of a path that is longer than `most` bytes. Half a path would end in a folder's name.
pub fn path(path: &str, most: usize) -> String {
    match base_name(path) {
        name if name.len() <= most && is_plain(path) => format!("{CUT}/{name}"),
        _ => CUT.into(),
    }
}
