//! The table of error codes, held against NVIDIA's newest headers.

use std::collections::HashMap;
use std::fs;

use cudatrace::cuda::error;

use crate::support::*;

struct Code {
    number: i32,
    name: String,
    comment: String,
}

/// The members of the enumeration that begins with `success`, without that one.
fn codes(header: &str, success: &str) -> Vec<Code> {
    let members = header.split("/**").filter_map(|piece| {
        let (comment, rest) = piece.split_once("*/")?;
        let (name, value) = rest.split_once('=')?;
        let digits = value
            .trim_start()
            .split(|it: char| !it.is_ascii_digit())
            .next()?;
        let words: Vec<_> = comment.split_whitespace().filter(|&it| it != "*").collect();
        Some(Code {
            number: digits.parse().ok()?,
            name: name.trim().into(),
            comment: words.join(" "),
        })
    });
    let mut codes = Vec::new();
    for code in members.skip_while(|it| it.name != success).skip(1) {
        codes.push(code);
        if codes.last().unwrap().number == error::UNKNOWN {
            return codes;
        }
    }
    panic!("the enumeration of {success} has no end");
}

#[test]
#[ignore = "needs the rig"]
fn every_code_in_the_headers_has_its_name_and_advice_of_its_own() {
    let Some(part) = rig::part("headers13.5") else {
        return;
    };
    let (mut meanings, mut steps, mut fatal) = (HashMap::new(), HashMap::new(), 0);
    for (file, success, api) in [
        ("cuda.h", "CUDA_SUCCESS", "cuCtxSynchronize"),
        ("driver_types.h", "cudaSuccess", "cudaDeviceSynchronize"),
    ] {
        let header = fs::read_to_string(part.join("nvidia/cu13/include").join(file)).unwrap();
        let codes = codes(&header, success);
        assert!(codes.len() > 100, "only {} codes in {file}", codes.len());
        for Code {
            number,
            name,
            comment,
        } in codes
        {
            assert_eq!(error::name(number, api), name);
            let advice =
                error::advice(number, api).unwrap_or_else(|| panic!("no advice for {name}"));
            assert!(
                !advice.step.contains("arguments"),
                "{name}: {}",
                advice.step
            );
            for (seen, text) in [(&mut meanings, advice.usually), (&mut steps, advice.step)] {
                let first = *seen.entry(text).or_insert(number);
                assert_eq!(first, number, "{name} shares: {text}");
            }
            if comment.contains("terminated and relaunched")
                || comment.contains("cannot be used anymore")
            {
                assert!(error::is_fatal(number), "{name} kills the context");
                fatal += 1;
            }
        }
    }
    assert!(fatal > 20, "only {fatal} comments were read as fatal");
}

/// Advice names files and commands, which redaction must not take for the user's.
#[test]
fn advice_reaches_the_trace_and_the_report_whole() {
    let source = "#include \"cuda_api.h\"\nint main(void) { return cuInit(0) != 0; }\n";
    for code in [227, 805, 919] {
        let job = Host::inline("start.c", source).driver().job();
        let run = job.sim(Sim::new().init_error(code)).preloaded();
        let advice = error::advice(code, "cuInit").unwrap();
        assert_eq!(run.failure()["diagnosis"]["fix"], advice.step);
        run.assert_stderr_has(advice.usually)
            .assert_stderr_has(advice.step);
    }
}
