//! `CUDA_VISIBLE_DEVICES`.

use sim_common::settings::Device;

pub fn visible<'a>(mask: Option<&str>, devices: &'a [Device]) -> Vec<&'a Device> {
    let Some(mask) = mask else {
        return devices.iter().collect();
    };
    let mut chosen: Vec<&Device> = Vec::new();
    for entry in mask.split(',') {
        let Some(device) = named(entry.trim(), devices) else {
            break;
        };
        if chosen.iter().any(|earlier| earlier.index == device.index) {
            return Vec::new();
        }
        chosen.push(device);
    }
    chosen
}

fn named<'a>(entry: &str, devices: &'a [Device]) -> Option<&'a Device> {
    let mig = entry.strip_prefix("MIG-");
    if let Some(prefix) = mig.or(entry.strip_prefix("GPU-")) {
        let mut matching = devices.iter().filter(|device| {
            device.uuid_text()[4..].starts_with(prefix) && (mig.is_none() || device.mig)
        });
        return matching.next().filter(|_| matching.next().is_none());
    }
    let digits = entry
        .split(|letter: char| !letter.is_ascii_digit())
        .next()?;
    devices.get(digits.parse::<usize>().ok()?)
}
