//! Blocks, and the mbufs that refer to them.

use std::ffi::c_void;

use crate::state::{JUNK, MOST_BYTES, World};
use crate::sys::Mbuf;
use crate::{Code, Outcome, pid, require, world};

pub struct Block {
    storage: Vec<u8>,
    len: u64,
    /// How many mbufs refer to it.
    references: u32,
}

pub struct Buffer {
    block: usize,
    len: u64,
    private: Box<[u8; 256]>,
    /// The other members of the chain that it heads.
    tail: Vec<usize>,
    pub holder: Holder,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Process(i32),
    Chain,
    Queue,
}

impl World {
    fn new_block(&mut self, len: u64, alignment: usize) -> Outcome<usize> {
        require(self.process().buffers_ready, Code::DRV_ERROR_UNINIT)?;
        require(len > 0, Code::DRV_ERROR_INVALID_VALUE)?;
        require(len <= MOST_BYTES, Code::DRV_ERROR_OUT_OF_MEMORY)?;
        let storage = vec![JUNK; len as usize + 2 * alignment];
        // Aligned no better than was asked.
        let address = (storage.as_ptr() as usize).next_multiple_of(alignment) | alignment;
        self.blocks.insert(address, Block { storage, len, references: 0 });
        Ok(address)
    }

    fn free_block(&mut self, address: usize) {
        // A reader that outlives the block then sees no plausible data.
        self.blocks.remove(&address).unwrap().storage.fill(!JUNK);
    }

    fn new_mbuf(&mut self, block: usize, len: u64) -> usize {
        self.blocks.get_mut(&block).unwrap().references += 1;
        let (handle, holder) = (self.serial() as usize, Holder::Process(pid()));
        let private = Box::new([0; 256]);
        self.mbufs.insert(handle, Buffer { block, len, private, tail: Vec::new(), holder });
        handle
    }

    /// An mbuf that the caller may free or pass on.
    pub fn owned(&mut self, handle: usize) -> Outcome<&mut Buffer> {
        self.held_by(handle, &[Holder::Process(pid())])
    }

    /// One that it may look at.
    fn lent(&mut self, handle: *mut Mbuf) -> Outcome<&mut Buffer> {
        self.held_by(handle as usize, &[Holder::Process(pid()), Holder::Chain])
    }

    fn held_by(&mut self, handle: usize, allowed: &[Holder]) -> Outcome<&mut Buffer> {
        match self.mbufs.get(&handle).map(|mbuf| mbuf.holder) {
            Some(holder) if allowed.contains(&holder) => Ok(self.mbufs.get_mut(&handle).unwrap()),
            holder => Err(self.misuse(format!("used mbuf {handle}, whose holder is {holder:?}"))),
        }
    }

    pub fn is_chain(&self, handle: usize) -> bool {
        !self.mbufs[&handle].tail.is_empty()
    }

    pub fn free_mbuf(&mut self, handle: usize) {
        let mbuf = self.mbufs.remove(&handle).unwrap();
        let block = self.blocks.get_mut(&mbuf.block).unwrap();
        block.references -= 1;
        if block.references == 0 {
            self.free_block(mbuf.block);
        }
        mbuf.tail.into_iter().for_each(|member| self.free_mbuf(member));
    }

    pub fn copy_reference(&mut self, handle: usize) -> usize {
        let Buffer { block, len, ref private, ref tail, .. } = self.mbufs[&handle];
        let (private, mut tail) = (private.clone(), tail.clone());
        for member in &mut tail {
            *member = self.copy_reference(*member);
            self.mbufs.get_mut(member).unwrap().holder = Holder::Chain;
        }
        let handle = self.new_mbuf(block, len);
        let copy = self.mbufs.get_mut(&handle).unwrap();
        (copy.private, copy.tail) = (private, tail);
        handle
    }

    fn plain_block(&mut self, address: *mut c_void) -> Outcome<u64> {
        match self.blocks.get(&(address as usize)) {
            Some(Block { references: 0, len, .. }) => Ok(*len),
            _ => Err(self.misuse(format!("used {address:?}, which is no plain block"))),
        }
    }

    fn allocate(&mut self, len: u64, alignment: usize) -> Outcome<*mut Mbuf> {
        let block = self.new_block(len, alignment)?;
        Ok(self.new_mbuf(block, 0) as _)
    }
}

