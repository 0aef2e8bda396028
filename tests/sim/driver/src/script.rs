//! What the settings make a kernel or a copy do, in place of executing.

use crate::engine::{self, Work};
use crate::function::Code;
use crate::launch::Launch;
use crate::milestone::BLOCKED;
use crate::prelude::*;
use crate::stream::Stream;

#[derive(Default)]
struct Rendezvous {
    spinners: AtomicU64,
    peers: AtomicU64,
}

struct Counts {
    faults: Vec<AtomicU64>,
    kernels: Vec<Rendezvous>,
}

fn counts() -> &'static Counts {
    static COUNTS: OnceLock<Counts> = OnceLock::new();
    COUNTS.get_or_init(|| Counts {
        faults: settings()
            .faults
            .iter()
            .map(|_| AtomicU64::new(0))
            .collect(),
        kernels: settings()
            .kernels
            .iter()
            .map(|_| Rendezvous::default())
            .collect(),
    })
}

/// Whether any setting has to see this kernel's launches.
pub fn mentions(name: &str) -> bool {
    let in_name = |part: &Option<String>| part.as_ref().is_some_and(|part| name.contains(part));
    settings().faults.iter().any(|fault| in_name(&fault.kernel))
        || settings()
            .kernels
            .iter()
            .any(|kernel| name.contains(&kernel.name) || in_name(&kernel.spins_until))
}

/// The faults that count one launch. A graph keeps this, since arguments are gone by its replay.
pub struct Matches(Vec<usize>);

impl Matches {
    pub fn of(launch: &Launch, code: &Code) -> Self {
        if !code.scripted {
            return Self(Vec::new());
        }
        let argument_is = |(index, value): (usize, u32)| {
            launch
                .argument(code, index)
                .and_then(|start| In::at(start.address()).get())
                == Ok(value)
        };
        let matching = settings().faults.iter().enumerate().filter(|(_, fault)| {
            fault
                .kernel
                .as_ref()
                .is_some_and(|part| code.name().contains(part))
                && fault.argument.is_none_or(argument_is)
        });
        Self(matching.map(|(index, _)| index).collect())
    }
}

fn count_towards(index: usize) -> Option<Work> {
    let fault = &settings().faults[index];
    (counts().faults[index].fetch_add(1, SeqCst) + 1 == fault.nth).then_some(Work::Fault(fault))
}

pub fn next_copy_fault() -> Option<Work> {
    let copies =
        (0..settings().faults.len()).filter(|&index| settings().faults[index].kernel.is_none());
    copies.map(count_towards).fold(None, Option::or)
}

pub fn run(stream: Stream, code: &Code, launch: &Launch, matches: &Matches) {
    engine::submit(stream, Work::Instant);
    if !code.scripted {
        return;
    }
    for (kernel, rendezvous) in settings().kernels.iter().zip(&counts().kernels) {
        let is_peer = kernel
            .spins_until
            .as_ref()
            .is_some_and(|peer| code.name().contains(peer));
        let peers = rendezvous.peers.fetch_add(is_peer.into(), SeqCst) + u64::from(is_peer);
        if !code.name().contains(&kernel.name) {
            continue;
        }
        if let Some(duration) = kernel.duration {
            engine::submit(stream, Work::Lasting(duration));
        }
        if kernel.forever {
            engine::submit(stream, Work::Until(Arc::new(|| false)));
        }
        if kernel.until_blocked {
            engine::submit(stream, Work::Until(Arc::new(|| BLOCKED.is_reached())));
        }
        if kernel.spins_until.is_some() {
            // Kernels that are their own peers meet in pairs, as the two ranks of a collective do.
            let turn = rendezvous.spinners.fetch_add(1, SeqCst) + 1;
            let needed = if is_peer {
                peers.next_multiple_of(2)
            } else {
                turn.min(peers + 1)
            };
            engine::submit(
                stream,
                Work::Until(Arc::new(move || rendezvous.peers.load(SeqCst) >= needed)),
            );
        }
    }
    for fault in matches.0.iter().copied().filter_map(count_towards) {
        if let Work::Fault(fault) = fault {
            crate::core_dump::prepare(fault, stream, code, launch);
        }
        engine::submit(stream, fault);
    }
}
