//! A diff as text.

use std::fmt;

use tflc_analysis::diff::{Change, LayerChange};

use super::DiffReport;
use crate::inspect::OperatorUse;
use crate::{table, text};

/// Without `--all`, only this many layers are listed.
const SHOWN_LAYERS: usize = 20;

impl fmt::Display for DiffReport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [before, after] = self.models.each_ref().map(|name| text::escape(name));
        let verdict = if self.identical {
            "no differences"
        } else {
            "they differ"
        };
        writeln!(f, "{before} -> {after}: {verdict}")?;
        self.write_totals(f)?;
        if !self.interface.is_empty() {
            writeln!(f, "interface\n  {}", self.interface.join("\n  "))?;
        }
        if !self.operators.is_empty() {
            self.write_operators(f)?;
        }
        if !self.metadata.is_empty() {
            self.write_metadata(f)?;
        }
        self.write_layer_counts(f)?;
        self.write_layers(f)?;
        if self.samples > 0 {
            writeln!(f, "outputs, on {}", text::count(self.samples, "sample"))?;
        }
        for output in &self.outputs {
            writeln!(f, "  {output}")?;
        }
        Ok(())
    }
}

impl DiffReport {
    fn write_totals(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [old_runtime, new_runtime] = self.minimum_runtime;
        let mut runtime = old_runtime.to_string();
        if new_runtime != old_runtime {
            runtime += &format!(" -> {new_runtime}");
        }
        let multiply_adds = describe_amounts(self.multiply_adds, text::large_count);
        let rows = [
            ["size".into(), describe_amounts(self.size_bytes, text::size)],
            [
                "arena".into(),
                describe_amounts(self.arena_bytes, text::size),
            ],
            ["multiply-adds".into(), multiply_adds],
            ["minimum runtime".into(), runtime],
        ];
        table::write(f, 2, &rows)
    }

    fn write_operators(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rows = Vec::new();
        for (name, uses) in &self.operators {
            let [before, after] = uses.map(describe_use);
            rows.push([name.clone(), format!("{before} -> {after}")]);
        }
        writeln!(f, "operators")?;
        table::write(f, 2, &rows)
    }

    fn write_metadata(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names = text::quote_all(self.metadata.iter().map(String::as_str));
        writeln!(f, "metadata that differs: {names}")?;
        let mut rows = Vec::new();
        for (subject, sides) in &self.metadata_changes {
            for (mark, side) in ["-", "+"].into_iter().zip(sides) {
                if let Some(description) = side {
                    rows.push([format!("{mark} {subject}"), description.clone()]);
                }
            }
        }
        table::write(f, 2, &rows)
    }

    fn count_layers(&self, change: Change) -> usize {
        let layers = self.layers.iter();
        layers.filter(|layer| layer.change == change).count()
    }

    fn write_layer_counts(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "layers: {} changed, {} added, {} removed, {} the same",
            self.count_layers(Change::Changed),
            self.count_layers(Change::Added),
            self.count_layers(Change::Removed),
            self.unchanged_layers
        )?;
        if self.renamed_layers > 0 {
            write!(f, "; {} have other names", self.renamed_layers)?;
        }
        writeln!(f)
    }

    fn write_layers(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let limit = if self.options.all {
            usize::MAX
        } else {
            SHOWN_LAYERS
        };
        for layer in self.layers.iter().take(limit) {
            write_layer(f, layer)?;
        }
        if self.layers.len() > limit {
            let others = self.layers.len() - limit;
            writeln!(f, "  and {others} smaller changes, which --all shows")?;
        }
        Ok(())
    }
}

fn write_layer(f: &mut fmt::Formatter<'_>, layer: &LayerChange) -> fmt::Result {
    let mark = match layer.change {
        Change::Added => '+',
        Change::Removed => '-',
        Change::Changed => '~',
    };
    let name = text::escape(&layer.name);
    writeln!(f, "  {mark} {name} ({})", text::escape(&layer.op))?;
    for detail in &layer.details {
        writeln!(f, "      {}: {}", detail.part, detail.description)?;
    }
    Ok(())
}

/// `20.0 kB` if the two are equal, and otherwise `20.0 kB -> 25.0 kB (+25.0%)`.
fn describe_amounts([before, after]: [u64; 2], with_unit: fn(u64) -> String) -> String {
    let mut description = with_unit(before);
    if after != before {
        description += &format!(" -> {}", with_unit(after));
        if before > 0 {
            let percent = 100.0 * (after as f64 / before as f64 - 1.0);
            description += &format!(" ({percent:+.1}%)");
        }
    }
    description
}

fn describe_use(used: OperatorUse) -> String {
    match used.count {
        0 => "none".into(),
        count => format!("{count} at v{}", used.version),
    }
}
