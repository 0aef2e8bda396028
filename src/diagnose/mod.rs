//! Names the cause of a failure, by pure rules over recorded facts.
