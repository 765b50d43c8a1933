//! Puts the bytes of a large message where its receiver can READ them.

use std::ops::Range;

use super::buffer::{Part, Parts, SharedBuffer};
use super::lease::Leases;
use super::offer::Extents;
use super::{Error, Outlet, Result};
use crate::urma::Access;

/// Less of a vector than this is copied: registering and importing it would take longer.
const MIN_REGISTERED: usize = 1 << 20;
/// A receiver that maps a copy reads it three times as fast as it has the kernel fetch a vector. So
/// longer ones are copied too, while all open copies stay within this.
const MOST_COPIED: usize = 32 << 20;

pub(super) struct Source {
    parts: Parts,
    leases: Leases,
    /// The bytes that are offered in place of some parts, or of all.
    copy: Option<SharedBuffer>,
}

impl Source {
    /// Describes `ranges` of the concatenation of `parts`, in `most` extents at most. The link's
    /// other offers have `copied` so many bytes.
    pub fn new(
        parts: Parts,
        ranges: &[Range<usize>],
        most: usize,
        copied: usize,
        outlet: &Outlet,
    ) -> Result<(Self, Extents), (Error, Parts)> {
        let context = outlet.poller.context();
        let (mut source, mut extents) =
            (Self { parts, leases: Leases::default(), copy: None }, Extents::default());
        let buffer = source.library_buffer().and_then(|it| it.registered_on(context, false));
        if let (Some(buffer), [range]) = (buffer, ranges) {
            if !range.is_empty() {
                extents.push(buffer.extent(range.start, range.len()));
            }
            return Ok((source, extents));
        }
        match source.describe(ranges, most, copied, outlet) {
            Ok(extents) => Ok((source, extents)),
            Err(error) => Err((error, source.into_parts(true))),
        }
    }

    fn describe(
        &mut self,
        ranges: &[Range<usize>],
        most: usize,
        copied: usize,
        outlet: &Outlet,
    ) -> Result<Extents> {
        let (context, drafts) = (outlet.poller.context(), &outlet.shared.drafts);
        let total = ranges.iter().map(Range::len).fold(copied, usize::saturating_add);
        // An event loop cannot stop for a long copy.
        let copies_all =
            outlet.is_in_place() && !outlet.poller.is_watched() && total <= MOST_COPIED;
        let (mut runs, mut used) =
            (Vec::<(usize, Range<usize>)>::new(), vec![0usize; self.parts.len()]);
        self.parts.select(ranges, |index, range| {
            used[index] += range.len();
            match runs.last_mut() {
                Some(last) if last.0 == index && last.1.end == range.start => {
                    last.1.end = range.end
                }
                _ => runs.push((index, range)),
            }
        });
        // Registering costs by the length of the whole.
        let is_direct = |index: usize| match &self.parts[index] {
            Part::Shared(buffer) => buffer.registered_on(context, false).is_some(),
            Part::Vec(vec) => !copies_all && used[index] >= MIN_REGISTERED.max(vec.len() / 8),
        };
        let mut direct: Vec<bool> = (0..used.len()).map(is_direct).collect();
        // Runs that are copied lie side by side, and so make one extent.
        if runs.chunk_by(|a, b| !direct[a.0] && !direct[b.0]).count() > most {
            direct.fill(false);
        }
        for index in (0..direct.len()).filter(|&index| direct[index]) {
            self.leases.add(&mut self.parts, index, context, Access::Read);
        }
        let in_place = |index: usize| {
            self.leases.registered(&self.parts, index, context, false).filter(|_| direct[index])
        };
        let copied = runs.iter().filter(|run| in_place(run.0).is_none());
        let copied = copied.map(|(index, range)| &self.parts[*index][range.clone()]);
        let len: usize = copied.clone().map(<[u8]>::len).sum();
        let mut copy = (len > 0).then(|| drafts.take(len)).transpose()?;
        if let Some(copy) = &mut copy {
            copy.fill_from(copied);
        }
        let (mut extents, mut filled) = (Extents::default(), 0);
        for (index, range) in runs {
            let (len, offset) = (range.len(), range.start);
            if let Some(part) = in_place(index) {
                extents.push(part.extent(offset, len));
            } else if let Some(copy) = &copy {
                let copy = copy.registered_on(context, false).expect("it is the link's");
                extents.push(copy.extent(filled, len));
                filled += len;
            }
        }
        self.copy = copy;
        Ok(extents)
    }

    pub fn copied(&self) -> usize {
        self.copy.as_ref().map_or(0, |copy| copy.len())
    }

    /// The buffer that has all of it, if that is one of the library's.
    pub fn library_buffer(&self) -> Option<&SharedBuffer> {
        match (&self.copy, &*self.parts) {
            (Some(buffer), _) | (None, [Part::Shared(buffer)]) => Some(buffer),
            _ => None,
        }
    }

    /// Unless the receiver `is_done`, what it was told of is unregistered or never used again: a late
    /// READ must not find bytes that have changed.
    pub fn into_parts(mut self, is_done: bool) -> Parts {
        self.leases.end(&mut self.parts);
        if is_done {
            self.copy = None;
        } else {
            self.parts.iter_mut().for_each(Part::move_out_of_reach);
        }
        std::mem::take(&mut self.parts)
    }
}

impl Drop for Source {
    fn drop(&mut self) {
        self.copy.iter_mut().for_each(SharedBuffer::retire);
        self.parts.retire();
    }
}
