//! Walks protobuf's wire format without a schema, to tell one kind of file from another.

// The wire types. The two for groups are obsolete.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const LENGTH_DELIMITED: u64 = 2;
const FIXED_32: u64 = 5;

/// One field of a message.
pub struct Field<'a> {
    pub number: u64,
    /// The content of a string or a message, or `None` for a number.
    pub content: Option<&'a [u8]>,
}

/// Why some bytes are not a message.
#[derive(Debug, PartialEq)]
pub enum WireError {
    Truncated,
    Invalid,
}

/// Takes a base-128 integer off the front of `bytes`.
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    prost::encoding::decode_varint(bytes).ok()
}

/// The fields of `message`. The first error ends them.
pub fn fields(mut message: &[u8]) -> impl Iterator<Item = Result<Field<'_>, WireError>> {
    std::iter::from_fn(move || {
        if message.is_empty() {
            return None;
        }
        let field = take_field(&mut message);
        if field.is_err() {
            message = &[];
        }
        Some(field)
    })
}

/// Whether `message` ends in the middle of a field.
pub fn is_truncated(message: &[u8]) -> bool {
    fields(message).find_map(Result::err) == Some(WireError::Truncated)
}

/// The content of the first field with this number, if that is a string or a message.
pub fn child(message: &[u8], number: u64) -> Option<&[u8]> {
    let field = fields(message)
        .flatten()
        .find(|field| field.number == number)?;
    field.content
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<Field<'a>, WireError> {
    let key = take_varint(bytes).ok_or(WireError::Truncated)?;
    let number = key >> 3;
    let wire_type = key & 7;
    if number == 0 {
        return Err(WireError::Invalid);
    }
    let remaining_bytes = match wire_type {
        VARINT => take_varint(bytes).map(|_| 0),
        FIXED_64 => Some(8),
        LENGTH_DELIMITED => take_varint(bytes).and_then(|length| usize::try_from(length).ok()),
        FIXED_32 => Some(4),
        _ => return Err(WireError::Invalid),
    };
    let length = remaining_bytes.ok_or(WireError::Truncated)?;
    let content = bytes.split_off(..length).ok_or(WireError::Truncated)?;
    Ok(Field {
        number,
        content: (wire_type == LENGTH_DELIMITED).then_some(content),
    })
}
