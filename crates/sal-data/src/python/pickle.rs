//! Python's pickles, protocols 2 to 5.
//!
//! A pickle is a program for a stack machine, which may call any function that it names. Here nothing is
//! called: the few names that stand for plain data are known, and every other one is an error.

use std::borrow::Cow;

use super::array::{Array, Dtype, MAX_DIMENSIONS};
use super::document::{Span, Tables};
use super::{Result, Source, Value, fault, little_endian};

/// The opcode that every pickle of protocol 2 or later starts with.
pub(super) const PROTO: u8 = 0x80;
/// Python adds to a list or a dict in batches of 1,000, so only a huge tuple comes near this.
const MAX_STACK: usize = 1 << 20;
/// The longest name of a module, a function or an element type.
const MAX_NAME: u32 = 256;

#[derive(Clone, Copy)]
pub(crate) enum Global {
    Ndarray,
    Reconstruct,
    FromBuffer,
    Scalar,
    Dtype,
    Encode,
    Bytes,
    Set,
    OrderedDict,
}

fn global(module: &str, name: &str) -> Result<Value> {
    Ok(Value::Global(match (module, name) {
        ("numpy", "ndarray") => Global::Ndarray,
        ("numpy", "dtype") => Global::Dtype,
        ("numpy.core.multiarray" | "numpy._core.multiarray", "_reconstruct") => Global::Reconstruct,
        ("numpy.core.multiarray" | "numpy._core.multiarray", "scalar") => Global::Scalar,
        ("numpy.core.numeric" | "numpy._core.numeric", "_frombuffer") => Global::FromBuffer,
        ("_codecs", "encode") => Global::Encode,
        ("builtins" | "__builtin__", "bytes" | "bytearray") => Global::Bytes,
        ("builtins" | "__builtin__", "set" | "frozenset") => Global::Set,
        ("collections", "OrderedDict") => Global::OrderedDict,
        _ => {
            let name = format!("{module}.{name}");
            return fault(format!(
                "its pickle refers to `{}`, which is not plain data; nothing in a file is ever run",
                name.escape_debug()
            ));
        }
    }))
}

/// Reads the pickle that starts at `at`, and returns its value.
pub(super) fn parse(source: &Source, at: u64, tables: &mut Tables) -> Result<Value> {
    let (stack, marks, memo) = Default::default();
    let mut machine =
        Machine { source, at, window: Cow::default(), window_at: at, stack, marks, memo, tables };
    loop {
        match machine.number(1)? as u8 {
            b'.' => return machine.pop(),
            opcode => machine.step(opcode)?,
        }
        if machine.stack.len() + machine.marks.len() > MAX_STACK {
            return fault(format!("its pickle has more than the limit of {MAX_STACK} values open at once"));
        }
    }
}

struct Machine<'a> {
    source: &'a Source,
    at: u64,
    /// The source from `window_at` on.
    window: Cow<'a, [u8]>,
    window_at: u64,
    stack: Vec<Value>,
    /// The stack's height at each open mark.
    marks: Vec<usize>,
    memo: Vec<Option<Value>>,
    tables: &'a mut Tables,
}

