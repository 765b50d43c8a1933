//! What a queue is created with.

use std::time::Duration;

use crate::ascend::error::{Result, within};
use crate::ascend::hal::c_name;
use crate::sys::ascend::{QUEUE_WORK_MODE, QueueAttr};

/// How a queue is set up.
#[derive(Clone, Debug)]
#[must_use]
pub struct QueueOptions {
    name: String,
    capacity: usize,
    overwrite: bool,
    max_age: Option<Duration>,
    pull: bool,
}

impl QueueOptions {
    /// The name has 1 to 127 bytes.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), capacity: 1023, overwrite: false, max_age: None, pull: false }
    }

    /// How many items it holds: 1 to 8191. The default is 1023.
    pub fn capacity(self, items: usize) -> Self {
        Self { capacity: items, ..self }
    }

    /// A full queue drops its oldest item, instead of refusing a new one.
    pub fn overwrite(self) -> Self {
        Self { overwrite: true, ..self }
    }

    /// Items that have waited longer are dropped. The driver counts whole milliseconds.
    pub fn max_age(self, age: Duration) -> Self {
        Self { max_age: Some(age), ..self }
    }

    /// Selects the HAL's pull mode for a consumer that subscribes to events. The default is push.
    pub fn pull(self) -> Self {
        Self { pull: true, ..self }
    }

    pub(super) fn name(&self) -> &str {
        &self.name
    }

    pub(super) fn attributes(&self, deploy_type: u32) -> Result<QueueAttr> {
        within("the queue's capacity", self.capacity, 1, 8191)?;
        let age = self.max_age.map(|age| age.as_millis().try_into().unwrap_or(usize::MAX));
        within("the longest age, in milliseconds,", age.unwrap_or(1), 1, u32::MAX as usize)?;
        let mode = match self.pull {
            true => QUEUE_WORK_MODE::QUEUE_MODE_PULL,
            false => QUEUE_WORK_MODE::QUEUE_MODE_PUSH,
        };
        let mut attributes = QueueAttr {
            name: c_name("the length of the queue's name", &self.name, 127)?,
            // One slot stays empty.
            depth: self.capacity as u32 + 1,
            workMode: mode.0,
            flowCtrlFlag: age.is_some(),
            flowCtrlDropTime: age.unwrap_or(0) as u32,
            overWriteFlag: self.overwrite,
            ..Default::default()
        };
        attributes.set_deploy_type(deploy_type);
        Ok(attributes)
    }
}
