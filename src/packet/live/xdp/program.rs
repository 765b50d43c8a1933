//! The XDP program. It never changes: it parses a frame into the port's key, and then walks the
//! rules in [`tables`](super::tables) to learn whether to claim, drop or pass the frame.

use super::assembler::Condition::{Above, AnyBitOf, Below, Equal, NotEqual, SignedBelow};
use super::assembler::Size::{U8, U16, U32, U64};
use super::assembler::*;
use super::bpf::Map;
use super::tables::{self, Tables, Total, step};
use crate::packet::key::{ETHER_IPV4, ETHER_IPV6, Field, Side, TCP, UDP, VLAN_TAGS, WORDS};
use crate::packet::parse::{AUTHENTICATION, DESTINATION_OPTIONS, FRAGMENT, HOP_BY_HOP, ROUTING};

/// The verifier wants bounds. A frame with more of either reads as cut off there.
const MAX_TAGS: usize = 8;
const MAX_EXTENSIONS: usize = 8;

const XDP_DROP: i32 = 1;
const XDP_PASS: i32 = 2;
const XDP_REDIRECT: i32 = 4;

/// Fields of `xdp_md`.
const DATA: i16 = 0;
const DATA_END: i16 = 4;
const RX_QUEUE: i16 = 16;

/// The stack: the key, the key of a look-up in the hashed rules, the index of a counter, and the
/// VLAN tag that the driver has stripped (type 0 if none).
const KEY: i16 = -8 * WORDS as i16;
const PROBE: i16 = KEY - 8 * (WORDS as i16 + 1);
const COUNTER: i16 = PROBE - 8;
const TAG_TYPE: i16 = COUNTER - 8;
const TAG_CONTROL: i16 = TAG_TYPE - 8;
/// For frames in several buffers: a copy of the current header, and registers saved to make it.
const HEADER_COPY: i16 = TAG_CONTROL - 40;
const SAVED: i16 = HEADER_COPY - 16;

const CONTEXT: Register = R6;
/// While parsing: the next header, the end of the frame, the bytes left by the IP header's account,
/// the type of the next header, and the key's first word.
const CURSOR: Register = R7;
const END: Register = R8;
/// Where headers are copied, `CURSOR` is an offset, and this has the place of `END`.
const COPY: Register = R8;
const LEFT: Register = R9;
const NEXT: Register = R4;
const FIRST_WORD: Register = R5;
/// Afterwards: where the walk is, the frame's length, and how many more steps it may take.
const STEP: Register = R7;
const LEN: Register = R8;
const FUEL: Register = R9;

/// Stands for a length field of 0, which sets no limit.
const UNLIMITED: i32 = 1 << 24;

pub struct Program<'a> {
    pub tables: &'a Tables,
    /// The AF_XDP socket of each receive queue.
    pub sockets: &'a Map,
    pub longest_frame: usize,
    /// Whether a frame may span several buffers.
    pub has_fragments: bool,
    /// The kernel function that tells which VLAN tag was stripped, if it is to be asked.
    pub stripped_tag: Option<u32>,
    /// Whether each row of counters has one writer at a time, and so needs no atomics.
    pub owns_row: bool,
}

