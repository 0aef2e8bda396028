//! The simulated driver's core dumps, and real programs' dumps joined to their traces.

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

#[test]
#[ignore = "needs the rig"]
fn a_triton_kernel_and_one_in_a_graph_get_their_device_line_and_python_line() {
    let line = |script, part| format!("{script}:{}", line_of(script, part).unwrap());
    let (triton, graph) = ("triton_add.py", "torch_graph_replay.py");
    for (script, fault, exact, device_line, python_line) in [
        (
            triton,
            Fault::kernel("add_one_kernel"),
            "add_one_kernel <<<(8,1,1), (128,1,1)>>> (exact)",
            line(triton, "tl.load"),
            line(triton, "add_one_kernel["),
        ),
        (
            graph,
            Fault::kernel("sigmoid").nth(2).at_source("Sigmoid.cu", 57),
            "(exact, in a graph)",
            "Sigmoid.cu:57".into(),
            line(graph, "torch.sigmoid"),
        ),
    ] {
        let Some(job) = rig::torch_2_11(script) else {
            return;
        };
        let run = armed(job.in_mode("async"))
            .env("CUDA_COREDUMP_GENERATION_FLAGS", "skip_abort")
            .sim(Sim::new().device(Device::sm(80)).fault(fault))
            .preloaded();
        let mut show = Job::new("sh").args(["-c", "cd \"$1\" && exec \"$0\" show"]);
        show = show.arg(cudatrace_binary()).arg(run.dir());
        (show.untraced().assert_success())
            .assert_stdout_has(exact)
            .assert_stdout_has(&format!("code     {device_line} in "))
            .assert_stdout_has(&format!("from     {python_line} in "));
    }
}
