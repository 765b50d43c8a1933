//! The buffer group: shared memory from which a set of processes allocates mbufs.

use std::ffi::c_char;
use std::fmt;
use std::sync::Mutex;
use std::time::Duration;

use super::error::{Error, Result, within};
use super::hal::{self, c_name, c_pid, call, text, tolerate};
use super::retry::{milliseconds, not_yet, until};
use crate::sync::{Wait, lock, random};
use crate::sys::ascend::{self as sys, drvError_t};

/// How long [`Group::grant`] waits for the other process.
const GRANT_SECONDS: u32 = 30;
/// For attaching to a group that has let this process in, which should take no time.
const OWN_GROUP: Wait = Wait::For(Duration::from_secs(10));
const ONE_GROUP: Error =
    Error::Invalid("this process is in another buffer group, and cannot leave; use Group::adopt");

/// No step of joining can be undone or repeated, so a second try goes on from the one that failed.
static PROGRESS: Mutex<Progress> = Mutex::new(Progress::Outside);

enum Progress {
    Outside,
    Created(Group),
    Added(Group),
    Joined(Group),
}

/// This process's buffer group. A process joins one at most, and stays in it until it exits.
#[derive(Clone, PartialEq, Eq)]
pub struct Group {
    name: String,
    c_name: [c_char; 32],
}

impl Group {
    /// The group that this process is in, whoever made it; else a new one, of the largest size.
    pub fn open() -> Result<Self> {
        Self::join(OWN_GROUP, |current| match current {
            Some(group) => Ok(Progress::Added(group)),
            None => {
                let suffix = random().map_err(|error| Error::system("name a group", error))?;
                Self::named(&format!("wharfage-{}-{suffix:x}", std::process::id()))?.make(0)
            }
        })
    }

    /// Creates a group that may grow to `bytes`: 256 MiB to 256 GiB. The name has 1 to 31 bytes
    /// and no `/`. If this process is in a group of that name already, that is the result.
    pub fn create(name: &str, bytes: usize) -> Result<Self> {
        within("the group's size", bytes, 256 << 20, 256 << 30)?;
        let wanted = Self::named(name)?;
        wanted.join_by(OWN_GROUP, || wanted.clone().make(bytes))
    }

    /// Joins another process's group, waiting for that process to [grant](Self::grant) it.
    pub fn attach(name: &str, wait: impl Into<Wait>) -> Result<Self> {
        let wanted = Self::named(name)?;
        wanted.join_by(wait.into(), || Ok(Progress::Added(wanted.clone())))
    }

    /// The group that this process is in already, as when CANN made it.
    pub fn adopt() -> Result<Self> {
        let none = Error::Invalid("this process is in no buffer group; use Group::open");
        Self::join(OWN_GROUP, |current| current.map(Progress::Added).ok_or(none))
    }

    /// What another process passes to [`attach`](Self::attach).
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Lets another process in, and waits for it to attach: 30 seconds at most, if the group was
    /// made here.
    pub fn grant(&self, pid: u32) -> Result<()> {
        self.add(pid, false)
            .map_err(|error| error.hint("is that process calling Group::attach with this name?"))
    }

    fn named(name: &str) -> Result<Self> {
        if name.contains('/') {
            return Err(Error::Invalid("a group's name cannot hold a '/'"));
        }
        Ok(Self { name: name.into(), c_name: c_name("the length of the group's name", name, 31)? })
    }

    fn make(self, bytes: usize) -> Result<Progress> {
        let kib = bytes.div_ceil(1024) as u64;
        let mut config =
            sys::GroupCfg { maxMemSize: kib, addGrpTimeout: GRANT_SECONDS, ..Default::default() };
        // SAFETY: the name ends in NUL, and the other pointer is to a live value.
        unsafe { call!(halGrpCreate(self.c_name.as_ptr(), &mut config)) }?;
        Ok(Progress::Created(self))
    }

