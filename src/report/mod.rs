//! Renders traces for people.
