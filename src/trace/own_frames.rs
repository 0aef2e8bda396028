//! Finds the user's own lines in a stack.

use super::{NativeFrame, PythonFrame};

/// The innermost of the user's frames is often a helper that every call goes through, so it comes
/// with the innermost one from another of their files.
pub struct OwnFrames<'a, Frame> {
    pub innermost: &'a Frame,
    pub in_other_file: Option<&'a Frame>,
}

impl<'a> OwnFrames<'a, PythonFrame> {
    pub fn in_python(stack: &'a [PythonFrame]) -> Option<Self> {
        let mut own = stack.iter().rev().filter(|frame| !frame.installed);
        let innermost = own.next()?;
        Some(Self {
            innermost,
            in_other_file: own.find(|frame| frame.file != innermost.file),
        })
    }
}

impl<'a> OwnFrames<'a, NativeFrame> {
    /// `own` is innermost first. Only frames with a source line count.
    pub fn in_native(own: impl Iterator<Item = &'a NativeFrame>) -> Option<Self> {
        let mut own = own.filter(|frame| frame.file.is_some());
        let innermost = own.next()?;
        // The standard library's headers are compiled into the program, under every thread.
        let is_users = |file: &str| !file.contains("/include/c++/");
        Some(Self {
            innermost,
            in_other_file: own.find(|frame| {
                frame.file != innermost.file
                    && frame.library == innermost.library
                    && frame.file.as_deref().is_some_and(is_users)
            }),
        })
    }
}

impl<Frame> OwnFrames<'_, Frame> {
    pub fn on_one_line(&self, spell: impl Fn(&Frame) -> String) -> String {
        match self.in_other_file {
            Some(caller) => format!("{}, called from {}", spell(self.innermost), spell(caller)),
            None => spell(self.innermost),
        }
    }
}
