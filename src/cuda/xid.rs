//! Xids, the numbers that NVIDIA's kernel module gives to errors on a GPU.

/// A failure of the hardware, which no program causes.
#[derive(Clone, Copy)]
pub struct Damage {
    pub summary: &'static str,
    /// Otherwise the GPU confined it to the process that the line names.
    pub reaches_everyone: bool,
}

pub fn damage(xid: u32) -> Option<Damage> {
    const MEMORY: &str = "the GPU's memory had an error that ECC could not correct";
    let (summary, reaches_everyone) = match xid {
        48 | 95 => (MEMORY, true),
        94 => (MEMORY, false),
        79 => ("the GPU has fallen off the bus", true),
        _ => return None,
    };
    Some(Damage {
        summary,
        reaches_everyone,
    })
}
