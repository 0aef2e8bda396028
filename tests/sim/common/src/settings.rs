//! The `CUDASIM` variable, which the README describes. It is read once.

use std::str::FromStr;
use std::sync::OnceLock;
use std::time::Duration;

#[derive(Default)]
pub struct Settings {
    pub version: i32,
    pub init_error: i32,
    pub write_behind_fault_lands: bool,
    pub launch_blocking: Option<bool>,
    pub ptx_compile_time: Duration,
    pub announce_waits: bool,
    pub log: Option<String>,
    pub devices: Vec<Device>,
    pub faults: Vec<Fault>,
    pub kernels: Vec<Kernel>,
    pub refusals: Vec<Refusal>,
    pub hidden: Vec<String>,
    /// Calls, and the milliseconds that pass before each takes effect.
    pub slow_calls: Vec<(String, u64)>,
}

pub struct Device {
    pub index: usize,
    pub sm: u32,
    pub name: String,
    pub memory: usize,
    pub concurrent_managed: bool,
    pub peer_access: bool,
    pub integrated: bool,
    pub ecc_errors: u64,
    pub lost: bool,
    pub mig: bool,
    pub exclusive: bool,
}

pub struct Fault {
    /// Part of a kernel's name, or `None` for a fault in an asynchronous copy.
    pub kernel: Option<String>,
    pub nth: u64,
    pub code: i32,
    pub text: Option<String>,
    /// Only launches whose argument at this index starts with this 32-bit value are counted.
    pub argument: Option<(usize, u32)>,
    pub after_time: Option<Duration>,
    pub after_calls: Option<u64>,
    /// The file and line in the core dump of a kernel whose own cubin is not at hand.
    pub source: Option<(String, u32)>,
    /// How many other blocks a core dump holds.
    pub healthy_blocks: u32,
    /// How many zeros stand for the program's memory in a core dump that is not lightweight.
    pub dumped_memory: usize,
    /// After a core dump, the process ends by this signal, and not through `abort`.
    pub end_signal: Option<i32>,
}

pub struct Kernel {
    pub name: String,
    pub duration: Option<Duration>,
    pub spins_until: Option<String>,
    pub forever: bool,
    pub until_blocked: bool,
    pub registers: Option<u32>,
    pub shared_bytes: Option<u32>,
    pub parameter_sizes: Option<Vec<usize>>,
}

pub struct Refusal {
    pub call: String,
    pub code: i32,
    pub nth: Option<u64>,
}

impl Device {
    pub fn uuid(&self) -> [u8; 16] {
        let mut bytes = *b"\x51\x3d\x9a\x00simulatedgpu";
        bytes[3] = self.index as u8;
        bytes
    }

    pub fn uuid_text(&self) -> String {
        let mut text = String::from("GPU");
        for (index, byte) in self.uuid().iter().enumerate() {
            if matches!(index, 0 | 4 | 6 | 8 | 10) {
                text.push('-');
            }
            text += &format!("{byte:02x}");
        }
        text
    }

    pub fn pci_bus(&self) -> usize {
        self.index + 1
    }

    /// Takes `[domain:]bus:device.function`, with a domain of any width.
    pub fn has_pci_id(&self, id: &str) -> bool {
        id.rsplit(':')
            .nth(1)
            .and_then(|bus| usize::from_str_radix(bus, 16).ok())
            == Some(self.pci_bus())
    }
}

pub fn settings() -> &'static Settings {
    static SETTINGS: OnceLock<Settings> = OnceLock::new();
    SETTINGS.get_or_init(|| parse(&std::env::var("CUDASIM").unwrap_or_default()))
}

/// A test with a mistyped setting must not pass by simulating something else.
fn refuse(problem: String) -> ! {
    eprintln!("CUDASIM: {problem}");
    std::process::abort()
}

struct Fields(Vec<(String, String)>);

impl Fields {
    fn new<'a>(words: impl Iterator<Item = &'a str>) -> Self {
        let pairs = words.map(|word| word.split_once('=').unwrap_or((word, "true")));
        Self(
            pairs
                .map(|(key, value)| (key.to_owned(), percent_decode(value)))
                .collect(),
        )
    }

    fn take<T: FromStr>(&mut self, key: &str) -> Option<T> {
        let index = self.0.iter().position(|(name, _)| name == key)?;
        Some(value_of(key, &self.0.remove(index).1))
    }

    fn need<T: FromStr>(&mut self, key: &str) -> T {
        self.take(key)
            .unwrap_or_else(|| refuse(format!("{key}= is missing")))
    }

    fn flag(&mut self, key: &str) -> bool {
        self.take(key).unwrap_or(false)
    }

    fn millis(&mut self, key: &str) -> Option<Duration> {
        self.take(key)
            .map(|millis: f64| Duration::from_secs_f64(millis / 1000.0))
    }
}

