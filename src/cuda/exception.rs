//! The exceptions that a GPU raises, as `cudadebugger.h` numbers them.

use super::error::{ASSERT, ILLEGAL_ADDRESS, LAUNCH_FAILED, MISALIGNED_ADDRESS};

const STACK_ERROR: i32 = 714;
const ILLEGAL_INSTRUCTION: i32 = 715;
const INVALID_ADDRESS_SPACE: i32 = 717;
const INVALID_PC: i32 = 718;

/// An exception's numbers, its description, and the error code that is nearest in meaning.
const EXCEPTIONS: [(&[u32], &str, i32); 16] = [
    (
        &[4, 25, 26, 27, 28],
        "illegal instruction",
        ILLEGAL_INSTRUCTION,
    ),
    (&[5], "address out of range", ILLEGAL_ADDRESS),
    (&[6], "misaligned address", MISALIGNED_ADDRESS),
    (
        &[7],
        "address in the wrong address space",
        INVALID_ADDRESS_SPACE,
    ),
    (&[8, 23, 24], "jump to an invalid address", INVALID_PC),
    (&[9, 33, 35], "stack overflow", STACK_ERROR),
    (&[10, 14, 30], "illegal address", ILLEGAL_ADDRESS),
    (&[12], "failed assertion", ASSERT),
    (&[17], "cluster address out of range", ILLEGAL_ADDRESS),
    (
        &[18, 34],
        "access to a block that is not in the cluster",
        LAUNCH_FAILED,
    ),
    (&[19], "overwritten stack", STACK_ERROR),
    (&[20], "illegal access to tensor memory", LAUNCH_FAILED),
    (&[21], "tensor memory that was not freed", LAUNCH_FAILED),
    (&[29], "illegal constant address", ILLEGAL_ADDRESS),
    (&[31], "wrong arrival at a barrier", LAUNCH_FAILED),
    (
        &[32],
        "uncorrectable error in a cluster's shared memory",
        LAUNCH_FAILED,
    ),
];

fn meaning(exception: u32) -> (&'static str, i32) {
    let row = EXCEPTIONS.iter().find(|row| row.0.contains(&exception));
    row.map_or(("unrecognised fault", LAUNCH_FAILED), |row| (row.1, row.2))
}

pub fn description(exception: u32) -> &'static str {
    meaning(exception).0
}

/// For when the driver ended the process before any call could return an error.
pub fn nearest_error(exception: u32) -> i32 {
    meaning(exception).1
}
