//! Error codes, which the driver and the runtime (since 10.1) number alike.
//!
//! The names are carried here because a stub driver cannot name errors.

pub const SUCCESS: i32 = 0;
pub const INVALID_VALUE: i32 = 1;
pub const OUT_OF_MEMORY: i32 = 2;
pub const NOT_INITIALIZED: i32 = 3;
pub const DEINITIALIZED: i32 = 4;
pub const INVALID_CONFIGURATION: i32 = 9;
pub const STUB_LIBRARY: i32 = 34;
pub const INSUFFICIENT_DRIVER: i32 = 35;
pub const CALL_REQUIRES_NEWER_DRIVER: i32 = 36;
pub const DEVICE_UNAVAILABLE: i32 = 46;
pub const INVALID_DEVICE_FUNCTION: i32 = 98;
pub const NO_DEVICE: i32 = 100;
pub const INVALID_DEVICE: i32 = 101;
pub const INVALID_IMAGE: i32 = 200;
pub const INVALID_CONTEXT: i32 = 201;
pub const NO_KERNEL_IMAGE: i32 = 209;
pub const ECC_UNCORRECTABLE: i32 = 214;
pub const INVALID_PTX: i32 = 218;
pub const NVLINK_UNCORRECTABLE: i32 = 220;
pub const UNSUPPORTED_PTX_VERSION: i32 = 222;
pub const OPERATING_SYSTEM: i32 = 304;
pub const INVALID_HANDLE: i32 = 400;
pub const NOT_FOUND: i32 = 500;
pub const NOT_READY: i32 = 600;
pub const ILLEGAL_ADDRESS: i32 = 700;
pub const LAUNCH_OUT_OF_RESOURCES: i32 = 701;
pub const LAUNCH_TIMEOUT: i32 = 702;
pub const PEER_ACCESS_ALREADY_ENABLED: i32 = 704;
pub const PEER_ACCESS_NOT_ENABLED: i32 = 705;
pub const CONTEXT_IS_DESTROYED: i32 = 709;
pub const ASSERT: i32 = 710;
pub const MISALIGNED_ADDRESS: i32 = 716;
pub const LAUNCH_FAILED: i32 = 719;
pub const NOT_PERMITTED: i32 = 800;
pub const NOT_SUPPORTED: i32 = 801;
pub const DRIVER_MISMATCH: i32 = 803;
pub const COMPAT_NOT_SUPPORTED: i32 = 804;
pub const CAPTURE_UNSUPPORTED: i32 = 900;
pub const CAPTURE_INVALIDATED: i32 = 901;
pub const CAPTURE_UNJOINED: i32 = 904;
pub const INVALID_CLUSTER_SIZE: i32 = 912;
pub const UNKNOWN: i32 = 999;

const TABLE: &str = include_str!("errors.txt");

/// What an error usually comes from. That is experience, and says nothing certain of one failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Advice {
    pub usually: &'static str,
    /// [`SANITIZER`] may stand in it for the command that finds a faulting line.
    pub step: &'static str,
}

pub const SANITIZER: &str = "{sanitizer}";

/// The table's records for a code: the rest of the first line, and the advice.
fn records(code: i32) -> impl Iterator<Item = (&'static str, Advice)> {
    TABLE.split("\n\n").filter_map(move |record| {
        let mut lines = record.lines().map(str::trim);
        let (number, heading) = lines.next()?.split_once(' ')?;
        let (usually, step) = (lines.next()?, lines.next()?);
        (number.parse() == Ok(code)).then_some((heading, Advice { usually, step }))
    })
}

/// The advice for `code` as `api` returns it. Absent for a code that is in no header.
pub fn advice(code: i32, api: &str) -> Option<Advice> {
    let applies = |heading: &str| {
        let words = heading.strip_prefix("from ");
        words.is_none_or(|words| words.split(' ').any(|word| api.contains(word)))
    };
    let fitting = records(code).filter(|(heading, _)| applies(heading));
    fitting.last().map(|(_, advice)| advice)
}

/// Whether the error kills the context, so that every later call repeats it.
pub fn is_fatal(code: i32) -> bool {
    matches!(
        code,
        214 | 220 | 226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911
    )
}

