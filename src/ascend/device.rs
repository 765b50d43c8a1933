//! Finding NPUs, and keeping them open.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::hal::{self, call, log_leak, text, tolerate};
use super::{Error, Result};
use crate::sync::lock;
use crate::sys::ascend::{self as sys, drvError_t};

/// An NPU that this process can see.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// What [`Device::open`] takes.
    pub id: u32,
    /// What it is.
    pub chip: Chip,
    /// How the host reaches it.
    pub link: Link,
}

/// The driver's words for a chip.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Chip {
    /// The product line.
    pub family: String,
    /// The model.
    pub name: String,
    /// Its revision.
    pub version: String,
}

/// What connects an NPU to the host.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Link {
    /// PCI Express.
    Pcie,
    /// Huawei's cache-coherent link.
    Hccs,
    /// UnifiedBus.
    Ub,
    /// The driver does not say.
    Unknown,
}

impl fmt::Display for DeviceInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Chip { family, name, version } = &self.chip;
        let link = match self.link {
            Link::Pcie => "PCIe",
            Link::Hccs => "HCCS",
            Link::Ub => "UB",
            Link::Unknown => "an unknown link",
        };
        write!(f, "npu{}: {family} {name} {version}, over {link}", self.id)
    }
}

/// The NPUs that this process can see, or why there are none. It opens nothing.
pub fn list() -> Result<Vec<DeviceInfo>> {
    ids()?.into_iter().map(describe).collect()
}

/// The device id that stands for this host, where a peer is named.
pub fn host_id() -> Result<u32> {
    let mut id = 0;
    // SAFETY: the pointer is to a live value.
    unsafe { call!(halGetHostID(&mut id)) }.map(|()| id)
}

fn ids() -> Result<Vec<u32>> {
    let mut count = 0;
    // SAFETY: the pointer is to a live value.
    tolerate(unsafe { call!(drvGetDevNum(&mut count)) }, &[drvError_t::DRV_ERROR_NO_DEVICE])?;
    if count == 0 {
        return Err(Error::NoDevices);
    }
    let mut ids = vec![0; count as usize];
    // SAFETY: there is room for `count` ids.
    unsafe { call!(drvGetDevIDs(ids.as_mut_ptr(), count)) }.map(|()| ids)
}

fn describe(id: u32) -> Result<DeviceInfo> {
    let mut info = sys::halChipInfo::default();
    // SAFETY: the pointer is to a live value.
    unsafe { call!(halGetChipInfo(id, &mut info)) }?;
    let (family, name, version) = (text(&info.type_), text(&info.name), text(&info.version));
    Ok(DeviceInfo { id, chip: Chip { family, name, version }, link: link_of(id)? })
}

fn link_of(id: u32) -> Result<Link> {
    let module = sys::DEV_MODULE_TYPE::MODULE_TYPE_SYSTEM.0 as i32;
    let item = sys::DEV_INFO_TYPE::INFO_TYPE_HD_CONNECT_TYPE.0 as i32;
    let mut value = -1;
    // SAFETY: the pointer is to a live value.
    let asked = unsafe { call!(halGetDeviceInfo(id, module, item, &mut value)) };
    tolerate(asked, &[drvError_t::DRV_ERROR_NOT_SUPPORT, drvError_t::DRV_ERROR_INVALID_VALUE])?;
    Ok(match u32::try_from(value) {
        Ok(sys::HOST_DEVICE_CONNECT_TYPE_PCIE) => Link::Pcie,
        Ok(sys::HOST_DEVICE_CONNECT_TYPE_HCCS) => Link::Hccs,
        Ok(sys::HOST_DEVICE_CONNECT_TYPE_UB) => Link::Ub,
        _ => Link::Unknown,
    })
}

/// The driver opens a device once for the whole process, so its users are counted here.
static USES: Mutex<BTreeMap<u32, Use>> = Mutex::new(BTreeMap::new());

