//! Check reports as Markdown, which CI services show as the summary of a job.
//!
//! A table has a row for each model, and each model's report follows as it is printed.

use super::CheckReport;
use crate::text;

const HEADINGS: &str = "\
| Model | Result | Size | Lowest SQNR | Top-1 accuracy |
|---|---|--:|--:|--:|
";

/// One model's part of the page.
pub struct Section {
    row: String,
    details: String,
}

impl Section {
    pub fn checked(report: &CheckReport) -> Self {
        let failed = report.checks.iter().filter(|check| !check.passed);
        let failed: Vec<&str> = failed.map(|check| check.name).collect();
        let result = if failed.is_empty() {
            "passed".into()
        } else {
            format!("**FAILED**: {}", failed.join(", "))
        };
        let sound_outputs = report.outputs.iter().filter(|it| it.fault.is_none());
        let sqnr = sound_outputs.map(|output| output.sqnr_db).reduce(f64::min);
        let accuracy = report.accuracy.as_ref().map(|accuracy| {
            let reference = 100.0 * accuracy.reference.top1;
            let candidate = 100.0 * accuracy.candidate.top1;
            format!("{candidate:.2}% (reference {reference:.2}%)")
        });
        let cells = [
            code(&report.model),
            result,
            text::size(report.size_bytes),
            sqnr.map(tflc_quant::metrics::decibels).unwrap_or_default(),
            accuracy.unwrap_or_default(),
        ];
        Self {
            row: format!("| {} |\n", cells.join(" | ")),
            details: code_block(&report.to_string()),
        }
    }

    pub fn unchecked(model: &str, error: &str) -> Self {
        Self {
            row: format!("| {} | **NOT CHECKED** | | | |\n", code(model)),
            details: code_block(&format!("{model}: NOT CHECKED\n{error}")),
        }
    }
}

pub fn document(sections: &[Section]) -> String {
    let mut page = format!("### tflc check\n\n{HEADINGS}");
    for section in sections {
        page += &section.row;
    }
    for section in sections {
        page += &format!("\n{}", section.details);
    }
    page
}

/// A name for a table's cell. A code span keeps it from becoming markup, a link or a mention.
fn code(name: &str) -> String {
    // A backslash before a bar would undo the bar's escape.
    let name = text::escape(name)
        .replace("\\|", "\\ |")
        .replace('|', "\\|");
    let fence = fence_for(&name, 1);
    format!("{fence} {name} {fence}")
}

fn code_block(content: &str) -> String {
    let content = text::escape_lines(content.trim_end());
    let fence = fence_for(&content, 3);
    format!("{fence}text\n{content}\n{fence}\n")
}

/// More backticks than the content has in a row, so that nothing in it can end the code.
fn fence_for(content: &str, min_length: usize) -> String {
    let runs = content.split(|c| c != '`').map(str::len);
    "`".repeat(runs.map(|run| run + 1).fold(min_length, usize::max))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_stay_text() {
        assert_eq!(code("a|`<b>\n"), r"`` a\|`<b>\n ``");
        assert_eq!(code_block("```\n# x"), "````text\n```\n# x\n````\n");
    }
}
