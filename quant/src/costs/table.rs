//! Reads `measured.csv`, which `bench/operator_costs.py` writes.

use std::collections::HashMap;
use std::sync::LazyLock;

use tflc_ir::DType;

static ROWS: LazyLock<HashMap<&str, Row>> = LazyLock::new(|| parse(include_str!("measured.csv")));

/// The nanoseconds of one unit of an operator's work. `None` means that there is no such kernel.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Row {
    xnnpack_float: Option<f64>,
    xnnpack_int8: Option<f64>,
    builtin_float: Option<f64>,
    builtin_int8: Option<f64>,
    builtin_int16: Option<f64>,
}

impl Row {
    /// The row of this name, which is empty if it was not measured.
    pub fn named(name: &str) -> Self {
        ROWS.get(name).copied().unwrap_or_default()
    }

    /// uint8 counts as int8, here and below.
    pub fn in_xnnpack(self, dtype: DType) -> Option<f64> {
        match dtype {
            DType::F32 => self.xnnpack_float,
            DType::I16 => None,
            _ => self.xnnpack_int8,
        }
    }

    pub fn builtin(self, dtype: DType) -> Option<f64> {
        match dtype {
            DType::F32 => self.builtin_float,
            DType::I16 => self.builtin_int16,
            _ => self.builtin_int8,
        }
    }

    /// In XNNPACK if that has the kernel, and otherwise in LiteRT's own.
    pub fn by_default(self, dtype: DType) -> f64 {
        let measured = self.in_xnnpack(dtype).or(self.builtin(dtype));
        measured.unwrap_or_default()
    }
}

fn parse(text: &str) -> HashMap<&str, Row> {
    let mut rows = HashMap::new();
    for line in text.lines().skip(1) {
        let cells: Vec<&str> = line.split(',').collect();
        if let [name, a, b, c, d, e] = cells[..] {
            let row = Row {
                xnnpack_float: a.parse().ok(),
                xnnpack_int8: b.parse().ok(),
                builtin_float: c.parse().ok(),
                builtin_int8: d.parse().ok(),
                builtin_int16: e.parse().ok(),
            };
            rows.insert(name, row);
        }
    }
    rows
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_has_the_rows_that_the_code_names() {
        for (name, dtype) in [
            ("layer with int32 sums", DType::I16),
            ("large depthwise window", DType::I8),
            ("tap of a narrow convolution", DType::I8),
            ("pixel of a transposed convolution", DType::I8),
            ("run of a GATHER", DType::I16),
            ("RESHAPE", DType::I16),
            ("term of narrow int32 sums", DType::I16),
            ("weight packed for int32 sums", DType::I16),
            ("lookup table", DType::I8),
            ("operator call", DType::I16),
            ("partition", DType::I8),
            ("QUANTIZE", DType::I16),
            ("DEQUANTIZE", DType::I8),
            ("CONV_2D", DType::F32),
            ("FULLY_CONNECTED", DType::I8),
            ("GATHER", DType::I8),
        ] {
            assert!(Row::named(name).by_default(dtype) > 0.0, "{name}");
        }
    }
}
