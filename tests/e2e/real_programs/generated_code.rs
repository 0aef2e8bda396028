//! Programs whose kernels are compiled while they run.

use super::judge::{Traceback, assert_healthy, closing_lines};
use super::{gpu, place_of};
use crate::support::*;

const CUPY: &str = "cupy_normalise.py";

#[test]
#[ignore = "needs the rig"]
fn cupy_with_a_fault_in_a_kernel_that_it_compiled() {
    // The toolkit has the compiler that CuPy loads.
    let job = rig::with_libraries(CUPY).and_then(|job| rig::with_runtime("cuda10.2", job));
    let Some(job) = job else { return };
    assert_healthy(&job.under_run(&[]), "normalised 1000");

    let job = job.sim(gpu(70).fault(Fault::kernel("cupy_absolute")));
    let traceback = Traceback::of(&job);
    assert_eq!(traceback.user, place_of(CUPY, "linalg.norm("));
    assert!(traceback.launcher.is_some(), "{traceback:#?}");
    let run = job.under_run(&[]);
    traceback.assert_told_by(&run);
    assert!(closing_lines(&run).contains("cupy_absolute"), "{run}");
}
