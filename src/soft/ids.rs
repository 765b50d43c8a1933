//! The ids of a context's queues. Programs index tables by them, so they stay below a limit.

use std::collections::HashSet;
use std::io;
use std::sync::{Arc, Mutex};

use super::device::MAX_QUEUES;
use super::object::require;
use crate::sync::lock;

#[derive(Default)]
struct State {
    taken: HashSet<u32>,
    last: u32,
}

#[derive(Default)]
pub(super) struct QueueIds(Mutex<State>);

/// An id that is taken until this is dropped.
pub(super) struct QueueId {
    pub value: u32,
    ids: Arc<QueueIds>,
}

impl QueueIds {
    /// Takes `wanted`, or for 0 the next that is free, so that an id comes back as late as can be.
    pub fn take(self: &Arc<Self>, wanted: u32) -> io::Result<QueueId> {
        require(wanted < MAX_QUEUES)?;
        let mut state = lock(&self.0);
        let value = if wanted == 0 {
            let mut in_turn = (state.last + 1..MAX_QUEUES).chain(1..=state.last);
            let free = in_turn.find(|id| !state.taken.contains(id));
            state.last = free.ok_or(io::Error::from_raw_os_error(libc::ENOSPC))?;
            state.last
        } else {
            wanted
        };
        if !state.taken.insert(value) {
            return Err(io::Error::from_raw_os_error(libc::EEXIST));
        }
        Ok(QueueId { value, ids: self.clone() })
    }
}

impl Drop for QueueId {
    fn drop(&mut self) {
        lock(&self.ids.0).taken.remove(&self.value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_stay_below_the_limit_and_are_never_shared() {
        let ids = Arc::<QueueIds>::default();
        let code = |wanted| ids.take(wanted).err().and_then(|error| error.raw_os_error());
        let chosen = ids.take(2).unwrap();
        assert_eq!((code(2), code(MAX_QUEUES)), (Some(libc::EEXIST), Some(libc::EINVAL)));
        let rest: Vec<_> = std::iter::from_fn(|| ids.take(0).ok()).collect();
        assert!(rest.iter().map(|id| id.value).eq((1..MAX_QUEUES).filter(|&id| id != 2)));
        assert_eq!(code(0), Some(libc::ENOSPC));
        drop(chosen);
        assert_eq!(ids.take(0).unwrap().value, 2);
    }
}
