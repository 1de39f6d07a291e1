//! Edits a protobuf message by the numbers of its fields. Those that it is not told of stay as they are, so it serves
//! every version of Kubernetes.

use anyhow::{Context, Result};
use prost::encoding::{DecodeContext, WireType, decode_key, decode_varint, encode_key, encode_varint, skip_field};

struct Field<'a> {
    number: u32,
    whole: &'a [u8],
    /// Of a string or a message.
    content: &'a [u8],
}

fn fields(mut message: &[u8]) -> Result<Vec<Field<'_>>> {
    let mut all = Vec::new();
    while !message.is_empty() {
        let start = message;
        let (number, kind) = decode_key(&mut message)?;
        let mut content = &[][..];
        if kind == WireType::LengthDelimited {
            let length = usize::try_from(decode_varint(&mut message)?)?;
            (content, message) = message.split_at_checked(length).context("a field is longer than its message")?;
        } else {
            skip_field(kind, number, &mut message, DecodeContext::default())?;
        }
        all.push(Field { number, whole: &start[..start.len() - message.len()], content });
    }
    Ok(all)
}

/// The string or message at the end of a path of fields. One that is absent is empty.
pub fn get<'a>(message: &'a [u8], path: &[u32]) -> Result<&'a [u8]> {
    path.iter().try_fold(message, |message, number| {
        Ok(fields(message)?.iter().rfind(|field| field.number == *number).map_or(&[][..], |field| field.content))
    })
}

/// A string or a message, as a field.
pub fn field(number: u32, content: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    encode_key(number, WireType::LengthDelimited, &mut bytes);
    encode_varint(content.len() as u64, &mut bytes);
    [&bytes, content].concat()
}

/// Gives `change` each string or message at the end of the path, and drops it if that returns `None`.
pub fn edit(message: &[u8], path: &[u32], change: &impl Fn(&[u8]) -> Result<Option<Vec<u8>>>) -> Result<Vec<u8>> {
    let mut edited = Vec::with_capacity(message.len());
    for Field { number, whole, content } in fields(message)? {
        match path {
            [last] if *last == number => edited.extend(change(content)?.iter().flat_map(|new| field(number, new))),
            [first, rest @ ..] if *first == number => edited.extend(field(number, &edit(content, rest, change)?)),
            _ => edited.extend(whole),
        }
    }
    Ok(edited)
}

pub fn remove(message: &[u8], path: &[u32]) -> Result<Vec<u8>> {
    edit(message, path, &|_| Ok(None))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_field_at_the_path_changes() {
        let number_and_fixed = [0x08, 0x96, 0x01, 0x1d, 1, 2, 3, 4];
        let with = |inner: &[u8]| {
            [&number_and_fixed[..], &field(2, &[&field(2, b"kept"), inner].concat()), &field(10, b"too")].concat()
        };
        let message = with(&field(10, &[b'x'; 300]));
        assert_eq!((get(&message, &[2, 10]).unwrap().len(), get(&message, &[7, 1]).unwrap()), (300, &[][..]));
        assert_eq!(remove(&message, &[2, 10]).unwrap(), with(&[]));
        assert_eq!(edit(&message, &[2, 10], &|_| Ok(Some(b"y".into()))).unwrap(), with(&field(10, b"y")));
    }

    #[test]
    fn any_bytes_are_refused_or_left_as_they_are() {
        let mut read = 0;
        for seed in 0..20_000 {
            let mut random = fastrand::Rng::with_seed(seed);
            let bytes = Vec::from_iter((0..random.usize(1..12)).map(|_| random.u8(..) >> random.u8(..8)));
            if let Ok(edited) = remove(&bytes, &[1 << 20]) {
                assert_eq!(edited, bytes, "seed {seed}");
                read += 1;
            }
        }
        assert!(read > 50, "{read}");
    }
}
