//! Vectors that are registered for the length of one transfer.

use super::buffer::{Part, Parts};
use super::lend::Registered;
use crate::urma::{Access, Context, Region, Segment};

/// The vectors that have been taken out of some [`Parts`], by ascending index.
#[derive(Default)]
pub(super) struct Leases(Vec<(usize, Region, Segment)>);

impl Leases {
    /// Registers the part at `index`, whole and once, if it is a vector that the device takes.
    pub fn add(&mut self, parts: &mut Parts, index: usize, context: &Context, access: Access) {
        let Part::Vec(vec) = &mut parts[index] else { return };
        let region = Region::owning(std::mem::take(vec));
        match Segment::register(context, &region, access) {
            Ok(segment) => self.0.push((index, region, segment)),
            Err(error) => {
                tracing::debug!(%error, "copying a buffer that could not be registered");
                *vec = take_back(region);
            }
        }
    }

    /// The place of the part at `index`, if requests on `context` can read it and, if need be,
    /// `store` into it.
    pub fn registered<'a>(
        &'a self,
        parts: &'a Parts,
        index: usize,
        context: &Context,
        store: bool,
    ) -> Option<Registered<'a>> {
        match &parts[index] {
            Part::Shared(buffer) => buffer.registered_on(context, store),
            Part::Vec(_) => self.leased(index).map(Registered::whole),
        }
    }

    pub fn leased(&self, index: usize) -> Option<&Segment> {
        Some(&self.0[self.0.binary_search_by_key(&index, |it| it.0).ok()?].2)
    }

    /// The length of the part at `index`, wherever it is.
    pub fn len_of(&self, parts: &Parts, index: usize) -> usize {
        self.leased(index).map_or_else(|| parts[index].used(), Segment::size)
    }

    /// Unregisters them, and puts them back.
    pub fn end(&mut self, parts: &mut Parts) {
        for (index, region, segment) in self.0.drain(..) {
            drop(segment);
            parts[index] = Part::Vec(take_back(region));
        }
    }
}

/// Memory that the device may still reach stays where it is, and a copy comes back.
fn take_back(region: Region) -> Vec<u8> {
    region.into_owner().unwrap_or_else(|region| {
        let mut copy = vec![0; region.size()];
        region.read(0, &mut copy).expect("it is the whole of a vector");
        copy
    })
}