impl Program<'_> {
    pub fn assemble(&self) -> Vec<Instruction> {
        let mut a = Assembler::default();
        a.mov(CONTEXT, R1).store(U64, STACK, TAG_TYPE, 0).store(U64, STACK, TAG_CONTROL, 0);
        if let Some(function) = self.stripped_tag {
            a.stack_address(R2, TAG_TYPE).stack_address(R3, TAG_CONTROL).call_kernel(function);
            // Some drivers write a type before they find that there is no tag.
            let [tagged] = a.labels();
            a.truncate(R0).jump_if(R0, Equal, 0, tagged);
            a.store(U64, STACK, TAG_TYPE, 0).place(tagged);
        }
        let [parsed] = a.labels();
        let header = if self.has_fragments { COPY } else { CURSOR };
        Parser { a: &mut a, parsed, copies: self.has_fragments, header }.frame();
        self.measure(&mut a);
        self.walk(&mut a);
        a.finish()
    }

    fn measure(&self, a: &mut Assembler) {
        if self.has_fragments {
            a.mov(R1, CONTEXT).call(Helper::BufferLen).mov(LEN, R0);
        } else {
            a.load(U32, LEN, CONTEXT, DATA_END).load(U32, R1, CONTEXT, DATA).sub(LEN, R1);
        }
        let [untagged] = a.labels();
        a.load(U16, R1, STACK, TAG_TYPE)
            .jump_if(R1, Equal, 0, untagged)
            .add(LEN, 4)
            .place(untagged);
    }

    fn walk(&self, a: &mut Assembler) {
        let [enter, again, hashed, next, hit, pass, discard] = a.labels();
        a.mov(STEP, tables::ROOT_STEP as i32).mov(FUEL, tables::MAX_STEPS as i32);

        self.locate_step(a.place(enter)).load(U64, STEP, STEP, step::NEXT as i16);

        a.place(again).jump_if(FUEL, Equal, 0, pass).sub(FUEL, 1);
        self.locate_step(a).mov(R3, 0);
        for word in (0..8 * WORDS as i16).step_by(8) {
            a.load(U64, R1, STACK, KEY + word).load(U64, R2, STEP, step::MASK as i16 + word);
            a.and(R1, R2).store(U64, STACK, PROBE + word, R1);
            a.load(U64, R2, STEP, step::VALUE as i16 + word).xor(R1, R2).or(R3, R1);
        }
        a.load(U64, R1, STEP, step::GROUP as i16).jump_if(R1, NotEqual, 0, hashed);
        a.jump_if(R3, NotEqual, 0, next).load(U64, STEP, STEP, step::OUTCOME as i16).jump(hit);

        a.place(hashed).store(U64, STACK, PROBE + 8 * WORDS as i16, R1);
        a.map(R1, &self.tables.hashed).stack_address(R2, PROBE).call(Helper::MapLookup);
        a.jump_if(R0, Equal, 0, next).load(U64, STEP, R0, 0).jump(hit);

        a.place(next).load(U64, STEP, STEP, step::NEXT as i16).jump(again);

        a.place(hit).mov(R2, STEP).shr(R2, 32);
        self.count(a, R2.into());
        a.truncate(STEP).jump_if(STEP, Below, tables::STEP_SLOTS as i32, enter);
        a.jump_if(STEP, Equal, tables::PASS as i32, pass);
        a.jump_if(STEP, Equal, tables::DISCARD as i32, discard);
        self.claim(a);
        self.end(a.place(pass), Total::Passed, XDP_PASS);
        self.end(a.place(discard), Total::Discarded, XDP_DROP);
    }

    /// Turns a step's index into its address.
    fn locate_step<'a>(&self, a: &'a mut Assembler) -> &'a mut Assembler {
        a.and(STEP, tables::STEP_SLOTS as i32 - 1).shl(STEP, step::LEN.ilog2() as i32);
        a.map_value(R1, &self.tables.steps).add(STEP, R1)
    }

    fn claim(&self, a: &mut Assembler) {
        let [whole, too_long, no_room] = a.labels();
        a.jump_if(LEN, Above, self.longest_frame as i32, too_long);

        a.load(U16, R1, STACK, TAG_TYPE).jump_if(R1, Equal, 0, whole);
        a.mov(R1, CONTEXT).mov(R2, -4).call(Helper::AdjustHead).jump_if(R0, NotEqual, 0, no_room);
        a.load(U32, R2, CONTEXT, DATA).load(U32, R3, CONTEXT, DATA_END);
        a.mov(R1, R2).add(R1, 16).jump_if(R1, Above, R3, no_room);
        for at in [0, 4, 8] {
            a.load(U32, R1, R2, at + 4).store(U32, R2, at, R1);
        }
        a.load(U16, R1, STACK, TAG_TYPE).store(U16, R2, 12, R1);
        a.load_big_endian(U16, R1, STACK, TAG_CONTROL).store(U16, R2, 14, R1);

        a.place(whole).map(R1, self.sockets).load(U32, R2, CONTEXT, RX_QUEUE).mov(R3, XDP_DROP);
        a.call(Helper::RedirectMap)
            .jump_if(R0, NotEqual, XDP_REDIRECT, no_room)
            .exit_with(XDP_REDIRECT);
        self.end(a.place(too_long), Total::TooLong, XDP_DROP);
        self.end(a.place(no_room), Total::NoRing, XDP_DROP);
    }

    fn end(&self, a: &mut Assembler, total: Total, verdict: i32) {
        self.count(a, (total as i32).into());
        a.exit_with(verdict);
    }

    /// Adds the frame to a counter, in the row of its receive queue.
    fn count(&self, a: &mut Assembler, counter: Operand) {
        let [counted] = a.labels();
        a.load(U32, R1, CONTEXT, RX_QUEUE).and(R1, self.tables.rows as i32 - 1);
        a.shl(R1, tables::COUNTERS.ilog2() as i32).add(R1, counter).store(U32, STACK, COUNTER, R1);
        a.map(R1, &self.tables.counters).stack_address(R2, COUNTER).call(Helper::MapLookup);
        a.jump_if(R0, Equal, 0, counted).mov(R1, 1);
        for (offset, amount) in [(0, R1), (8, LEN)] {
            match self.owns_row {
                true => a.load(U64, R2, R0, offset).add(R2, amount).store(U64, R0, offset, R2),
                false => a.atomic_add(R0, offset, amount),
            };
        }
        a.place(counted);
    }
}