/// Whether the error says that CUDA could not start at all.
pub fn is_startup(code: i32) -> bool {
    matches!(code, 3 | 34 | 35 | 100 | 802..=804)
}

/// Whether the error says that a rule of graph capture was broken.
pub fn is_capture(code: i32) -> bool {
    matches!(code, 900..=908)
}

/// Whether programs call `api` to find out if there is a GPU, and may be content with no.
pub fn only_looks_for_gpu(api: &str) -> bool {
    matches!(
        api,
        "cuInit"
            | "cuDeviceGetCount"
            | "cudaGetDeviceCount"
            | "cudaGetLastError"
            | "cudaPeekAtLastError"
    )
}

/// Whether `api` is a function of the runtime, not of the driver.
pub fn is_runtime_api(api: &str) -> bool {
    api.trim_start_matches('_').starts_with("cuda")
}

/// The constant's name, as a caller of `api` knows it.
pub fn name(code: i32, api: &str) -> &'static str {
    if code == SUCCESS {
        return "none";
    }
    let names = records(code)
        .next()
        .and_then(|(names, _)| names.split_once(' '));
    match names {
        Some(("-", only) | (only, "-")) => only,
        Some((_, runtime)) if is_runtime_api(api) => runtime,
        Some((driver, _)) => driver,
        None => "unrecognised",
    }
}

/// A few words for the report, close to what people search for.
pub fn description(code: i32) -> String {
    let known = match code {
        SUCCESS => "no error",
        INVALID_VALUE => "invalid argument",
        STUB_LIBRARY => "the driver is a stub library",
        INSUFFICIENT_DRIVER => "driver version is insufficient",
        NO_DEVICE => "no CUDA device is detected",
        INVALID_DEVICE => "invalid device ordinal",
        NO_KERNEL_IMAGE => "no kernel image is available",
        ECC_UNCORRECTABLE => "uncorrectable ECC error",
        INVALID_PTX => "PTX compilation failed",
        NVLINK_UNCORRECTABLE => "uncorrectable NVLink error",
        UNSUPPORTED_PTX_VERSION => "unsupported PTX version",
        ILLEGAL_ADDRESS => "illegal memory access",
        LAUNCH_OUT_OF_RESOURCES => "too many resources requested for launch",
        ASSERT => "device-side assert triggered",
        LAUNCH_FAILED => "unspecified launch failure",
        _ => return words_of(name(code, "")),
    };
    known.into()
}

fn words_of(name: &str) -> String {
    if let Some(rest) = name.strip_prefix("CUDA_ERROR_") {
        return rest.replace('_', " ").to_lowercase();
    }
    let Some(rest) = name.strip_prefix("cudaError") else {
        return format!("{name} error");
    };
    let mut words = String::new();
    for letter in rest.chars() {
        if letter.is_uppercase() && !words.is_empty() {
            words.push(' ');
        }
        words.push(letter.to_ascii_lowercase());
    }
    words
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_follow_the_api_that_was_called() {
        assert_eq!(
            name(209, "__cudaLaunchKernel"),
            "cudaErrorNoKernelImageForDevice"
        );
        assert_eq!(
            name(209, "cuModuleLoadData"),
            "CUDA_ERROR_NO_BINARY_FOR_GPU"
        );
        assert_eq!(name(35, "cuInit"), "cudaErrorInsufficientDriver");
        assert_eq!(name(12345, "cuInit"), "unrecognised");
    }

    #[test]
    fn advice_follows_the_function_that_failed() {
        let step = |api| advice(INVALID_VALUE, api).unwrap().step;
        assert!(step("cuMemcpyHtoD_v2").contains("byte count"));
        assert!(step("cudaFreeHost").contains("free each block once"));
        assert!(step("cudaStreamCreate").contains("CUDA_LOG_FILE"));
        assert_eq!(advice(12345, "cuInit"), None);
    }

    #[test]
    fn every_code_has_a_description() {
        assert_eq!(description(2), "out of memory");
        assert_eq!(description(98), "invalid device function");
        assert_eq!(description(-7), "unrecognised error");
    }
}
