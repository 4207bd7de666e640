//! Avro's binary encoding, to JSON. A union is spelled as the value that it holds.

use serde_json::{Map, Value};

use super::{Avro, Decimal, Node, Primitive, Shape};
use crate::format::output::{self, Allowance, Input};

/// Room for the greatest precision. The work of spelling a decimal grows with the square of this.
const MAX_DECIMAL_BYTES: usize = 512;

impl Avro {
    pub fn decode(&self, body: &[u8]) -> Result<Value, String> {
        // Confluent's serializers send a schema of plain bytes without a length.
        if let Node { shape: Shape::Primitive(Primitive::Bytes), decimal: None, .. } =
            self.nodes[self.root]
        {
            return Ok(output::base64(body));
        }
        let mut reader =
            Reader { nodes: &self.nodes, input: Input(body), allowance: Allowance::of(body) };
        let value = reader.value(self.root, 0)?;
        match reader.input.0.len() {
            0 => Ok(value),
            left => Err(format!("{left} bytes are left over")),
        }
    }
}

struct Reader<'a> {
    nodes: &'a [Node],
    input: Input<'a>,
    allowance: Allowance,
}

impl<'a> Reader<'a> {
    fn value(&mut self, node: usize, depth: usize) -> Result<Value, String> {
        self.allowance.spend(0, depth)?;
        let nodes = self.nodes;
        let Node { shape, decimal, .. } = &nodes[node];
        Ok(match shape {
            Shape::Primitive(Primitive::Null) => Value::Null,
            Shape::Primitive(Primitive::Boolean) => (self.input.fixed(1)? != 0).into(),
            Shape::Primitive(Primitive::Int) => {
                i32::try_from(self.input.signed()?).map_err(|_| "an int is too large")?.into()
            }
            Shape::Primitive(Primitive::Long) => self.input.signed()?.into(),
            Shape::Primitive(Primitive::Float) => {
                output::float(f32::from_bits(self.input.fixed(4)? as u32))
            }
            Shape::Primitive(Primitive::Double) => {
                output::double(f64::from_bits(self.input.fixed(8)?))
            }
            Shape::Primitive(Primitive::String) => output::text(self.bytes()?)?.into(),
            Shape::Primitive(Primitive::Bytes) => {
                let bytes = self.bytes()?;
                self.binary(bytes, *decimal)?
            }
            Shape::Fixed(size) => {
                let bytes = self.input.take(*size)?;
                self.binary(bytes, *decimal)?
            }
            Shape::Enum { symbols, .. } => {
                let symbol = self.choice(symbols)?;
                self.allowance.spend(symbol.len(), depth)?;
                symbol.as_str().into()
            }
            Shape::Union(branches) => {
                let branch = *self.choice(branches)?;
                self.value(branch, depth)?
            }
            Shape::Record(members) => {
                let mut record = Map::new();
                for member in members {
                    self.allowance.spend(member.name.len(), depth)?;
                    record.insert(member.name.clone(), self.value(member.node, depth + 1)?);
                }
                record.into()
            }
            Shape::Array(item) => {
                let mut items = Vec::new();
                while let count @ 1.. = self.block()? {
                    for _ in 0..count {
                        items.push(self.value(*item, depth + 1)?);
                    }
                }
                items.into()
            }
            Shape::Map(item) => {
                let mut entries = Map::new();
                while let count @ 1.. = self.block()? {
                    for _ in 0..count {
                        let key = output::text(self.bytes()?)?.to_owned();
                        entries.insert(key, self.value(*item, depth + 1)?);
                    }
                }
                entries.into()
            }
        })
    }

    fn bytes(&mut self) -> Result<&'a [u8], String> {
        let length = self.input.signed()?;
        self.input.take(length.cast_unsigned())
    }

    /// How many items follow. A negative count comes with their size.
    fn block(&mut self) -> Result<u64, String> {
        let count = self.input.signed()?;
        if count < 0 {
            self.input.signed()?;
        }
        Ok(count.unsigned_abs())
    }

    fn choice<T>(&mut self, among: &'a [T]) -> Result<&'a T, String> {
        let index = self.input.signed()?;
        let chosen = usize::try_from(index).ok().and_then(|index| among.get(index));
        chosen.ok_or_else(|| format!("a union or enum has no choice {index}"))
    }

    fn binary(&mut self, bytes: &[u8], decimal: Option<Decimal>) -> Result<Value, String> {
        let Some(Decimal { scale, .. }) = decimal else {
            return Ok(output::base64(bytes));
        };
        if bytes.len() > MAX_DECIMAL_BYTES {
            return Err(format!("a decimal has more than {MAX_DECIMAL_BYTES} bytes"));
        }
        self.allowance.spend(scale as usize + bytes.len() * bytes.len(), 0)?;
        Ok(digits_of(bytes, scale as usize).into())
    }
}

/// `bytes` are a big-endian number in two's complement.
fn digits_of(bytes: &[u8], scale: usize) -> String {
    let is_negative = bytes.first().is_some_and(|byte| *byte >= 0x80);
    // The lowest digit comes first.
    let mut digits = vec![0; scale + 1];
    let mut scale_and_add = |factor: u32, mut carry: u32| {
        for digit in &mut digits {
            carry += *digit * factor;
            (*digit, carry) = (carry % 10, carry / 10);
        }
        while carry > 0 {
            digits.push(carry % 10);
            carry /= 10;
        }
    };
    for byte in bytes {
        scale_and_add(256, u32::from(if is_negative { !byte } else { *byte }));
    }
    scale_and_add(1, u32::from(is_negative));
    let mut text =
        String::from_iter(digits.iter().rev().filter_map(|it| char::from_digit(*it, 10)));
    if scale > 0 {
        text.insert(text.len() - scale, '.');
    }
    if is_negative { format!("-{text}") } else { text }
}
