//! The messages between tflc and the process that has LiteRT loaded.
//!
//! A message is a line with a mark and JSON, and then raw bytes. The reader skips other lines, so
//! a library that prints to stdout does no harm.

use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use bytes::Bytes;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

const MARK: &[u8] = b"tflc-message-1 ";

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// Comes with the `.tflite` file.
    Load { signature: usize },
    /// Comes with the elements of each input.
    Run {
        inputs: Vec<Layout>,
        outputs: Vec<Layout>,
    },
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Layout {
    pub shape: Vec<usize>,
    pub bytes: usize,
}

#[derive(Serialize, Deserialize)]
pub enum Reply {
    /// The library, or the model, has been loaded.
    Ready,
    /// Comes with the elements of each output.
    Ran(Duration),
    /// LiteRT has left the buffer of the output at this position as it was.
    Undelivered(usize),
    Failed(String),
}

pub struct Message<Header> {
    pub header: Header,
    pub blobs: Vec<Bytes>,
}

impl<Header: Serialize + DeserializeOwned> Message<Header> {
    pub fn bare(header: Header) -> Self {
        let blobs = Vec::new();
        Self { header, blobs }
    }

    pub fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let lengths: Vec<usize> = self.blobs.iter().map(Bytes::len).collect();
        let json = serde_json::to_vec(&(&self.header, lengths))?;
        out.write_all(&[b"\n", MARK, &json, b"\n"].concat())?;
        for blob in &self.blobs {
            out.write_all(blob)?;
        }
        out.flush()
    }

    pub fn read(input: &mut impl BufRead) -> io::Result<Self> {
        let mut line = Vec::new();
        while !line.starts_with(MARK) {
            line.clear();
            if input.read_until(b'\n', &mut line)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let (header, lengths): (Header, Vec<u64>) = serde_json::from_slice(&line[MARK.len()..])?;
        let mut blobs = Vec::new();
        for length in lengths {
            let mut blob = Vec::new();
            if input.by_ref().take(length).read_to_end(&mut blob)? as u64 != length {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            blobs.push(blob.into());
        }
        Ok(Self { header, blobs })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_survives_chatter_and_a_cut_one_is_an_error() {
        let sent = Message {
            header: Reply::Undelivered(3),
            blobs: vec![Bytes::from_static(b"a\nb"), Bytes::new()],
        };
        let mut stream = b"INFO: no line break".to_vec();
        sent.write(&mut stream).unwrap();

        let received = Message::<Reply>::read(&mut &stream[..]).unwrap();
        assert!(matches!(received.header, Reply::Undelivered(3)));
        assert_eq!(received.blobs, sent.blobs);
        assert!(Message::<Reply>::read(&mut &stream[..stream.len() - 1]).is_err());
    }
}
