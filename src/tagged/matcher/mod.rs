//! Finds the oldest receive for a message, and the oldest message for a receive.
//!
//! Both queues are lists in order of age, with hash indexes that are built only as far as a search
//! has had to go, unless matches have lately come out of order. Traffic that matches in order is never hashed; other entries are hashed once for
//! each kind of [`Mask`] that passes them.

mod chains;
mod posted;
#[cfg(test)]
mod tests;
mod unexpected;

pub(super) use chains::List;
pub(super) use posted::Posted;
pub(super) use unexpected::Unexpected;

/// What is matched of a message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Label {
    tag: u64,
    /// The sender's index, above a bit that is set for tagged messages.
    origin: u32,
}

impl Label {
    #[inline(always)]
    pub fn new(tag: Option<u64>, source: u32) -> Self {
        Self { tag: tag.unwrap_or(0), origin: source << 1 | u32::from(tag.is_some()) }
    }
}

/// The bits of a label that a receive looks at.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Mask(Label);

impl Mask {
    /// The one pattern with this mask that `label` matches.
    #[inline(always)]
    fn pattern_of(self, label: Label) -> Pattern {
        let bits = Label { tag: label.tag & self.0.tag, origin: label.origin & self.0.origin };
        Pattern { bits, mask: self }
    }
}

/// What a receive asks for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Pattern {
    bits: Label,
    mask: Mask,
}

impl Pattern {
    #[inline(always)]
    pub fn new(tag: Option<u64>, ignore: u64, source: Option<u32>) -> Self {
        let mask = Mask(Label { tag: !ignore, origin: if source.is_some() { !0 } else { 1 } });
        mask.pattern_of(Label::new(tag, source.unwrap_or(0)))
    }

    /// The index of the peer that it names.
    #[inline(always)]
    pub fn source(&self) -> Option<u32> {
        (self.mask.0.origin != 1).then_some(self.bits.origin >> 1)
    }

    #[inline(always)]
    pub fn matches(&self, label: Label) -> bool {
        self.mask.pattern_of(label).bits == self.bits
    }
}

/// The element at `id`, which is made if need be.
#[inline(always)]
fn grow_to<T: Default>(items: &mut Vec<T>, id: u32) -> &mut T {
    #[cold]
    fn grow<T: Default>(items: &mut Vec<T>, id: u32) {
        items.resize_with(id as usize + 1, T::default);
    }
    if id as usize >= items.len() {
        grow(items, id);
    }
    &mut items[id as usize]
}
