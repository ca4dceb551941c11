//! Bounds that keep a damaged or hostile Keras file from exhausting time or memory.

/// The size of the architecture's JSON, or of a vocabulary, in bytes.
pub const MAX_TEXT_BYTES: u64 = 64 << 20;

/// How deep the JSON may nest. This is serde_json's own limit, and a nested model takes three.
pub const MAX_JSON_NESTING: usize = 128;

/// The groups and arrays in one HDF5 file.
pub const MAX_HDF5_OBJECTS: usize = 1_000_000;

/// The keys of one layer's config, with the keyword arguments of a call.
pub const MAX_SETTINGS: usize = 256;

/// The calls of layers, counting a nested model's at each of its calls.
pub const MAX_CALLS: u64 = 1_000_000;

/// The names of all those calls together, in bytes.
pub const MAX_NAME_BYTES: u64 = 256 << 20;

/// The most bytes that a file of this size may unpack or decode to.
pub fn max_decoded_bytes(file_size: usize) -> u64 {
    const FACTOR: u64 = 32;
    const ALLOWANCE: u64 = 256 << 20;
    (file_size as u64).saturating_mul(FACTOR) + ALLOWANCE
}
