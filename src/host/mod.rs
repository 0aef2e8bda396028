//! Facts about this machine and its packages, for both the library and `doctor`.
