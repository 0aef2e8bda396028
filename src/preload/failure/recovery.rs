//! Which later success shows that a program got what a failed call had denied it.
//!
//! Any success will not do: a program that is failing still makes calls, to clean up.

use std::ptr;

use super::Incident;
use crate::cuda::error;
use crate::preload::hooks::Hook;
use crate::preload::hooks::request::{MemoryRequest, Request};
use crate::preload::loader::object;
use crate::preload::recorder::history::Site;
use crate::preload::stack::python::StackId;

/// A program that falls back to a smaller batch or workspace still asks for a good part of it.
const FALLBACK_IS_AT_LEAST_ONE_IN: u64 = 4;

pub enum Recovery {
    /// Memory of a comparable size, in the same place.
    Allocation(Memory),
    /// The call was about one module, stream or graph, so it says little that it works for another,
    /// unless the same line is trying again.
    SameCallFrom(Line),
    SameCall,
}

#[derive(Clone, Copy)]
pub struct Memory {
    pub bytes: u64,
    pub on_host: bool,
    pub device: Option<u32>,
}

/// A call that worked.
pub struct Success {
    pub hook: &'static Hook,
    pub allocated: Option<Memory>,
    /// Taken only when it is needed.
    pub line: Option<Line>,
}

/// Where a call was made.
#[derive(PartialEq)]
pub enum Line {
    /// It decides alone, because an interpreter's own frames change as it optimises a loop.
    Python(StackId),
    Native(Vec<usize>),
}

impl Recovery {
    pub fn of(request: &Request, incident: &Incident) -> Self {
        let failure = &incident.failure;
        if let Some(memory) = &failure.facts.memory {
            return Self::Allocation(Memory {
                bytes: memory.asked_bytes,
                on_host: memory.on_host,
                device: failure.device,
            });
        }
        match request {
            _ if error::is_startup(failure.error.code) => Self::SameCall,
            Request::Code(_)
            | Request::Register(_)
            | Request::Queue { .. }
            | Request::Wait(_)
            | Request::RecordEvent { .. }
            | Request::Graph(_)
            | Request::Memory(MemoryRequest::Adopt { .. } | MemoryRequest::Free { .. }) => {
                Self::SameCallFrom(Line::of(&incident.site))
            }
            _ => Self::SameCall,
        }
    }

    /// `hook` is the call that failed.
    pub fn is_shown_by(&self, success: &Success, hook: &Hook) -> bool {
        match self {
            Self::Allocation(asked) => success.allocated.is_some_and(|got| got.stands_in(asked)),
            Self::SameCall => ptr::eq(success.hook, hook),
            Self::SameCallFrom(line) => {
                ptr::eq(success.hook, hook) && success.line.as_ref() == Some(line)
            }
        }
    }
}

impl Memory {
    fn stands_in(&self, asked: &Self) -> bool {
        let devices = self.device.zip(asked.device).filter(|_| !asked.on_host);
        self.on_host == asked.on_host
            && devices.is_none_or(|(got, asked)| got == asked)
            && self.bytes >= asked.bytes / FALLBACK_IS_AT_LEAST_ONE_IN
    }
}

impl Line {
    pub fn of(site: &Site) -> Self {
        if site.python != StackId::default() {
            return Self::Python(site.python);
        }
        let is_ours =
            |address: &usize| object::containing(*address, |it| it.is_ours()) == Some(true);
        Self::Native(site.native.innermost_first().skip_while(is_ours).collect())
    }
}
