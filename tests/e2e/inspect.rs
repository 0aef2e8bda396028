//! `cudatrace inspect` on each kind of input, good and bad.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::process::Command;

use serde_json::{Value, json};

use crate::inspect_samples::{archive, elf, fatbin, library, wheel};
use crate::support::*;

fn inspect(flags: &[&str], contents: impl Into<Vec<u8>>) -> Outcome {
    let job = Job::cudatrace(["inspect", "input"]).args(flags);
    job.file("input", contents).no_driver().untraced()
}

fn json_of(run: &Outcome) -> Value {
    serde_json::from_str(&run.stdout).unwrap_or_else(|_| panic!("{run}"))
}

#[test]
fn the_status_says_whether_a_file_has_code_for_the_gpu() {
    let file = library(&["sm_70 sm_80", "sm_70 sm_80", "sm_70 compute_90"]);
    for (gpu, status, words) in [
        ("75", 0, "ok: machine code for sm_75"),
        (
            "8.6",
            0,
            "partial cover for sm_86: code in 2 of 3 fatbins, none in 1",
        ),
        ("sm_120", 0, "code in 1 of 3 fatbins, none in 2"),
        ("sm_90a", 0, "partial cover for sm_90:"),
        ("61", 1, "fails: no code for sm_61"),
        ("87", 1, "2  may run  sm_70 sm_80"),
        ("87", 1, "1  no code  sm_70 compute_90"),
        ("87", 1, "does not promise that a Tegra GPU"),
    ] {
        let run = inspect(&["--sm", gpu], file.clone());
        assert_eq!(run.assert_stdout_has(words).code(), status, "{run}");
        assert_eq!(run.stderr, "");
    }
    let run = inspect(&["--sm", "ampere"], file);
    assert_eq!(run.assert_stderr_has("such as 86, 8.6 or sm_86").code(), 2);
}

#[test]
fn json_gives_each_group_and_the_counts() {
    let file = library(&["sm_90a sm_100f", "compute_80 sm_80", "sm_90a sm_100f"]);
    let result = json_of(&inspect(&["--json", "--sm", "103"], file));
    let file = &result["files"][0];
    assert_eq!(file["verdict"], "covered");
    assert_eq!(
        file["cover"],
        json!({"machine_code": 2, "ptx": 1, "ptx_too_new": 0, "none": 0})
    );
    assert_eq!(
        file["groups"],
        json!([
            {"count": 2, "targets": ["sm_90a", "sm_100f"], "fit": "machine-code",
             "ptx_version": null, "ptx_needs_cuda": null},
            {"count": 1, "targets": ["sm_80", "compute_80"], "fit": "ptx",
             "ptx_version": "8.7", "ptx_needs_cuda": "12.8"},
        ])
    );
}

#[test]
fn ptx_in_the_linkers_input_does_not_cover_other_fatbins() {
    let with_linked = |count| {
        let linked = (".nv_fatbin", fatbin("sm_70").repeat(count));
        elf(&[linked, ("__nv_relfatbin", fatbin("sm_70 compute_70"))])
    };
    assert_eq!(inspect(&["--sm", "86"], with_linked(3)).code(), 1);
    assert_eq!(inspect(&["--sm", "86"], with_linked(1)).code(), 0);
}

