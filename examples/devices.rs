//! Lists the URMA devices, NICs, GPUs and NPUs, and says why a kind is missing:
//! `cargo run --example devices --features cuda,ascend`.

use std::fs;
use std::path::Path;

use wharfage::urma::Device;

/// A line for each device, or why there is none.
type Found = Result<Vec<String>, Box<dyn std::error::Error>>;

fn describe_urma(device: &Device) -> String {
    let details = || -> wharfage::urma::Result<String> {
        let eids: Vec<_> = device.eids()?.iter().map(|(_, eid)| eid.to_string()).collect();
        let (limits, eids) = (device.limits()?, eids.join(", "));
        let (send, write) = (limits.max_send, limits.max_write);
        Ok(format!("EID {eids}; {send} bytes in a SEND, {write} in a WRITE"))
    };
    format!("{}: {}", device.name(), details().unwrap_or_else(|error| error.to_string()))
}

fn urma_hardware() -> Found {
    let found: Vec<_> = Device::hardware()?.iter().map(describe_urma).collect();
    if found.is_empty() { Err("liburma lists no UB device".into()) } else { Ok(found) }
}

fn describe_nic(interface: &Path) -> String {
    let text = |file| fs::read_to_string(interface.join(file)).unwrap_or_else(|_| "?".into());
    let link =
        |file| Some(fs::read_link(interface.join(file)).ok()?.file_name()?.display().to_string());
    let name = interface.file_name().unwrap_or_default().display();
    let kind = match (link("device/driver"), link("device")) {
        (Some(driver), Some(address)) => format!("{driver} at {address}"),
        _ => "virtual".into(),
    };
    format!("{name}: {kind}, link {}, MTU {}", text("operstate").trim(), text("mtu").trim())
}

fn nics() -> Found {
    const FOLDER: &str = "/sys/class/net";
    let entries = fs::read_dir(FOLDER).map_err(|error| format!("cannot read {FOLDER}: {error}"))?;
    let paths = entries.flatten().map(|entry| entry.path());
    let interfaces = paths.filter(|path| path.is_dir() && !path.ends_with("lo"));
    let mut found: Vec<_> = interfaces.map(|path| describe_nic(&path)).collect();
    found.sort();
    if found.is_empty() { Err(format!("{FOLDER} lists only loopback").into()) } else { Ok(found) }
}

#[cfg(feature = "cuda")]
fn gpus() -> Found {
    let describe = |gpu: wharfage::gpu::GpuInfo| {
        let ((major, minor), memory) = (gpu.compute_capability, gpu.memory_bytes >> 20);
        let (ordinal, name, address) = (gpu.ordinal, gpu.name, gpu.pci_address);
        format!("gpu{ordinal}: {name} at {address}, compute {major}.{minor}, {memory} MiB")
    };
    Ok(wharfage::gpu::list()?.into_iter().map(describe).collect())
}

#[cfg(not(feature = "cuda"))]
fn gpus() -> Found {
    Err("this build cannot look for them: add --features cuda".into())
}

#[cfg(feature = "ascend")]
fn npus() -> Found {
    Ok(wharfage::ascend::list()?.iter().map(ToString::to_string).collect())
}

#[cfg(not(feature = "ascend"))]
fn npus() -> Found {
    Err("this build cannot look for them: add --features ascend".into())
}

fn show(kind: &str, found: Found) {
    println!("{kind}");
    match found {
        Ok(devices) => devices.iter().for_each(|device| println!("  {device}")),
        Err(reason) => println!("  none: {reason}"),
    }
}

fn main() {
    show("URMA hardware", urma_hardware());
    show("URMA in software", Ok(vec![describe_urma(&Device::software())]));
    show("NICs", nics());
    show("GPUs", gpus());
    show("NPUs", npus());
}
