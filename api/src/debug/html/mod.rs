//! A debug report as one HTML page. The page holds the report as JSON, which its script draws.

use serde_json::json;
use tflc_quant::metrics::EXACT_DB;

use super::DebugReport;

pub fn page(report: &DebugReport) -> String {
    let main_findings = report.main_findings();
    let main_layers: Vec<usize> = main_findings.iter().map(|found| found.layer).collect();
    let content = json!({
        "subject": report.subject(),
        "report": report,
        "main_layers": main_layers,
        "trial": report.fix.trial.as_ref().map(ToString::to_string),
        "accuracy": report.accuracy.as_ref().map(ToString::to_string),
        "changed_heading": report.changed_heading(),
        "changed_table": report.changed_table(),
        "distributions": report.distributions,
        "exact_db": EXACT_DB,
    });
    // Without `<`, no layer's name can end the element that holds the JSON.
    let content = content.to_string().replace('<', "\\u003c");
    // The JSON goes in last, so that no name is taken for one of the other markers.
    include_str!("page.html")
        .replace("/*STYLE*/", include_str!("page.css"))
        .replace("/*SCRIPT*/", include_str!("page.js"))
        .replace("/*REPORT*/", &content)
}
