//! Finding devices, and asking what they can do.

use std::ffi::{CStr, c_char, c_int};
use std::sync::{LazyLock, Mutex};
use std::{fmt, slice};

use super::error::{self, Error, Result};
use super::{Context, Eid, Limits};
use crate::Network;
use crate::sync::lock;
use crate::sys::urma::{self as sys, Api, LoadError, urma_device_attr_t, urma_device_t};

/// The environment variable that names the default device.
pub const DEVICE_VARIABLE: &str = "WHARFAGE_DEVICE";

/// Where the kernel lists UB devices.
const KERNEL_CLASSES: [&str; 2] = ["/sys/class/ubcore", "/sys/class/uburma"];

/// `urma_init` is not thread-safe, and listing devices frees those that have vanished.
static LISTING: Mutex<()> = Mutex::new(());

static HARDWARE: LazyLock<Result<Api, LoadError>> = LazyLock::new(|| {
    // SAFETY: the system's library of this name is URMA, and the callback is thread-safe.
    unsafe { sys::load(sys::LIBRARY).inspect(|api| _ = (api.urma_register_log_func)(Some(log))) }
});

unsafe extern "C" fn log(level: c_int, message: *mut c_char) {
    // SAFETY: the library passes a C string.
    let text = || unsafe { CStr::from_ptr(message) }.to_string_lossy();
    match level {
        ..=3 => tracing::error!(target: "liburma", "{}", text().trim_end()),
        4 => tracing::warn!(target: "liburma", "{}", text().trim_end()),
        _ => tracing::debug!(target: "liburma", "{}", text().trim_end()),
    }
}

/// A URMA device: UB hardware, or the software device `soft0`.
#[derive(Clone)]
pub struct Device {
    api: &'static Api,
    name: String,
}

impl Device {
    /// All devices: the hardware first, then the software device.
    ///
    /// Fails if the kernel has UB devices that the library cannot offer.
    pub fn list() -> Result<Vec<Self>> {
        let present =
            || KERNEL_CLASSES.iter().flat_map(std::fs::read_dir).flatten().next().is_some();
        let mut devices = match Self::hardware() {
            Err(error) if !present() => {
                tracing::debug!(%error, "no UB hardware");
                Vec::new()
            }
            listed => listed?,
        };
        devices.push(Self::software());
        Ok(devices)
    }

    /// The device that `WHARFAGE_DEVICE` names, or else the first of [`list`](Self::list).
    pub fn preferred() -> Result<Self> {
        match std::env::var_os(DEVICE_VARIABLE).filter(|name| !name.is_empty()) {
            Some(name) => Self::named(&name.to_string_lossy()),
            None => Ok(Self::list()?.swap_remove(0)),
        }
    }

    /// The device of this name.
    pub fn named(name: &str) -> Result<Self> {
        let software = Self::software();
        if name == software.name {
            return Ok(software);
        }
        let hint = match Self::hardware() {
            Ok(devices) => match devices.iter().find(|device| device.name == name) {
                Some(device) => return Ok(device.clone()),
                None => format!("there are {devices:?} and {software:?}"),
            },
            Err(error) => format!("there is only {software:?}: {error}"),
        };
        Err(Error::NoDevice { name: name.into(), hint })
    }

    /// The software device, which needs no hardware.
    pub fn software() -> Self {
        Self { api: &crate::soft::API, name: crate::soft::NAME.into() }
    }

    /// The UB devices, or else why there are none.
    pub fn hardware() -> Result<Vec<Self>> {
        // SAFETY: the table is liburma's.
        let mut devices = unsafe { Self::list_from(HARDWARE.as_ref().map_err(Clone::clone)?) }?;
        // The drop-in library offers a second copy of ours, which knows nothing of our memory.
        devices.retain(|device| !device.is_software());
        Ok(devices)
    }

    /// The devices behind another table of functions, such as one that wraps a device to test it.
    ///
    /// # Safety
    /// The functions must keep URMA's rules.
    pub unsafe fn list_from(api: &'static Api) -> Result<Vec<Self>> {
        with_devices(api, |devices| {
            Ok(devices.map(|(name, _)| Self { api, name: name.to_string_lossy().into() }).collect())
        })
    }

