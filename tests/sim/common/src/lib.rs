//! What the three simulated libraries share: their settings and the types at the C edge.

pub mod abi;
pub mod codes;
pub mod dump;
pub mod settings;
