//! The simulated driver's core dumps.

use std::os::unix::process::ExitStatusExt;

use crate::dump_reader::read;
use crate::support::*;

fn armed(job: Job) -> Job {
    job.env("CUDA_ENABLE_COREDUMP_ON_EXCEPTION", "1")
        .env("CUDA_COREDUMP_FILE", "core.%p")
}

fn dumps(run: &Outcome) -> Vec<Vec<u8>> {
    let names = run
        .files()
        .into_iter()
        .filter(|name| name.starts_with("core."));
    names
        .map(|name| std::fs::read(run.dir().join(name)).unwrap())
        .collect()
}

#[test]
fn the_driver_dumps_and_aborts_only_when_its_variables_ask() {
    let script = "import time\nfrom ctypes_driver import *\nlaunch(load('scale'))\n\
                  time.sleep(PAUSE)\nprint(cuda.cuCtxSynchronize())";
    let fault = Fault::kernel("scale").code(716).at_source("k.cu", 9);
    let job = |pause, fault| {
        python_on_driver(&script.replace("PAUSE", pause)).sim(Sim::new().fault(fault))
    };

    let unarmed = job("0", fault.clone()).untraced();
    assert_eq!((&*unarmed.stdout, dumps(&unarmed).len()), ("716\n", 0));

    for (job, signal) in [
        (job("0", fault.clone()), libc::SIGABRT),
        (
            job("600", fault.clone().after_ms(1).end_signal(libc::SIGKILL)),
            libc::SIGKILL,
        ),
    ] {
        let run = armed(job).untraced();
        assert_eq!(
            (run.status.signal(), &*run.stdout),
            (Some(signal), ""),
            "{run}"
        );
        let said = read(&dumps(&run)[0]).unwrap().fault.unwrap();
        assert_eq!((said.exception, said.thread), (Some(6), Some([31, 0, 0])));
        assert_eq!(said.source_frames[0].line, Some(9));
        assert!(dumps(&run)[0].len() > 1 << 20);
    }

    let flags = "skip_global_memory,skip_abort,skip_lunch";
    let run = armed(job("0", fault))
        .env("CUDA_COREDUMP_GENERATION_FLAGS", flags)
        .untraced();
    run.assert_success()
        .assert_stdout_has("716")
        .assert_stderr_has("flag skip_lunch");
    assert!(dumps(&run)[0].len() < 1 << 20);
}