/// Does what [`parse`](crate::packet::parse) does, for the fields that rules can ask about.
struct Parser<'a> {
    a: &'a mut Assembler,
    parsed: Label,
    /// A program reads only a frame's first buffer directly, and some drivers leave that empty.
    copies: bool,
    /// Points to the bytes that [`Self::need`] has found.
    header: Register,
}

impl Parser<'_> {
    fn frame(&mut self) {
        for word in 1..WORDS {
            self.a.store(U64, STACK, key_word(word), 0);
        }
        match self.copies {
            true => self.a.mov(CURSOR, 0).stack_address(COPY, HEADER_COPY).mov(NEXT, 0),
            false => self.a.load(U32, CURSOR, CONTEXT, DATA).load(U32, END, CONTEXT, DATA_END),
        };
        self.a.mov(FIRST_WORD, 0).mov(LEFT, UNLIMITED);
        self.ethernet();

        let [ipv6, transport] = self.a.labels();
        self.a.jump_if(NEXT, Below, 0x0600, self.parsed);
        const { assert!(Field::ETHER_TYPE.shift == 0) };
        self.a.store(U64, STACK, key_word(Field::ETHER_TYPE.word), NEXT);
        self.a.jump_if(NEXT, Equal, i32::from(ETHER_IPV6), ipv6);
        self.a.jump_if(NEXT, NotEqual, i32::from(ETHER_IPV4), self.parsed);
        self.ipv4(transport);
        self.a.place(ipv6);
        self.ipv6(transport);
        self.a.place(transport);
        self.transport();
        self.a.place(self.parsed).store(U64, STACK, key_word(0), FIRST_WORD);
    }

    /// Ends the parse unless `len` more bytes are there. Destroys `R0` to `R3`.
    fn need(&mut self, len: i32) {
        self.a.jump_if(LEFT, SignedBelow, len, self.parsed);
        if !self.copies {
            self.a.mov(R1, CURSOR).add(R1, len).jump_if(R1, Above, END, self.parsed);
            return;
        }
        self.a.store(U64, STACK, SAVED, NEXT).store(U64, STACK, SAVED + 8, FIRST_WORD);
        self.a.mov(R1, CONTEXT).mov(R2, CURSOR).mov(R3, COPY).mov(R4, len).call(Helper::LoadBytes);
        self.a.load(U64, NEXT, STACK, SAVED).load(U64, FIRST_WORD, STACK, SAVED + 8);
        self.a.jump_if(R0, NotEqual, 0, self.parsed);
    }

    /// Fills a field of the first word.
    fn put(&mut self, field: Field, value: impl Into<Operand>) {
        assert_eq!(field.word, 0);
        self.a.mov(R1, value).and(R1, field.max() as i32).shl(R1, field.shift as i32);
        self.a.or(FIRST_WORD, R1);
    }

    /// Goes on only if `NEXT` starts a VLAN tag.
    fn expect_tag(&mut self, otherwise: Label) {
        let [tag] = self.a.labels();
        for kind in VLAN_TAGS {
            self.a.jump_if(NEXT, Equal, i32::from(kind), tag);
        }
        self.a.jump(otherwise).place(tag);
    }

    fn ethernet(&mut self) {
        let [in_band, outermost, payload] = self.a.labels();
        self.need(14);
        self.a.load_big_endian(U16, NEXT, self.header, 12).add(CURSOR, 14);
        self.a.load(U16, R1, STACK, TAG_TYPE).jump_if(R1, Equal, 0, in_band);
        self.a.load(U16, R2, STACK, TAG_CONTROL).jump(outermost).place(in_band);
        self.expect_tag(payload);
        self.need(2);
        self.a.load_big_endian(U16, R2, self.header, 0).place(outermost);
        self.put(Field::VLAN, R2);
        self.put(Field::HAS_VLAN, 1);
        for _ in 0..MAX_TAGS {
            self.expect_tag(payload);
            self.need(4);
            self.a.load_big_endian(U16, NEXT, self.header, 2).add(CURSOR, 4);
        }
        self.expect_tag(payload);
        self.a.jump(self.parsed).place(payload);
    }

    fn stated_len(&mut self, offset: i16) {
        let [stated] = self.a.labels();
        self.a.load_big_endian(U16, LEFT, self.header, offset).jump_if(LEFT, NotEqual, 0, stated);
        self.a.mov(LEFT, UNLIMITED).place(stated);
    }

    fn ipv4(&mut self, transport: Label) {
        self.need(20);
        self.a.load(U8, R2, self.header, 0);
        self.a.jump_if(R2, Below, 0x45, self.parsed).jump_if(R2, Above, 0x4f, self.parsed);
        self.a.and(R2, 0xf).shl(R2, 2);
        self.stated_len(2);
        self.a.sub(LEFT, R2).jump_if(LEFT, SignedBelow, 0, self.parsed);
        for (side, at) in [(Side::Src, 12), (Side::Dst, 16)] {
            self.a.load_big_endian(U32, R1, self.header, at).shl(R1, 32);
            self.a.store(U64, STACK, key_word(side as usize), R1);
        }
        self.put(Field::HAS_IP, 1);
        self.a
            .load(U8, NEXT, self.header, 9)
            .load_big_endian(U16, R3, self.header, 6)
            .add(CURSOR, R2);
        self.end_if_later_fragment(0x1fff, transport);
        self.a.jump(transport);
    }

    /// `R3` holds the fragment's offset under `mask`. Only the first fragment has ports.
    fn end_if_later_fragment(&mut self, mask: i32, transport: Label) {
        let [first, later] = self.a.labels();
        self.a.jump_if(R3, AnyBitOf, mask, later).jump(first);
        self.a.place(later).mov(LEFT, 0).jump(transport).place(first);
    }

    fn ipv6(&mut self, transport: Label) {
        self.need(40);
        self.a.load(U8, R1, self.header, 0).shr(R1, 4).jump_if(R1, NotEqual, 6, self.parsed);
        for (word, at) in (Side::Src as usize..WORDS).zip([8, 16, 24, 32]) {
            self.a.load_big_endian(U64, R1, self.header, at).store(U64, STACK, key_word(word), R1);
        }
        self.put(Field::HAS_IP, 1);
        self.stated_len(4);
        self.a.load(U8, NEXT, self.header, 6).add(CURSOR, 40);
        for _ in 0..MAX_EXTENSIONS {
            self.expect_extension(transport);
            self.extension(transport);
        }
        self.expect_extension(transport);
        self.a.jump(self.parsed);
    }

    fn expect_extension(&mut self, otherwise: Label) {
        let [extension] = self.a.labels();
        for kind in [HOP_BY_HOP, ROUTING, FRAGMENT, AUTHENTICATION, DESTINATION_OPTIONS] {
            self.a.jump_if(NEXT, Equal, i32::from(kind), extension);
        }
        self.a.jump(otherwise).place(extension);
    }

    fn extension(&mut self, transport: Label) {
        let [fragment, authentication, measured] = self.a.labels();
        self.need(2);
        self.a.mov(R3, NEXT).load(U8, NEXT, self.header, 0).load(U8, R2, self.header, 1);
        self.a.jump_if(R3, Equal, i32::from(FRAGMENT), fragment);
        self.a.jump_if(R3, Equal, i32::from(AUTHENTICATION), authentication);
        self.a.add(R2, 1).shl(R2, 3).jump(measured);
        self.a.place(authentication).add(R2, 2).shl(R2, 2).jump(measured).place(fragment);
        self.need(4);
        self.a.load_big_endian(U16, R3, self.header, 2);
        self.end_if_later_fragment(0xfff8, transport);
        self.a.mov(R2, 8).place(measured);
        self.blur(R2);
        self.a.add(CURSOR, R2).sub(LEFT, R2);
    }

    /// Makes the verifier forget all about a length but that it is below 4,096. It would otherwise
    /// follow each combination of extension headers apart.
    fn blur(&mut self, len: Register) {
        self.a.load(U32, R1, CONTEXT, RX_QUEUE).xor(len, R1);
        self.a.load(U32, R1, CONTEXT, RX_QUEUE).xor(len, R1).and(len, 0xfff);
    }

    fn transport(&mut self) {
        let [has_ports] = self.a.labels();
        self.put(Field::PROTOCOL, NEXT);
        self.put(Field::HAS_PROTOCOL, 1);
        self.a.jump_if(NEXT, Equal, i32::from(UDP), has_ports);
        self.a.jump_if(NEXT, NotEqual, i32::from(TCP), self.parsed).place(has_ports);
        self.need(4);
        for (field, at) in [(Field::SRC_PORT, 0), (Field::DST_PORT, 2)] {
            self.a.load_big_endian(U16, R2, self.header, at);
            self.put(field, R2);
        }
        self.put(Field::HAS_PORTS, 1);
    }
}

fn key_word(word: usize) -> i16 {
    KEY + 8 * word as i16
}
