//! Just enough of an eBPF assembler to write our program in Rust, so that no build needs clang.

use std::os::fd::{AsFd, AsRawFd};

#[derive(Clone, Copy)]
pub struct Register(u8);

pub const R0: Register = Register(0);
pub const R1: Register = Register(1);
pub const R2: Register = Register(2);
pub const R3: Register = Register(3);
pub const R4: Register = Register(4);
pub const R5: Register = Register(5);
pub const R6: Register = Register(6);
pub const R7: Register = Register(7);
pub const R8: Register = Register(8);
pub const R9: Register = Register(9);
/// The top of the stack.
pub const STACK: Register = Register(10);

#[derive(Clone, Copy)]
pub enum Operand {
    Register(Register),
    Constant(i32),
}

impl From<Register> for Operand {
    fn from(register: Register) -> Self {
        Self::Register(register)
    }
}

impl From<i32> for Operand {
    fn from(constant: i32) -> Self {
        Self::Constant(constant)
    }
}

#[derive(Clone, Copy)]
pub enum Size {
    U8 = 0x10,
    U16 = 0x08,
    U32 = 0x00,
    U64 = 0x18,
}

#[derive(Clone, Copy)]
pub enum Condition {
    Equal = 0x10,
    NotEqual = 0x50,
    Above = 0x20,
    Below = 0xa0,
    AnyBitOf = 0x40,
    SignedBelow = 0xc0,
}

#[derive(Clone, Copy)]
pub enum Helper {
    MapLookup = 1,
    AdjustHead = 44,
    RedirectMap = 51,
    BufferLen = 188,
    LoadBytes = 189,
}

#[derive(Clone, Copy)]
pub struct Label(usize);

/// `bpf_insn`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Instruction {
    code: u8,
    registers: u8,
    offset: i16,
    constant: i32,
}

const LOAD_WIDE: u8 = 0x18;
const LOAD: u8 = 0x61;
const STORE_CONSTANT: u8 = 0x62;
const STORE: u8 = 0x63;
const ATOMIC: u8 = 0xc3;
const TO_BIG_ENDIAN: u8 = 0xdc;
const ARITHMETIC: u8 = 0x07;
const JUMP: u8 = 0x05;
const CALL: u8 = 0x85;
const EXIT: u8 = 0x95;
const FROM_REGISTER: u8 = 0x08;

#[derive(Default)]
pub struct Assembler {
    code: Vec<Instruction>,
    labels: Vec<Option<usize>>,
    jumps: Vec<(usize, Label)>,
}

macro_rules! arithmetic {
    ($($name:ident = $code:literal),*) => {$(
        pub fn $name(&mut self, to: Register, operand: impl Into<Operand>) -> &mut Self {
            self.with_operand(ARITHMETIC | $code, to, operand.into())
        }
    )*};
}

impl Assembler {
    arithmetic!(
        add = 0x00,
        sub = 0x10,
        or = 0x40,
        and = 0x50,
        shl = 0x60,
        shr = 0x70,
        xor = 0xa0,
        mov = 0xb0
    );

    fn emit(
        &mut self,
        code: u8,
        to: Register,
        from: Register,
        offset: i16,
        constant: i32,
    ) -> &mut Self {
        let (low, high) = if cfg!(target_endian = "little") { (to, from) } else { (from, to) };
        self.code.push(Instruction { code, registers: high.0 << 4 | low.0, offset, constant });
        self
    }

    fn with_operand(&mut self, code: u8, to: Register, operand: Operand) -> &mut Self {
        match operand {
            Operand::Register(from) => self.emit(code | FROM_REGISTER, to, from, 0, 0),
            Operand::Constant(constant) => self.emit(code, to, R0, 0, constant),
        }
    }

    pub fn load(&mut self, size: Size, to: Register, base: Register, offset: i16) -> &mut Self {
        self.emit(LOAD | size as u8, to, base, offset, 0)
    }

    pub fn load_big_endian(
        &mut self,
        size: Size,
        to: Register,
        base: Register,
        offset: i16,
    ) -> &mut Self {
        self.load(size, to, base, offset);
        let bits = match size {
            Size::U8 => return self,
            Size::U16 => 16,
            Size::U32 => 32,
            Size::U64 => 64,
        };
        self.emit(TO_BIG_ENDIAN, to, R0, 0, bits)
    }

    pub fn store(
        &mut self,
        size: Size,
        base: Register,
        offset: i16,
        value: impl Into<Operand>,
    ) -> &mut Self {
        match value.into() {
            Operand::Register(from) => self.emit(STORE | size as u8, base, from, offset, 0),
            Operand::Constant(value) => {
                self.emit(STORE_CONSTANT | size as u8, base, R0, offset, value)
            }
        }
    }

    pub fn atomic_add(&mut self, base: Register, offset: i16, value: Register) -> &mut Self {
        self.emit(ATOMIC | Size::U64 as u8, base, value, offset, 0)
    }

    /// Keeps the low 32 bits.
    pub fn truncate(&mut self, register: Register) -> &mut Self {
        self.shl(register, 32).shr(register, 32)
    }

    pub fn stack_address(&mut self, to: Register, offset: i16) -> &mut Self {
        self.mov(to, STACK).add(to, i32::from(offset))
    }

    pub fn map(&mut self, to: Register, map: impl AsFd) -> &mut Self {
        self.emit(LOAD_WIDE, to, R1, 0, map.as_fd().as_raw_fd()).emit(0, R0, R0, 0, 0)
    }

    /// The address of the value in an array of one.
    pub fn map_value(&mut self, to: Register, map: impl AsFd) -> &mut Self {
        self.emit(LOAD_WIDE, to, R2, 0, map.as_fd().as_raw_fd()).emit(0, R0, R0, 0, 0)
    }

    /// Takes arguments in `R1` to `R5`, destroys them, and returns in `R0`.
    pub fn call(&mut self, helper: Helper) -> &mut Self {
        self.emit(CALL, R0, R0, 0, helper as i32)
    }

    /// As `call`, for a function of the kernel by its BTF id.
    pub fn call_kernel(&mut self, function: u32) -> &mut Self {
        self.emit(CALL, R0, R2, 0, function as i32)
    }

    pub fn exit_with(&mut self, value: impl Into<Operand>) -> &mut Self {
        self.mov(R0, value).emit(EXIT, R0, R0, 0, 0)
    }

    pub fn labels<const N: usize>(&mut self) -> [Label; N] {
        std::array::from_fn(|_| {
            self.labels.push(None);
            Label(self.labels.len() - 1)
        })
    }

    pub fn place(&mut self, label: Label) -> &mut Self {
        self.labels[label.0] = Some(self.code.len());
        self
    }

    pub fn jump(&mut self, to: Label) -> &mut Self {
        self.jumps.push((self.code.len(), to));
        self.emit(JUMP, R0, R0, 0, 0)
    }

    pub fn jump_if(
        &mut self,
        left: Register,
        condition: Condition,
        right: impl Into<Operand>,
        to: Label,
    ) -> &mut Self {
        self.jumps.push((self.code.len(), to));
        self.with_operand(JUMP | condition as u8, left, right.into())
    }

    pub fn finish(mut self) -> Vec<Instruction> {
        for (at, label) in self.jumps {
            let target = self.labels[label.0].expect("every label is placed");
            self.code[at].offset = target as i16 - at as i16 - 1;
        }
        self.code
    }
}
