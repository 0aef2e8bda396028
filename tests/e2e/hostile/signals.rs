//! Endings from where nothing may allocate.

use super::*;

fn interrupted(way: &str) -> Job {
    let job = host("interrupted_allocator.c").driver().job().arg(way);
    job.also_preload(host("locking_allocator.c").library())
        .time_limit(20)
}

#[test]
fn a_handler_that_interrupted_malloc_can_exit() {
    for way in ["plain", "profiling", "full-mask", "no-mask", "own-stack"] {
        assert_eq!(assert_unchanged(&interrupted(way)).code(), 5, "{way}");
    }
}

#[test]
fn an_allocator_can_abort() {
    assert_eq!(assert_unchanged(&interrupted("abort")).code(), 134);
}

#[test]
fn a_blocked_signal_is_not_taken_for_a_handler() {
    let source = r#"
        #include "hostile/hostile.h"
        int main(void) {
            CUdeviceptr memory;
            sigset_t blocked;
            sigemptyset(&blocked);
            sigaddset(&blocked, SIGQUIT);
            sigprocmask(SIG_BLOCK, &blocked, NULL);
            init_context(0);
            return cuMemAlloc_v2(&memory, 1ull << 50);
        }
    "#;
    let run = Host::inline("blocks.c", source).driver().job().preloaded();
    assert_eq!(run.failure()["error"]["code"], 2);
}