hal! {
    fn halBuffAlloc(len: u64, out: *mut *mut c_void) {
        *out = world().new_block(len, 32)? as _;
        Ok(())
    }

    fn halBuffFree(block: *mut c_void) {
        let mut world = world();
        world.plain_block(block).map(|_| world.free_block(block as usize))
    }

    fn halMbufAlloc(len: u64, out: *mut *mut Mbuf) {
        *out = world().allocate(len, 32)?;
        Ok(())
    }

    fn halMbufAllocEx(len: u64, alignment: u32, _flags: u64, _group: i32, out: *mut *mut Mbuf) {
        let fits = alignment.is_power_of_two() && (32..=4096).contains(&alignment);
        require(fits, Code::DRV_ERROR_INVALID_VALUE)?;
        *out = world().allocate(len, alignment as usize)?;
        Ok(())
    }

    fn halMbufFree(mbuf: *mut Mbuf) {
        let mut world = world();
        world.owned(mbuf as usize)?;
        world.free_mbuf(mbuf as usize);
        Ok(())
    }

    fn halMbufBuild(block: *mut c_void, len: u64, out: *mut *mut Mbuf) {
        let mut world = world();
        require((1..=world.plain_block(block)?).contains(&len), Code::DRV_ERROR_INVALID_VALUE)?;
        *out = world.new_mbuf(block as usize, len) as _;
        Ok(())
    }

    fn halMbufUnBuild(mbuf: *mut Mbuf, out: *mut *mut c_void, len: *mut u64) {
        let (mut world, mbuf) = (world(), mbuf as usize);
        let address = world.owned(mbuf)?.block;
        let alone = !world.is_chain(mbuf) && world.blocks[&address].references == 1;
        require(alone, Code::DRV_ERROR_INVALID_VALUE)?;
        world.mbufs.remove(&mbuf);
        let block = world.blocks.get_mut(&address).unwrap();
        (block.references, *out, *len) = (0, address as _, block.len);
        Ok(())
    }

    fn halMbufCopyRef(mbuf: *mut Mbuf, out: *mut *mut Mbuf) {
        let mut world = world();
        world.owned(mbuf as usize)?;
        *out = world.copy_reference(mbuf as usize) as _;
        Ok(())
    }

    fn halMbufGetBuffAddr(mbuf: *mut Mbuf, out: *mut *mut c_void) {
        *out = world().lent(mbuf)?.block as _;
        Ok(())
    }

    fn halMbufGetDataLen(mbuf: *mut Mbuf, out: *mut u64) {
        *out = world().lent(mbuf)?.len;
        Ok(())
    }

    fn halMbufSetDataLen(mbuf: *mut Mbuf, len: u64) {
        let mut world = world();
        let block = world.lent(mbuf)?.block;
        require((1..=world.blocks[&block].len).contains(&len), Code::DRV_ERROR_INVALID_VALUE)?;
        world.lent(mbuf)?.len = len;
        Ok(())
    }

    fn halMbufGetPrivInfo(mbuf: *mut Mbuf, out: *mut *mut c_void, len: *mut u32) {
        (*out, *len) = (world().lent(mbuf)?.private.as_mut_ptr().cast(), 256);
        Ok(())
    }

    fn halMbufChainAppend(head: *mut Mbuf, next: *mut Mbuf) {
        let (mut world, head, next) = (world(), head as usize, next as usize);
        require(world.owned(head)?.tail.len() < 127, Code::DRV_ERROR_OVER_LIMIT)?;
        require(world.owned(next)?.tail.is_empty() && head != next, Code::DRV_ERROR_INVALID_VALUE)?;
        world.owned(next)?.holder = Holder::Chain;
        world.owned(head)?.tail.push(next);
        Ok(())
    }

    fn halMbufChainGetMbufNum(head: *mut Mbuf, out: *mut u32) {
        *out = world().owned(head as usize)?.tail.len() as u32 + 1;
        Ok(())
    }

    fn halMbufChainGetMbuf(head: *mut Mbuf, index: u32, out: *mut *mut Mbuf) {
        let mut world = world();
        let mut members = [head as usize].into_iter().chain(world.owned(head as usize)?.tail.clone());
        *out = members.nth(index as usize).ok_or(Code::DRV_ERROR_INVALID_VALUE)? as _;
        Ok(())
    }
}
