//! A trace stays small enough to attach and to open, whatever the program did.

use crate::support::*;

#[test]
fn every_deep_candidate_keeps_its_line_in_a_small_trace() {
    let script = r#"
from ctypes_driver import *
layer = load("layer")
def define(source, file):
    exec(compile(source, "site-packages/" + file, "exec"), globals())
define("def forward():" + "\n launch(layer)" * 2000, "acme/model.py")
define("def descend(depth): return descend(depth - 1) if depth else forward()", "torch/module.py")
descend(200)
check(cuda.cuCtxSynchronize())
"#;
    let sim = Sim::new().fault(Fault::kernel("layer").nth(1500));
    let job = python_on_driver(script).sim(sim);
    let run = job.in_mode("async").preloaded();
    let path = &run.trace_paths()[0];
    let bytes = path.metadata().unwrap().len();
    assert!(bytes < 5_000_000, "{bytes} bytes");

    let failure = run.failure();
    let lines = items(&failure["suspects"]).iter().map(|launch| {
        assert_eq!(launch["kernel"]["name"], "layer");
        assert_eq!(line_in(launch, "script.py"), Some(8));
        line_in(launch, "acme/model.py").unwrap()
    });
    assert!(lines.eq(2..2002));
    assert!(items(&failure["call"]["python_stack"]).len() == 1);
    assert_eq!(items(&failure["shortened"]), ["candidate-stacks"]);
    let shown = Job::cudatrace(["show"]).arg(path).untraced();
    shown.assert_stdout_has("cut      to keep the trace small: frames of the candidates' stacks");
}
