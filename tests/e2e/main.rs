//! End-to-end tests, one file for each behaviour. `support` explains how to write one.

// Each helper is there for whichever tests need it.
#[allow(dead_code, unused_imports)]
mod support;

mod call_log;
mod causes;
mod contexts;
mod coverage;
mod doctor;
mod driver_users;
mod exports;
mod gpu_check;
mod graphs;
mod hangs;
mod hook_table;
mod hostile;
mod inspect;
mod inspect_nvidia;
mod inspect_properties;
mod inspect_samples;
mod installing;
mod launch_blocking;
mod launch_forms;
mod namesakes;
mod narrowing;
mod optional_calls;
mod paddle;
mod privacy;
mod python_stacks;
mod pytorch;
mod races;
mod real_driver;
mod rig_driver;
mod rig_frameworks;
mod run_command;
mod run_command_verdict;
mod schedules;
mod selftest;
mod show;
mod static_patching;
mod torchrun;
mod two_runtimes;
mod unsynchronised;
mod virtual_memory;
mod waiting_work;
mod what_is_reported;