    /// The device's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Whether this is the software device.
    pub fn is_software(&self) -> bool {
        self.name == Self::software().name
    }

    /// The device's functions, for calls that are not wrapped.
    pub fn api(&self) -> &'static Api {
        self.api
    }

    /// The device's addresses, each with its index.
    pub fn eids(&self) -> Result<Vec<(u32, Eid)>> {
        // SAFETY: the device is live, and the list has `count` entries until it is freed.
        self.with_raw(|device| unsafe {
            let mut count = 0;
            let get = || (self.api.urma_get_eid_list)(device, &mut count);
            let list = error::pointer("urma_get_eid_list", get)?.as_ptr();
            let entries = slice::from_raw_parts(list, count as usize);
            let eids = entries.iter().map(|entry| (entry.eid_index, entry.eid.into())).collect();
            (self.api.urma_free_eid_list)(list);
            Ok(eids)
        })
    }

    /// Asks the device what it allows.
    pub fn limits(&self) -> Result<Limits> {
        // A newer library writes a longer struct.
        let mut attributes = [urma_device_attr_t::default(); 8];
        // SAFETY: the device is live, and there is room for the answer.
        let query =
            |device| unsafe { (self.api.urma_query_device)(device, attributes.as_mut_ptr()) };
        self.with_raw(|device| error::check("urma_query_device", { query }(device)))?;
        Ok(Limits::new(&attributes[0].dev_cap))
    }

    /// Opens a context on the device's first EID, and on the network that the
    /// [environment](Network::from_env) names.
    pub fn open(&self) -> Result<Context> {
        self.open_on(Network::from_env()?)
    }

    /// Opens a context on the device's first EID. With a network, links reach other hosts, and so
    /// does the software device.
    pub fn open_on(&self, network: Option<Network>) -> Result<Context> {
        self.open_eid(None, network)
    }

    /// Opens a context on the EID with this index, or on the first.
    pub fn open_eid(&self, index: Option<u32>, network: Option<Network>) -> Result<Context> {
        let open = || {
            let first = || {
                let none = Error::Invalid("the device has no EID configured");
                self.eids()?.first().map(|eid| eid.0).ok_or(none)
            };
            Context::create(self, index.map_or_else(first, Ok)?, network.clone())
        };
        if !self.is_software() {
            return open();
        }
        crate::soft::on_network(network.clone(), open)
            .map_err(Error::system("listen on the network's address and ports"))?
    }

    /// Looks the device up again; the pointer is valid during `action`.
    pub(super) fn with_raw<R>(
        &self,
        action: impl FnOnce(*mut urma_device_t) -> Result<R>,
    ) -> Result<R> {
        with_devices(self.api, |devices| {
            let mut same = devices.filter(|device| device.0.to_string_lossy() == self.name);
            let gone = || Error::NoDevice { name: self.name.clone(), hint: "it has gone".into() };
            action(same.next().ok_or_else(gone)?.1)
        })
    }
}

type Listed<'a> = dyn Iterator<Item = (&'a CStr, *mut urma_device_t)> + 'a;

fn with_devices<R>(api: &Api, action: impl FnOnce(&mut Listed<'_>) -> Result<R>) -> Result<R> {
    static INITIALISED: Mutex<Vec<usize>> = Mutex::new(Vec::new());

    let _listing = lock(&LISTING);
    // SAFETY: the list has `count` live devices until it is freed, and their names end in NUL.
    unsafe {
        // The library is never uninitialised: others in this process may be using it.
        let (mut initialised, library) = (lock(&INITIALISED), api.urma_init as usize);
        if !initialised.contains(&library) {
            match (api.urma_init)(&mut Default::default()) {
                libc::EEXIST => {}
                status => error::check("urma_init", status)?,
            }
            initialised.push(library);
        }
        let mut count = 0;
        let get = || (api.urma_get_device_list)(&mut count);
        let list = error::pointer("urma_get_device_list", get)?.as_ptr();
        let devices = slice::from_raw_parts(list, count as usize).iter();
        let result = action(&mut devices.map(|&raw| (CStr::from_ptr((*raw).name.as_ptr()), raw)));
        (api.urma_free_device_list)(list);
        result
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.name.fmt(f)
    }
}
