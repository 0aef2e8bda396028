//! Programs that never use CUDA.

use super::*;

#[test]
fn looking_for_a_driver_finds_none() {
    let untraced = assert_unchanged(&host("probes_for_cuda.c").job().no_driver());
    assert_eq!(
        untraced.stdout,
        "weak: absent\ndefault: absent, error\nnext: absent, error\nprogram: absent, error\n"
    );
}

#[test]
fn bash() {
    let script = "trap 'echo caught' USR1; kill -USR1 $$; echo $(seq 3 | sort -r); (exit 4); echo $?; ls /proc/self/fd; exec 2>&-; exit 7";
    let untraced = assert_unchanged(&Job::new("bash").args(["-c", script]));
    assert_eq!(untraced.assert_stdout_has("caught\n3 2 1\n4\n").code(), 7);
}

#[test]
fn git() {
    let script = "git init -q -b main && git add note && git -c user.name=A -c user.email=a@example.org commit -qm Note \
                  && git gc -q && git log --format=%s && git show HEAD:note && rm -rf .git";
    let job = Job::new("sh").args(["-c", script]).file("note", "text\n");
    assert_eq!(assert_unchanged(&job).stdout, "Note\ntext\n");
}

#[test]
#[ignore = "needs the rig"]
fn java() {
    let Some(hosts) = rig::part("hosts") else {
        return;
    };
    // Java handles the SIGSEGV of both the null pointer and the overflow.
    let source = r#"class Main {
        static int deeper() { return deeper() + 1; }
        public static void main(String[] arguments) throws Exception {
            try { deeper(); } catch (StackOverflowError error) { System.out.println("overflow"); }
            try { System.getenv("UNSET").length(); } catch (NullPointerException error) { System.out.println("null"); }
            System.exit(new ProcessBuilder("sh", "-c", "exit 6").start().waitFor());
        }
    }"#;
    let job = Job::new(hosts.join("bin/java"))
        .args(["-XX:-UsePerfData", "Main.java"])
        .file("Main.java", source);
    assert_eq!(
        assert_unchanged(&job)
            .assert_stdout_has("overflow\nnull\n")
            .code(),
        6
    );
}
