//! The simulated driver is as strict as the other tests assume.

use crate::support::*;
use object::Object;
use std::collections::BTreeSet;

fn rule(name: &str, sim: Sim) -> Job {
    Host::new("rig_rules.c")
        .driver()
        .runtime()
        .job()
        .arg(name)
        .sim(sim)
}

#[test]
fn a_fault_is_asynchronous_and_sticky() {
    for (lands, marker) in [(false, 1), (true, 2)] {
        let fault = Fault::kernel("bad")
            .code(710)
            .text("Assertion `i < n` failed; 100%");
        let run = rule(
            "fault",
            Sim::new().fault(fault).write_behind_fault_lands(lands),
        )
        .untraced();
        run.assert_success();
        assert_eq!(
            run.stderr,
            format!("queried, marker {marker}\nAssertion `i < n` failed; 100%\n")
        );
    }
}

#[test]
fn launch_blocking_returns_the_fault_from_the_launch() {
    let job = rule("fault", Sim::new().fault(Fault::kernel("bad")).log());
    let calls = job.env("CUDA_LAUNCH_BLOCKING", "1").untraced().calls();
    let last = calls.last().unwrap();
    assert_eq!(
        (&*last.caller, &*last.name, &*last.kernel, last.result),
        ("rig_rules", "cuLaunchKernel", "bad", 700)
    );
}

#[test]
fn capture_follows_the_rules_and_replays_can_fault() {
    rule("capture", Sim::new().fault(Fault::kernel("bad").nth(2)))
        .untraced()
        .assert_success();
}

#[test]
fn a_spinning_kernel_holds_its_stream_until_its_peer_is_launched() {
    rule(
        "spin",
        Sim::new().kernel(Kernel::named("spinner").spins_until("peer")),
    )
    .untraced()
    .assert_success();
}

#[test]
fn later_work_in_a_context_waits_for_its_event() {
    let sim = Sim::new()
        .devices(2, Device::sm(80))
        .kernel(Kernel::named("spinner").spins_until("peer"));
    let run = rule("context_wait", sim.log()).untraced();
    let calls = run.assert_success().calls();
    let waits = calls.iter().filter(|call| call.is("cuCtxWaitEvent"));
    let places: BTreeSet<u64> = waits.map(|call| call.offset).collect();
    assert_eq!(places.len(), 2, "the log tells the two calls apart");
}

#[test]
fn a_recapture_replaces_nodes_and_refuses_another_shape() {
    let sim = Sim::new().driver_version(13030).fault(Fault::kernel("bad"));
    rule("recapture", sim).untraced().assert_success();
}

#[test]
fn images_and_launches_must_fit_the_device() {
    let sim = Sim::new()
        .device(Device::sm(86))
        .kernel(Kernel::named("heavy").registers(128));
    rule("limits", sim).untraced().assert_success();
}

#[test]
fn an_old_driver_lacks_newer_functions() {
    rule("old_driver", Sim::new().driver_version(11080))
        .untraced()
        .assert_success();
}

#[test]
fn the_mask_forks_and_exit_handlers_are_honoured() {
    let job = rule("life_cycle", Sim::new().devices(4, Device::sm(80)));
    let run = job
        .env("CUDA_VISIBLE_DEVICES", format!("2,{},7,0", Device::uuid(1)))
        .untraced();
    assert_eq!(run.stdout, "child 3, devices 2\nat exit 4\n", "{run}");
}

#[test]
fn nvml_reports_health_and_is_only_there_when_asked_for() {
    let job = rule(
        "nvml",
        Sim::new()
            .device(Device::sm(80).ecc_errors(3))
            .device(Device::sm(80).lost()),
    );
    job.untraced().assert_stderr_has("library != NULL");
    job.nvml().untraced().assert_success();
}

#[test]
fn the_runtime_answers_a_bad_ordinal_itself_and_loads_lazily() {
    let calls = rule("runtime", Sim::new().log())
        .untraced()
        .assert_success()
        .calls();
    let failed: Vec<_> = calls
        .iter()
        .filter(|call| call.result != 0)
        .map(|call| &call.name)
        .collect();
    assert_eq!(failed, ["cuLaunchKernel"]);
    assert_eq!(
        calls
            .iter()
            .filter(|call| call.is("cuLibraryLoadData"))
            .count(),
        1
    );
    assert_eq!(calls.last().unwrap().name, "cuLaunchKernel_ptsz");
}

#[test]
#[ignore = "needs the rig"]
fn names_resolve_to_the_same_symbols_as_on_the_real_driver() {
    let library = std::fs::read(simulator().join("driver/libcuda.so.1")).unwrap();
    let exports = object::File::parse(&*library).unwrap().exports().unwrap();
    let symbols = exports
        .iter()
        .map(|export| std::str::from_utf8(export.name()).unwrap());
    let names: BTreeSet<&str> = symbols
        .filter_map(|symbol| symbol.split('_').next())
        .collect();
    assert!(names.contains("cuLaunchKernel"));

    let job = rule("resolve", Sim::new()).stdin(Vec::from_iter(names).join("\n"));
    let simulated = job.untraced();
    let Some(real) = rig::on_real_driver("driver595", job).map(|job| job.untraced()) else {
        return;
    };
    let pairs = simulated
        .assert_success()
        .stdout
        .lines()
        .zip(real.assert_success().stdout.lines());
    let different: Vec<_> = pairs
        .filter(|(simulated, real)| simulated != real)
        .collect();
    assert!(different.is_empty(), "{different:#?}");
}