impl Machine<'_> {
    /// Opcodes are named as in Python's `pickletools`.
    fn step(&mut self, opcode: u8) -> Result<()> {
        let value = match opcode {
            PROTO => {
                return match self.number(1)? {
                    2..=5 => Ok(()),
                    protocol => fault(format!("it is a pickle of protocol {protocol}, not of 2 to 5")),
                };
            }
            0x95 => return self.number(8).map(drop), // FRAME
            b'(' => {
                self.marks.push(self.stack.len());
                return Ok(());
            }
            b'0' => return self.pop().map(drop),      // POP
            b'1' => return self.pop_mark().map(drop), // POP_MARK

            b'N' => Value::None,
            0x88 | 0x89 => Value::Bool(opcode == 0x88),
            b'K' => Value::Int(self.number(1)? as i64),
            b'M' => Value::Int(self.number(2)? as i64),
            b'J' => Value::Int((self.number(4)? as i32).into()),
            b'I' => self.line()?.parse().map_or_else(|_| self.damaged(), |number| Ok(Value::Int(number)))?,
            0x8a => self.long(1)?,
            0x8b => self.long(4)?,
            b'G' => Value::Float(f64::from_bits(self.number(8)?.swap_bytes())),
            0x8c => Value::Text(self.skip(1)?),
            b'X' => Value::Text(self.skip(4)?),
            0x8d => Value::Text(self.skip(8)?),
            b'C' | b'U' => Value::Bytes(self.skip(1)?),
            b'B' | b'T' => Value::Bytes(self.skip(4)?),
            0x8e | 0x96 => Value::Bytes(self.skip(8)?), // BINBYTES8, BYTEARRAY8

            b']' | b')' | 0x8f => Value::List(self.tables.add_list(Vec::new())), // a list, a tuple, a set
            b'}' => Value::Dict(self.tables.add_list(Vec::new())),
            // TUPLE, FROZENSET, TUPLE1 to TUPLE3
            b't' | 0x91 | 0x85..=0x87 => {
                let items = match opcode {
                    0x85..=0x87 => self.pop_many(usize::from(opcode - 0x84))?,
                    _ => self.pop_mark()?,
                };
                Value::List(self.tables.add_list(items))
            }
            // APPEND, SETITEM, APPENDS, SETITEMS, ADDITEMS
            b'a' | b's' | b'e' | b'u' | 0x90 => {
                let items = match opcode {
                    b'a' => self.pop_many(1)?,
                    b's' => self.pop_many(2)?,
                    _ => self.pop_mark()?,
                };
                return self.extend(items, matches!(opcode, b's' | b'u'));
            }

            0x94 => return self.remember(self.memo.len() as u64), // MEMOIZE
            b'q' => return self.number(1).and_then(|index| self.remember(index)),
            b'r' => return self.number(4).and_then(|index| self.remember(index)),
            b'h' | b'j' => {
                let index = self.number(if opcode == b'h' { 1 } else { 4 })?;
                let Some(&Some(value)) = self.memo.get(index as usize) else { return self.damaged() };
                value
            }

            // GLOBAL, INST
            b'c' | b'i' => {
                let named = global(&self.line()?, &self.line()?)?;
                if opcode == b'c' { named } else { return self.damaged() }
            }
            // STACK_GLOBAL
            0x93 => {
                let (name, module) = (self.pop()?, self.pop()?);
                global(&self.name(module)?, &self.name(name)?)?
            }
            b'R' => self.reduce()?,
            b'b' => return self.build(),
            _ => {
                let at = self.at - 1;
                return fault(format!(
                    "its pickle has opcode {opcode:#04x} at byte {at}, which is not plain data"
                ));
            }
        };
        self.stack.push(value);
        Ok(())
    }

    fn damaged<T>(&self) -> Result<T> {
        fault(format!("its pickle is damaged near byte {}", self.at))
    }

    /// The next `len` bytes, at most eight, as a number.
    #[inline]
    fn number(&mut self, len: u64) -> Result<u64> {
        if self.at + len > self.window_at + self.window.len() as u64 {
            (self.window, self.window_at) = (self.source.window(self.at, len)?, self.at);
        }
        let start = (self.at - self.window_at) as usize;
        self.at += len;
        Ok(little_endian(&self.window[start..start + len as usize]))
    }

    /// Steps over some bytes, whose count comes first in `width` bytes.
    fn skip(&mut self, width: u64) -> Result<Span> {
        let len = self.number(width)?;
        self.source.check(self.at, len)?;
        self.at += len;
        Ok(Span { at: (self.at - len) as u32, len: len as u32 })
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        for _ in 0..MAX_NAME {
            match self.number(1)? as u8 {
                b'\n' => return Ok(line),
                byte => line.push(byte.into()),
            }
        }
        self.damaged()
    }

    fn long(&mut self, width: u64) -> Result<Value> {
        Ok(match self.skip(width)? {
            Span { len: 0, .. } => Value::Int(0),
            Span { at, len: len @ 1..=8 } => {
                let (bits, unused) = (little_endian(&self.source.read(at.into(), len.into())?), 64 - 8 * len);
                Value::Int((bits << unused) as i64 >> unused)
            }
            _ => Value::Huge,
        })
    }

    fn name(&self, value: Value) -> Result<String> {
        match value {
            Value::Text(span) | Value::Bytes(span) if span.len <= MAX_NAME => {
                Ok(String::from_utf8_lossy(&self.source.read(span.at.into(), span.len.into())?).into_owned())
            }
            _ => self.damaged(),
        }
    }

    /// The height of the stack without its top `count` values, which must lie above the last mark.
    fn below(&self, count: usize) -> Result<usize> {
        let height = self.stack.len().checked_sub(count);
        height.filter(|height| height >= self.marks.last().unwrap_or(&0)).map_or_else(|| self.damaged(), Ok)
    }

    fn top(&self) -> Result<Value> {
        Ok(self.stack[self.below(1)?])
    }

    fn pop(&mut self) -> Result<Value> {
        let top = self.top()?;
        self.stack.pop();
        Ok(top)
    }

    fn pop_many(&mut self, count: usize) -> Result<Vec<Value>> {
        let height = self.below(count)?;
        Ok(self.stack.drain(height..).collect())
    }

    fn pop_mark(&mut self) -> Result<Vec<Value>> {
        let Some(height) = self.marks.pop() else { return self.damaged() };
        Ok(self.stack.drain(height..).collect())
    }

    fn extend(&mut self, items: Vec<Value>, pairs: bool) -> Result<()> {
        let list = match self.top()? {
            Value::List(list) if !pairs => list,
            Value::Dict(list) if pairs && items.len().is_multiple_of(2) => list,
            _ => return self.damaged(),
        };
        match &mut self.tables.lists[list as usize] {
            list if list.is_empty() => *list = items,
            list => list.extend(items),
        }
        Ok(())
    }

    fn remember(&mut self, index: u64) -> Result<()> {
        // Writers count up from 0 or 1, so a far larger index could only serve to exhaust memory.
        let index = index as usize;
        if index > self.memo.len() + 1 {
            return self.damaged();
        }
        if index >= self.memo.len() {
            self.memo.resize(index + 1, None);
        }
        self.memo[index] = Some(self.top()?);
        Ok(())
    }

    fn tuple(&self, value: Value) -> Result<&[Value]> {
        let Value::List(list) = value else { return self.damaged() };
        Ok(&self.tables.lists[list as usize])
    }

    fn array(&self, shape: &[Value], dtype: Value, fortran: bool, data: Value) -> Result<Array> {
        let (Value::Dtype(dtype), ..=MAX_DIMENSIONS) = (dtype, shape.len()) else { return self.damaged() };
        let length = |length: &Value| match *length {
            Value::Int(length @ 0..) => Ok(length as usize),
            _ => self.damaged(),
        };
        let shape = shape.iter().map(length).collect::<Result<_>>()?;
        Ok(Array { dtype: self.tables.dtypes[dtype as usize], shape, fortran, data })
    }

    /// Gives what calling a known global would.
    fn reduce(&mut self) -> Result<Value> {
        let (arguments, Value::Global(function)) = (self.pop()?, self.pop()?) else { return self.damaged() };
        let array = match (function, self.tuple(arguments)?) {
            (Global::Dtype, &[code, ..]) => {
                let dtype = Dtype::parse(&self.name(code)?);
                self.tables.dtypes.push(dtype);
                return Ok(Value::Dtype(self.tables.dtypes.len() as u32 - 1));
            }
            // An empty shell, which BUILD fills.
            (Global::Reconstruct, [Value::Global(Global::Ndarray), ..]) => {
                Array { dtype: Dtype::OTHER, shape: Box::default(), fortran: false, data: Value::None }
            }
            (Global::Scalar, &[dtype, data]) => self.array(&[], dtype, false, data)?,
            (Global::FromBuffer, &[data, dtype, shape, order, ..]) => {
                let order = self.name(order)?;
                let array = self.array(self.tuple(shape)?, dtype, order == "F", data)?;
                // Axes in any other order take three dimensions or more, which no field that is read has.
                if order == "C" || order == "F" { array } else { Array { dtype: Dtype::OTHER, ..array } }
            }
            (Global::Encode | Global::Bytes, &[Value::Text(text), encoding])
                if matches!(&*self.name(encoding)?, "latin1" | "latin-1") =>
            {
                return Ok(Value::Latin1(text));
            }
            (Global::Bytes, []) => return Ok(Value::Bytes(Span::default())),
            (Global::Bytes, &[bytes @ (Value::Bytes(_) | Value::Latin1(_))]) => return Ok(bytes),
            (Global::Set, &[items @ Value::List(_)]) => return Ok(items),
            (Global::OrderedDict, []) => return Ok(Value::Dict(self.tables.add_list(Vec::new()))),
            // Python 2 passes the pairs. They are moved, so a shared list cannot be copied many times.
            (Global::OrderedDict, &[Value::List(pairs)]) => {
                let mut items = Vec::new();
                for pair in std::mem::take(&mut self.tables.lists[pairs as usize]) {
                    let &[key, value] = self.tuple(pair)? else { return self.damaged() };
                    items.extend([key, value]);
                }
                return Ok(Value::Dict(self.tables.add_list(items)));
            }
            _ => return self.damaged(),
        };
        Ok(self.tables.add_array(array))
    }

    /// Gives an array or an element type its state.
    fn build(&mut self) -> Result<()> {
        let state = self.pop()?;
        match (self.top()?, self.tuple(state)?) {
            (Value::Dtype(dtype), &[_, order, ..]) => {
                let big_endian = self.name(order)? == ">";
                self.tables.dtypes[dtype as usize].big_endian = big_endian;
            }
            (Value::Array(index), &[_, shape, dtype, fortran, data]) => {
                let fortran = matches!(fortran, Value::Bool(true) | Value::Int(1));
                let array = self.array(self.tuple(shape)?, dtype, fortran, data)?;
                self.tables.arrays[index as usize] = array;
            }
            _ => return self.damaged(),
        }
        Ok(())
    }
}
