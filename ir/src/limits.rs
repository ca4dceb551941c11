//! Bounds that keep a damaged or hostile file from exhausting time or memory.

/// The most axes a tensor may have.
pub const MAX_RANK: usize = 32;

/// The longest axis: a `.tflite` file stores sizes as `i32`.
pub const MAX_DIM: usize = i32::MAX as usize;

/// The most elements in one tensor: LiteRT's kernels count them in an `int`.
pub const MAX_ELEMENTS: usize = i32::MAX as usize;

/// The most results of one operator.
pub const MAX_RESULTS: usize = 1 << 20;

/// How many bytes a folded constant may have beyond those of its operands. A larger result is
/// computed at run time.
pub const MAX_FOLDED_GROWTH: usize = 64 << 20;

/// How far a stored constant may grow by repeating its last element, in bytes.
pub const MAX_DECODED_GROWTH: usize = 256 << 20;

/// How deep the messages of a text graph may nest. Protobuf's binary readers have the same limit.
pub const MAX_MESSAGE_NESTING: usize = 100;

/// The size of a checkpoint's index once it is decompressed, in bytes.
pub const MAX_CHECKPOINT_INDEX_BYTES: usize = 256 << 20;

/// The most TensorFlow nodes that are translated, counting a function's at each call.
pub const MAX_INLINED_NODES: usize = 5_000_000;

/// How deep conditionals and loops may nest. Calls may nest to any depth.
pub const MAX_CONTROL_FLOW_NESTING: usize = 64;

/// The most bytes that one compressed array of samples may unpack to.
pub const MAX_UNPACKED_BYTES: u64 = 32_000_000_000;

/// The most bytes in one sample of one input.
pub const MAX_SAMPLE_BYTES: usize = 2_000_000_000;

/// The most pixels in one image, before and after resizing.
pub const MAX_IMAGE_PIXELS: usize = 128_000_000;

/// How far one operator's results may outgrow its stored operands in the interpreter, in bytes.
pub const MAX_RUN_BYTES: usize = 1 << 30;

/// The most loop iterations and branches, all together, that the interpreter takes in one run.
pub const MAX_RUN_ITERATIONS: usize = 1 << 18;

/// The most steps or parts that one TensorFlow operator is written out for.
pub const MAX_UNROLLED_STEPS: usize = 4096;

/// The most tensors and scratch buffers that TFLite Micro's arena is planned for. Planning takes
/// time in the square of their number, on the device too.
pub const MAX_PLANNED_BUFFERS: usize = 50_000;

/// The most operands that planning the arena looks at, counting a subgraph's at each call.
pub const MAX_PLANNED_OPERANDS: usize = 1 << 24;
