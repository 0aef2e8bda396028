//! What Python was doing, which tells a program that cleans up from one that carries on.

/// An exception object. Python reuses addresses, so the type is compared too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exception {
    pub address: usize,
    pub type_address: usize,
}

/// One thread's state at one call. The default is a thread that runs no Python.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct PythonState {
    pub has_frames: bool,
    /// What an `except` or `finally` block, or the exit of a `with`, is running for.
    pub handling: Option<Exception>,
    /// The outermost frame is the program's main module. For an exit handler it is not.
    pub in_main_module: bool,
}

impl PythonState {
    /// Whether this is in a handler that began after `earlier`.
    pub(super) fn handles_exception_since(&self, earlier: &Self) -> bool {
        self.handling.is_some() && self.handling != earlier.handling
    }

    /// Whether the same thread has since left the main module, and so is shutting down.
    pub(super) fn has_left_main_module_since(&self, earlier: &Self) -> bool {
        earlier.in_main_module && !self.in_main_module
    }
}

/// The exception that ended the main module.
#[derive(Clone, Debug, Default)]
pub struct Uncaught {
    /// Itself, and those that it was explicitly raised from.
    pub causes: Vec<Exception>,
    /// Those that were merely being handled when one of these was raised.
    pub contexts: Vec<Exception>,
    /// The types of all of them.
    pub type_names: Vec<String>,
}

impl Uncaught {
    /// Whether it is made up of Python's own errors, as which no library raises a CUDA error.
    pub fn is_pythons_own(&self) -> bool {
        const OWN: [&str; 8] = [
            "AttributeError",
            "FileNotFoundError",
            "KeyError",
            "ModuleNotFoundError",
            "NameError",
            "TypeError",
            "UnboundLocalError",
            "ZeroDivisionError",
        ];
        !self.type_names.is_empty() && self.type_names.iter().all(|it| OWN.contains(&&**it))
    }
}
