//! Python and native stacks.
