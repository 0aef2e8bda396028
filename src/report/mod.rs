//! Renders traces for people.

mod hang;
mod location;
mod rows;
mod suspects;
pub mod terminal;
pub mod text;
