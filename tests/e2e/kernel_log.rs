//! NVIDIA's lines in the kernel log, for which a file stands in.

use crate::support::*;

const FIRST_NAMESPACE: &str = "4026531836";

/// Has `live` and `freed` memory, takes `steps`, which can `log` lines, and then meets a fault.
fn logging(steps: &str) -> Job {
    let script = format!(
        r#"import os, time; from ctypes_driver import *
def make(size, out=ctypes.c_size_t()):
    cuda.cuMemAlloc_v2(ctypes.byref(out), ctypes.c_size_t(size)); return out.value
def log(text, pid=os.getpid(), bus=1, level=4, age=0):
    stamp = int((time.monotonic() - age) * 1e6)
    with open('kmsg', 'a') as file:
        print(f'{{level}},9,{{stamp}},-;NVRM: Xid (PCI:0000:{{bus:02x}}:00): ' + text.replace('PID', f'pid={{pid}}'), file=file)
def page(address, **rest):
    address &= ~4095; print(f'{{address:x}} {{address}}')
    log(f'31, PID, name=python, MMU Fault: faulted @ 0x{{address >> 32:x}}_{{address & 0xffffffff:08x}}. Fault is of type FAULT_PDE ACCESS_TYPE_VIRT_WRITE', **rest)
live = make(1 << 20)
freed = make(4 << 20)
{steps}
launch(load('scale'))"#
    );
    python_on_driver(&script)
        .also_preload(Host::new("kernel_log.c").library())
        .env("PID_NAMESPACE", FIRST_NAMESPACE)
        .sim(Sim::new().fault(Fault::kernel("scale")))
}

#[test]
fn our_faulting_page_is_set_beside_the_allocations_and_its_address_is_not_kept() {
    let free = "cuda.cuMemFree_v2(ctypes.c_size_t(freed))";
    for (steps, place, row) in [
        (
            format!("{free}; page(freed + 8192)"),
            "freed",
            "into a freed allocation of 4.0 MiB\n           made at script.py:3 in make\n           freed at script.py:13",
        ),
        (
            "page(live + 8192)".into(),
            "live",
            "into a live allocation of 1.0 MiB",
        ),
        (
            "page(max(live + (1 << 20), freed + (4 << 20)) + 8192)".into(),
            "past-end",
            "bytes past the end of a live allocation",
        ),
        ("page(1 << 60)".into(), "elsewhere", "near no allocation"),
    ] {
        let run = logging(&steps).preloaded();
        run.assert_stderr_has("Xid 31 for this process: a page fault on a write")
            .assert_stderr_has(row);
        let failure = run.failure();
        assert_eq!(failure["device_fault"]["page"]["place"], place);
        assert_eq!(
            failure["diagnosis"]["cause"] == "use-after-free",
            place == "freed"
        );
        let trace = run.trace().to_string();
        assert!(
            run.stdout
                .split_whitespace()
                .all(|address| !trace.contains(address))
        );
    }
    let run = logging("page(16)").preloaded();
    run.assert_stderr_has("as for a null pointer");
}

#[test]
fn damage_to_our_gpu_is_the_hardwares_fault() {
    for (pid, certainty) in [("os.getpid()", "proven"), ("1", "likely")] {
        let job = logging(&format!(
            "log('79, PID, GPU has fallen off the bus.', pid={pid})"
        ));
        let diagnosis = &job.preloaded().failure()["diagnosis"];
        assert_eq!(diagnosis["cause"], "hardware");
        assert_eq!(diagnosis["certainty"], certainty);
    }
}

#[test]
fn no_other_line_is_taken_for_ours_and_a_closed_log_is_not_mentioned() {
    let others = "page(live, pid=1); page(live, bus=2); page(live, level=12)\n\
                  log('79, PID', age=time.monotonic()); log('48, PID', bus=2)";
    for job in [
        logging(others),
        logging("page(live)").env("PID_NAMESPACE", "4026532999"),
        logging("pass"),
    ] {
        let run = job.preloaded();
        assert!(run.failure()["device_fault"].is_null(), "{run}");
        assert!(
            !run.stderr.contains("Xid") && !run.stderr.contains("kmsg"),
            "{run}"
        );
    }
}