#[derive(Default)]
struct Use {
    claims: usize,
    opened_here: bool,
    event_group: Option<u32>,
}

/// An open NPU. It closes when the last handle, and the last thing made from one, is dropped.
#[derive(Clone, Debug)]
pub struct Device(Arc<Claim>);

#[derive(Debug)]
struct Claim {
    id: u32,
    released: bool,
}

impl Device {
    /// Opens an NPU. If another library in this process has opened it, this [adopts](Self::adopt)
    /// it.
    pub fn open(id: u32) -> Result<Self> {
        let device = Self::adopt(id)?;
        device.with_use(|state| {
            if state.opened_here {
                return Ok(());
            }
            let (mut input, mut output) = Default::default();
            // SAFETY: the pointers are to live values.
            let opened = unsafe { call!(halDeviceOpen(id, &mut input, &mut output)) };
            state.opened_here = opened.is_ok();
            tolerate(opened, &[drvError_t::DRV_ERROR_REPEATED_INIT])
        })?;
        Ok(device)
    }

    /// Uses an NPU that CANN or torch_npu has opened, and never closes it. They must not reset it
    /// while anything made from this handle lives.
    pub fn adopt(id: u32) -> Result<Self> {
        let ids = ids()?;
        if !ids.contains(&id) {
            return Err(Error::NoDevice { id, ids });
        }
        lock(&USES).entry(id).or_default().claims += 1;
        Ok(Self(Arc::new(Claim { id, released: false })))
    }

    /// The id that the HAL's functions take.
    #[inline]
    pub fn id(&self) -> u32 {
        self.0.id
    }

    /// Its chip and its link.
    pub fn info(&self) -> Result<DeviceInfo> {
        describe(self.id())
    }

    /// What connects it to the host.
    pub fn link(&self) -> Result<Link> {
        link_of(self.id())
    }

    /// Whether another library opened it.
    pub fn is_adopted(&self) -> bool {
        !self.with_use(|state| Ok(state.opened_here)).unwrap_or(false)
    }

    /// Like dropping it, but reports a failure.
    pub fn close(self) -> Result<()> {
        Arc::into_inner(self.0).ok_or(Error::InUse)?.release()
    }

    /// An event scheduler's group. A process gets 32 and cannot give one back, so there is one.
    pub(super) fn event_group(&self) -> Result<u32> {
        self.with_use(|state| {
            if let Some(group) = state.event_group {
                return Ok(group);
            }
            let attached_before =
                [drvError_t::DRV_ERROR_REPEATED_INIT, drvError_t::DRV_ERROR_PROCESS_REPEAT_ADD];
            let type_ = sys::GROUP_TYPE::GRP_TYPE_BIND_CP_CPU;
            let mut wanted = sys::esched_grp_para { type_, threadNum: 1, ..Default::default() };
            let mut group = 0;
            // SAFETY: the pointers are to live values.
            unsafe {
                tolerate(call!(halEschedAttachDevice(self.id())), &attached_before)?;
                call!(halEschedCreateGrpEx(self.id(), &mut wanted, &mut group))?;
            }
            Ok(*state.event_group.insert(group))
        })
    }

    fn with_use<T>(&self, action: impl FnOnce(&mut Use) -> Result<T>) -> Result<T> {
        hal::api()?;
        action(lock(&USES).entry(self.id()).or_default())
    }
}

impl Claim {
    fn release(&mut self) -> Result<()> {
        if std::mem::replace(&mut self.released, true) {
            return Ok(());
        }
        hal::api()?;
        let mut uses = lock(&USES);
        let state = uses.entry(self.id).or_default();
        state.claims -= 1;
        if state.claims > 0 || !state.opened_here {
            return Ok(());
        }
        *state = Use::default();
        // SAFETY: whatever was made on the device held a claim, so it is gone.
        unsafe { call!(halDeviceClose(self.id, &mut Default::default())) }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        log_leak("an open NPU", self.release());
    }
}
