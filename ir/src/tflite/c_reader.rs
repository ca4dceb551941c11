//! Finds a `.tflite` file in C or C++ source, as tflc, `xxd -i` and TFLite Micro's tools write it.

use super::c_array::BANNER;
use super::is_tflite;
use crate::{Result, ensure};

/// The bytes of the array that holds a model, or `None` if the text has no such array.
pub fn read_c(source: &str) -> Result<Option<Vec<u8>>> {
    let code = without_comments(source);
    let mut model = None;
    for block in code.split('{').skip(1) {
        let list = block.split('}').next().unwrap_or_default();
        let elements = list.trim_end().trim_end_matches(',').split(',');
        let bytes: Vec<u8> = elements.clone().map_while(parse_byte).collect();
        if !is_tflite(&bytes) {
            continue;
        }
        ensure!(
            block.contains('}'),
            "the file is truncated: the model's array does not end"
        );
        ensure!(
            bytes.len() == elements.count(),
            "element {} of the model's array is not a byte",
            bytes.len()
        );
        ensure!(model.is_none(), "the file holds more than one model");
        model = Some(bytes);
    }
    ensure!(
        model.is_some() || !source.starts_with(BANNER),
        "this header only declares the model; give the source file of the same name"
    );
    Ok(model)
}

fn without_comments(source: &str) -> String {
    let mut code = String::new();
    let mut rest = source;
    while let Some((before, after)) = rest.split_once('/') {
        code.push_str(before);
        let comment_end = match after.as_bytes().first() {
            Some(b'/') => after.find(['\n', '\r']),
            Some(b'*') => after[1..].find("*/").map(|end| end + "**/".len()),
            _ => {
                code.push('/');
                Some(0)
            }
        };
        rest = &after[comment_end.unwrap_or(after.len())..];
    }
    code.push_str(rest);
    code
}

/// Reads an integer literal that fits an unsigned or a signed `char`.
fn parse_byte(element: &str) -> Option<u8> {
    let literal = element.trim().trim_end_matches(['u', 'U']);
    match literal.as_bytes() {
        [b'0', b'x' | b'X', ..] => u8::from_str_radix(&literal[2..], 16).ok(),
        [b'0', _, ..] => u8::from_str_radix(literal, 8).ok(),
        [b'-', ..] => literal.parse().ok().map(i8::cast_unsigned),
        _ => literal.parse().ok(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MODEL: &[u8] = b"\x1c\0\0\0TFL3\xff";

    #[test]
    fn every_spelling_gives_the_same_bytes() {
        let sources = [
            "unsigned char m[] = {\r\n  0x1c, 0x00, 0x00, 0x00, 0x54, 0x46, 0x4c, 0x33, 0xff\r\n};",
            "alignas(16) const unsigned char m[] = {0X1C,0x0,0x0,0x0,0x54,0x46,0x4C,0x33,0xFFu,};",
            "namespace a { int b[] = {1, 2}; char m[] {28, 0, 0, 0, 0124, 70, 76, 51, -1}; }",
            "/* { */ char m[8/1+1] = { // }\n 28, 0, 0, 0, /* 1, */ 84, 70, 76, 51, 255 /**/ };",
        ];
        for source in sources {
            assert_eq!(read_c(source).unwrap().as_deref(), Some(MODEL), "{source}");
        }
        assert_eq!(read_c("int main() { return 0; } /* é"), Ok(None));
    }

    #[test]
    fn a_damaged_array_is_named() {
        let start = "char m[] = {28, 0, 0, 0, 84, 70, 76, 51";
        let faults = [
            (format!("{start}, 1, 2"), "truncated"),
            (format!("{start}, 256}};"), "element 8"),
            (format!("{start}}}; {start}}};"), "more than one model"),
            (format!("{BANNER} extern char m[];"), "only declares"),
        ];
        for (source, cause) in faults {
            let error = read_c(&source).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
