//! What every entry point does around its own work: the life cycle, refusals and the call log.

use crate::prelude::*;
use crate::{engine, logs, resolver};
use std::cell::Cell;

pub struct Entry {
    pub symbol: &'static str,
    /// The CUDA version that introduced this symbol.
    pub since: i32,
    pub address: fn() -> usize,
}

impl Entry {
    pub fn is_per_thread(&self) -> bool {
        self.symbol.ends_with("_ptsz") || self.symbol.ends_with("_ptds")
    }

    /// The name without its version and per-thread suffixes.
    pub fn base_name(&self) -> &'static str {
        self.symbol.split('_').next().unwrap_or(self.symbol)
    }

    pub fn is_named(&self, name: &str) -> bool {
        name == self.symbol || name == self.base_name()
    }
}

/// Declares a module's exports as `gate [symbol since, ...] (arguments) { body }`. The gate is
/// `anytime`, or `initialised` for calls that need `cuInit`.
macro_rules! entry_points {
    ($($gate:ident [$($symbol:ident $since:literal),+] $arguments:tt $body:block)*) => {
        $($(entry_points!(@export $gate $symbol $arguments $body);)+)*

        pub static ENTRIES: &[$crate::entry::Entry] = &[$($($crate::entry::Entry {
            symbol: stringify!($symbol),
            since: $since,
            address: || $symbol as *const () as usize,
        },)+)*];
    };
    (@export $gate:ident $symbol:ident ($($name:ident: $type:ty),*) $body:block) => {
        #[no_mangle]
        extern "C" fn $symbol($($name: $type),*) -> i32 {
            const PER_THREAD: bool = matches!(stringify!($symbol).as_bytes(), [.., b'_', b'p', b't', _, _]);
            let body = || -> Status { $crate::entry::$gate()?; $body };
            $crate::entry::call(stringify!($symbol), PER_THREAD, body)
        }
    };
}

/// What calls that need `cuInit` return: 3 before it and in a forked child, 4 after teardown.
pub static LIFE_CYCLE: AtomicI32 = AtomicI32::new(NOT_INITIALIZED);
/// Set when any setting needs to look at each call, so that the usual path tests one flag.
static SCRIPTED: AtomicBool = AtomicBool::new(false);

thread_local! {
    /// Whether the call in progress came through a `_ptsz` or `_ptds` symbol.
    pub static PER_THREAD_CALL: Cell<bool> = const { Cell::new(false) };
}

#[used]
#[link_section = ".init_array"]
static ON_LOAD: extern "C" fn() = on_load;

extern "C" fn on_load() {
    let all = settings();
    let counts_calls = all.faults.iter().any(|fault| fault.after_calls.is_some());
    let is_stub = all.init_error == STUB_LIBRARY;
    let names_calls = !all.refusals.is_empty() || !all.slow_calls.is_empty();
    SCRIPTED.store(
        all.log.is_some() || names_calls || counts_calls || is_stub,
        Relaxed,
    );
    resolver::withdraw_absent_symbols();
}

pub fn anytime() -> Status {
    Ok(())
}

pub fn initialised() -> Status {
    match LIFE_CYCLE.load(Relaxed) {
        0 => Ok(()),
        code => Err(code),
    }
}

#[inline]
pub fn call(symbol: &'static str, per_thread: bool, body: impl FnOnce() -> Status) -> i32 {
    PER_THREAD_CALL.set(per_thread);
    let scripted = SCRIPTED.load(Relaxed);
    let admitted = if scripted { admit(symbol) } else { Ok(()) };
    let code = to_code(admitted.and_then(|()| body()));
    if code != 0 {
        logs::note_error(symbol, code);
    }
    if scripted {
        logs::note_call(symbol, code);
    }
    code
}

fn admit(symbol: &str) -> Status {
    static COUNTS: OnceLock<Vec<AtomicU64>> = OnceLock::new();
    let all = settings();
    require(all.init_error != STUB_LIBRARY, STUB_LIBRARY)?;
    if initialised().is_ok() {
        engine::count_call();
    }
    let is_this = |call: &str| call == symbol || symbol.split('_').next() == Some(call);
    for (_, ms) in all.slow_calls.iter().filter(|(call, _)| is_this(call)) {
        std::thread::sleep(std::time::Duration::from_millis(*ms));
    }
    let counts = COUNTS.get_or_init(|| all.refusals.iter().map(|_| AtomicU64::new(0)).collect());
    for (refusal, count) in all.refusals.iter().zip(counts) {
        if is_this(&refusal.call) {
            let seen = count.fetch_add(1, SeqCst) + 1;
            require(refusal.nth.is_some_and(|nth| nth != seen), refusal.code)?;
        }
    }
    Ok(())
}