fn value_of<T: FromStr>(key: &str, text: &str) -> T {
    text.parse()
        .unwrap_or_else(|_| refuse(format!("bad value in {key}={text}")))
}

fn percent_decode(text: &str) -> String {
    let mut pieces = text.split('%');
    let mut bytes = pieces.next().unwrap_or_default().as_bytes().to_vec();
    for piece in pieces {
        let byte = piece
            .get(..2)
            .and_then(|hex| u8::from_str_radix(hex, 16).ok());
        bytes.push(byte.unwrap_or_else(|| refuse(format!("bad escape in {text}"))));
        bytes.extend(&piece.as_bytes()[2..]);
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

fn variable_matches(condition: &str) -> bool {
    let (name, value) = condition.split_once('=').unwrap_or((condition, ""));
    std::env::var(name).is_ok_and(|actual| actual == value)
}

fn parse(text: &str) -> Settings {
    let mut all = Settings {
        version: 13020,
        ..Settings::default()
    };
    let mut no_devices = false;
    for statement in text.split([';', '\n']) {
        let mut words = statement.split_whitespace();
        let Some(kind) = words.next() else { continue };
        let mut fields = Fields::new(words);
        if fields
            .take::<String>("when")
            .is_some_and(|condition| !variable_matches(&condition))
        {
            continue;
        }
        match kind {
            "driver" => {
                all.version = fields.take("version").unwrap_or(all.version);
                all.init_error = fields.take("init_error").unwrap_or(all.init_error);
                all.ptx_compile_time = fields
                    .millis("ptx_compile_ms")
                    .unwrap_or(all.ptx_compile_time);
                all.write_behind_fault_lands |= fields.flag("write_behind_fault_lands");
                all.launch_blocking = fields.take("launch_blocking").or(all.launch_blocking);
                all.announce_waits |= fields.flag("announce_waits");
                no_devices |= fields.flag("no_devices");
            }
            "device" => all.devices.push(device(all.devices.len(), &mut fields)),
            "fault" => all.faults.push(fault(&mut fields)),
            "kernel" => all.kernels.push(kernel(&mut fields)),
            "fail" => all.refusals.push(Refusal {
                call: fields.need("call"),
                code: fields.need("code"),
                nth: fields.take("nth"),
            }),
            "slow" => all
                .slow_calls
                .push((fields.need("call"), fields.need("ms"))),
            "hide" => all.hidden.push(fields.need("call")),
            "log" => all.log = Some(fields.need("path")),
            _ => refuse(format!("unknown statement '{kind}'")),
        }
        if let Some((key, _)) = fields.0.first() {
            refuse(format!("'{kind}' has no setting '{key}'"));
        }
    }
    if all.devices.is_empty() && !no_devices {
        all.devices.push(device(0, &mut Fields(Vec::new())));
    }
    all
}

fn device(index: usize, fields: &mut Fields) -> Device {
    let sm = fields.take("sm").unwrap_or(75);
    let model = fields
        .take("name")
        .unwrap_or_else(|| format!("GPU sm_{sm}"));
    Device {
        index,
        sm,
        name: format!("Simulated {model}"),
        memory: fields.take("memory").unwrap_or(16 << 30),
        concurrent_managed: !fields.flag("no_concurrent_managed"),
        peer_access: !fields.flag("no_peer_access"),
        integrated: fields.flag("integrated"),
        ecc_errors: fields.take("ecc_errors").unwrap_or(0),
        lost: fields.flag("lost"),
        mig: fields.flag("mig"),
        exclusive: fields.flag("exclusive"),
    }
}

fn fault(fields: &mut Fields) -> Fault {
    Fault {
        kernel: (!fields.flag("copy")).then(|| fields.need("kernel")),
        nth: fields.take("nth").unwrap_or(1),
        code: fields.take("code").unwrap_or(700),
        text: fields.take("text"),
        argument: fields
            .take("argument")
            .map(|index| (index, fields.need("equals"))),
        after_time: fields.millis("after_ms"),
        after_calls: fields.take("after_calls"),
        source: fields.take("file").map(|file| (file, fields.need("line"))),
        healthy_blocks: fields.take("healthy_blocks").unwrap_or(0),
        dumped_memory: fields.take("dumped_memory").unwrap_or(1 << 20),
        end_signal: fields.take("end_signal"),
    }
}

fn kernel(fields: &mut Fields) -> Kernel {
    let sizes = |list: String| {
        list.split_terminator(',')
            .map(|size| value_of("params", size))
            .collect()
    };
    Kernel {
        name: fields.need("name"),
        duration: fields.millis("ms"),
        spins_until: fields.take("spins_until"),
        forever: fields.flag("forever"),
        until_blocked: fields.flag("until_blocked"),
        registers: fields.take("registers"),
        shared_bytes: fields.take("shared"),
        parameter_sizes: fields.take("params").map(sizes),
    }
}
