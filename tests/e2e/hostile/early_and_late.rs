//! Calls from constructors and exit handlers.

use super::*;

/// The library is linked, so that it starts before cudatrace does, or opened by `main`.
fn linked_and_opened(when: &str) -> [Job; 2] {
    let library = host("early_and_late.c").driver().library();
    let source = "#include <dlfcn.h>\nint main(int n, char **v) { return n > 1 && !dlopen(v[1], RTLD_NOW); }\n";
    let main = Host::inline("opens.c", source);
    let linked = main
        .clone()
        .flag("-Wl,--no-as-needed")
        .flag(&library)
        .driver();
    [linked.job(), main.job().arg(library)].map(|job| job.env("WHEN", when))
}

#[test]
fn from_a_constructor() {
    for job in linked_and_opened("constructor") {
        assert_harmless(&job);
    }
}

#[test]
fn from_a_child_that_a_constructor_forked() {
    for job in linked_and_opened("constructor-forks") {
        assert_harmless(&job);
        let run = faulting(&job).preloaded();
        assert_ne!(run.trace()["process"]["pid"], run.pid);
    }
}

#[test]
fn from_a_thread_that_a_constructor_waits_for() {
    let source = "void while_loading(void);\n__attribute__((constructor)) static void load(void) { while_loading(); }\n";
    let library = Host::inline("waits.c", source).library();
    let job = host("loader_lock.c").flag("-rdynamic").driver().job();
    for (mode, run) in in_each_mode(&job.arg(library)) {
        assert_eq!(run.assert_success().stdout, "last: 0\n", "{mode}");
        assert_eq!(run.failure()["error"]["code"], 101);
    }
}

#[test]
fn from_an_exit_handler() {
    for job in linked_and_opened("exit-handler") {
        assert_harmless(&job);
        job.under_run(&[])
            .assert_stderr_has("2 launches checked, no failure\n");
    }
}

#[test]
fn after_the_driver_has_shut_down() {
    let [_, opened] = linked_and_opened("after-shutdown");
    assert_harmless(&opened).assert_stdout_has("late: 4\nlate: 4\n");
}
