//! What is known about CPython: structure offsets and line tables.