    fn add(&self, pid: u32, admin: bool) -> Result<()> {
        let (pid, mut rights) = (c_pid(pid)?, sys::GroupShareAttr::default());
        rights.set_admin(admin.into());
        // The driver takes nothing less.
        rights.set_read(1);
        rights.set_write(1);
        rights.set_alloc(1);
        // SAFETY: the name ends in NUL.
        unsafe { call!(halGrpAddProc(self.c_name.as_ptr(), pid, rights)) }
    }

    /// Joins this group and no other. `first_step` is for a process that is in none.
    fn join_by(&self, wait: Wait, first_step: impl FnOnce() -> Result<Progress>) -> Result<Self> {
        let joined = Self::join(wait, |current| match current {
            Some(group) if group == *self => Ok(Progress::Added(group)),
            Some(_) => Err(ONE_GROUP),
            None => first_step(),
        })?;
        if joined == *self { Ok(joined) } else { Err(ONE_GROUP) }
    }

    /// `first_step` is told which group the driver has this process in.
    fn join(wait: Wait, first_step: impl FnOnce(Option<Self>) -> Result<Progress>) -> Result<Self> {
        hal::api()?;
        let mut progress = lock(&PROGRESS);
        if let Progress::Outside = *progress {
            *progress = first_step(Self::current()?)?;
        }
        if let Progress::Created(group) = &*progress {
            group.add(std::process::id(), true)?;
            *progress = Progress::Added(group.clone());
        }
        let group = match std::mem::replace(&mut *progress, Progress::Outside) {
            Progress::Joined(group) => group,
            // If this fails, the driver remembers the group, or has not let this process in.
            Progress::Added(group) => group.enter(wait).map(|()| group)?,
            Progress::Outside | Progress::Created(_) => unreachable!("those steps were just taken"),
        };
        *progress = Progress::Joined(group.clone());
        Ok(group)
    }

    fn enter(&self, wait: Wait) -> Result<()> {
        let absent = [drvError_t::DRV_ERROR_WAIT_TIMEOUT, drvError_t::DRV_ERROR_NOT_EXIST];
        until(wait, |wait| {
            // SAFETY: the name ends in NUL.
            match unsafe { call!(halGrpAttach(self.c_name.as_ptr(), milliseconds(wait).max(1))) } {
                // The driver's answer to a second attach.
                Err(error) if error.is(&[drvError_t::DRV_ERROR_INVALID_VALUE]) => {
                    if Self::current()?.as_ref() == Some(self) { Ok(()) } else { Err(error) }
                }
                result => result.map_err(not_yet(&absent)),
            }
        })?;
        // SAFETY: the pointer is to a live value.
        unsafe { call!(halBuffInit(&mut sys::BuffCfg::default())) }
    }

    fn current() -> Result<Option<Self>> {
        let mut question = sys::GrpQueryGroupsOfProc { pid: c_pid(std::process::id())? };
        let mut groups =
            vec![sys::GrpQueryGroupsOfProcInfo::default(); sys::BUFF_GRP_MAX_NUM as usize];
        let mut filled = 0;
        // SAFETY: both buffers are as large as this command's members of the HAL's unions.
        let asked = unsafe {
            call!(halGrpQuery(
                sys::GroupQueryCmdType::GRP_QUERY_GROUPS_OF_PROCESS,
                (&raw mut question).cast(),
                size_of_val(&question) as u32,
                groups.as_mut_ptr().cast(),
                &mut filled,
            ))
        };
        match asked {
            Ok(()) if filled > 0 => Self::named(&text(&groups[0].groupName)).map(Some),
            Err(Error::MissingFunction(_)) => Ok(None),
            other => tolerate(other, &[drvError_t::DRV_ERROR_NOT_EXIST]).map(|()| None),
        }
    }
}

impl fmt::Debug for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Group").field(&self.name).finish()
    }
}