#[test]
fn ptx_is_read_however_it_was_saved() {
    let text =
        "//\n// .target sm_10\n/* a\n b */ .version 8.7// c\n.target texmode_unified, sm_100a\n";
    let utf16 = |unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}")
            .encode_utf16()
            .flat_map(unit)
            .collect()
    };
    for saved in [
        text.into(),
        text.trim_end().into(),
        format!("{text}\0 rubbish").into(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        format!("{}{text}", "// licence\n".repeat(9000)).into(),
        [b"// caf\xe9\n", text.as_bytes()].concat(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ] {
        inspect(&[], saved)
            .assert_success()
            .assert_stdout_has("compute_100a (PTX 8.7");
    }
}

#[test]
fn archives_and_wheels_are_opened() {
    let objects = archive(&[b"odd".into(), library(&["sm_70"]), library(&["sm_80"])]);
    inspect(&["--sm", "80"], objects.clone()).assert_stdout_has("code in 1 of 2 fatbins");

    let large = elf(&[(".text", vec![0; 5 << 20]), (".nv_fatbin", fatbin("sm_90"))]);
    let members = [
        ("demo/__init__.py", b"import torch".into()),
        ("demo/_C.so", large),
        ("demo/cpu.so", elf(&[])),
        ("demo/ops.a", objects),
        ("demo/k.ptx", b".version 7.0 .target sm_80 ".into()),
    ];
    let run = inspect(&["--json", "--sm", "80"], wheel(&members));
    let result = json_of(&run);
    let files = result["files"].as_array().unwrap().iter();
    let verdicts: Value = files
        .map(|file| json!([file["member"], file["verdict"]]))
        .collect();
    assert_eq!(
        verdicts,
        json!([
            ["demo/_C.so", "no-code"],
            ["demo/ops.a", "partial"],
            ["demo/k.ptx", "covered"]
        ])
    );
    assert_eq!(run.code(), 1);
}

#[test]
fn a_file_without_device_code_never_passes_a_gate() {
    for file in [elf(&[]), wheel(&[("demo.py", Vec::new())])] {
        inspect(&[], file.clone())
            .assert_success()
            .assert_stdout_has("no CUDA device code");
        assert_eq!(inspect(&["--sm", "86"], file).code(), 1);
    }
}

#[test]
fn optional_libraries_are_left_out_of_a_gate() {
    let file = wheel(&[
        ("ops/_C.so", library(&["sm_80 sm_90"])),
        ("ops/hopper/_C3.so", library(&["sm_90a"])),
    ]);
    for (gpu, optional, status, words) in [
        ("86", "hopper/*.so", 0, "optional: no code for sm_86"),
        ("86", "input", 1, "fails: no code for sm_86"),
        ("75", "hopper", 1, "2 with no code (1 optional)"),
        ("75", "*", 1, "2 with no code (2 optional)"),
    ] {
        let run = inspect(&["--sm", gpu, "--optional", optional], file.clone());
        assert_eq!(run.assert_stdout_has(words).code(), status, "{run}");
        assert_eq!(run.stderr.contains("matches no file"), optional == "input");
    }
    let result = json_of(&inspect(&["--json", "--sm=86", "--optional=_C3"], file));
    let [main, hopper] = [0, 1].map(|index| &result["files"][index]);
    assert_eq!(
        json!([main["optional"], hopper["optional"], hopper["verdict"]]),
        json!([false, true, "no-code"])
    );
}

#[test]
fn a_wheel_inside_a_zip_is_said_to_be_passed_over() {
    let inner = ("dist/ops.whl", wheel(&[("_C.so", library(&["sm_80"]))]));
    let alone = wheel(std::slice::from_ref(&inner));
    let run = inspect(&["--sm", "80"], alone);
    run.assert_stdout_has("input: dist/ops.whl: passed over")
        .assert_stdout_has("no CUDA device code outside those wheels");
    assert_eq!(run.code(), 1);

    let beside_code = wheel(&[inner, ("a.so", library(&["sm_80"]))]);
    assert_eq!(
        json_of(inspect(&["--json"], beside_code).assert_success())["passed_over"],
        json!([{"path": "input", "member": "dist/ops.whl"}])
    );
}

#[test]
fn bad_input_is_refused_with_its_cause() {
    let changed = |mut bytes: Vec<u8>, at: usize, value: &[u8]| {
        bytes[at..at + value.len()].copy_from_slice(value);
        bytes
    };
    let packed = wheel(&[("a.so", library(&["sm_80"]))]);
    let index = packed
        .windows(4)
        .position(|it| it == b"PK\x01\x02")
        .unwrap();
    for (file, cause) in [
        (Vec::new(), "the file is empty"),
        (b"just words".into(), "not a CUDA file"),
        (b".version 8.0\n".into(), "cut short"),
        (
            b".version 8.0\n.target volta\n.entry".into(),
            "no readable .target",
        ),
        (fatbin("sm_80")[..90].into(), "cut short"),
        (library(&["sm_80"])[..150].into(), "cut short"),
        (archive(&[library(&["sm_80"])])[..200].into(), "cut short"),
        (changed(fatbin("sm_80"), 8, &[0xff; 8]), "cut short"),
        (changed(fatbin("sm_80"), 20, &[0; 12]), "impossible size"),
        (changed(fatbin("sm_80"), 44, &[0xff; 4]), "impossible GPU"),
        (changed(library(&["sm_80"]), 64, b"junk"), "corrupt"),
        (
            [fatbin("sm_80"), vec![0; 2 << 20]].concat(),
            "over the limit",
        ),
        (packed[..index].into(), "the wheel is cut short or corrupt"),
        (
            changed(packed.clone(), index + 16, &[0; 4]),
            "a.so: cannot be unpacked",
        ),
        (
            changed(packed.clone(), index + 24, &[100, 0, 0, 0]),
            "not what the wheel's index says",
        ),
        (
            changed(packed.clone(), index + 24, &[0, 0, 0, 0x7f]),
            "limit of 100 times the wheel's size",
        ),
    ] {
        let run = inspect(&[], file);
        assert_eq!(run.assert_stderr_has(cause).code(), 2, "{run}");
    }
}

#[test]
fn a_folder_lists_each_cuda_file_once_and_survives_what_else_is_there() {
    let folder = tempfile::tempdir().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir(at("lib")).unwrap();
    fs::write(at("lib/real.so"), library(&["sm_80"])).unwrap();
    fs::write(at("cpu.so"), elf(&[])).unwrap();
    fs::write(at("notes.txt"), "words").unwrap();
    fs::hard_link(at("lib/real.so"), at("lib/same.so")).unwrap();
    for (link, to) in [
        ("alias.so", "lib/real.so"),
        ("lib/up", ".."),
        ("self", "self"),
        ("dangling", "none"),
    ] {
        symlink(to, at(link)).unwrap();
    }
    assert!(
        Command::new("mkfifo")
            .arg(at("pipe"))
            .status()
            .unwrap()
            .success()
    );
    let inspect = |path| {
        Job::cudatrace(["inspect", "--json"])
            .arg(path)
            .no_driver()
            .untraced()
    };

    let result = json_of(inspect(at("")).assert_success());
    assert_eq!(result["files"].as_array().unwrap().len(), 1);
    assert_eq!(result["files"][0]["path"], json!(at("lib/real.so")));
    assert_eq!(
        inspect(at("pipe"))
            .assert_stderr_has("not a regular file")
            .code(),
        2
    );
    assert_eq!(
        inspect(at("none")).assert_stderr_has("No such file").code(),
        2
    );

    fs::write(at("cut.so"), &library(&["sm_80"])[..100]).unwrap();
    let run = inspect(at(""));
    assert_eq!(
        run.assert_stderr_has("cut.so: cut short")
            .assert_stdout_has("real.so")
            .code(),
        2
    );
}

#[test]
fn a_huge_file_is_not_read_through() {
    let file = tempfile::NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    let run = Job::cudatrace(["inspect"])
        .arg(file.path())
        .no_driver()
        .untraced();
    assert_eq!(run.assert_stderr_has("not a CUDA file").code(), 2);
}

#[test]
fn names_stay_text() {
    let run = Job::cudatrace(["inspect", "."])
        .env("CLICOLOR_FORCE", "1")
        .file(
            OsStr::from_bytes(b"a\x1b]0;x\x07\n\xff.so"),
            library(&["sm_80"]),
        )
        .file("b.whl", wheel(&[("\x1b[2J.so", b"\x7fELF\x02\x01".into())]))
        .no_driver()
        .untraced();
    run.assert_stdout_has("a\\u{1b}]0;x\\u{7}\\n\u{fffd}.so")
        .assert_stderr_has("\\u{1b}[2J.so");
}
