//! Bar charts as SVG, in the folder that `STRAIT_TEST_CHARTS` names.

use std::fmt::Write;

const LONGEST_BAR: f64 = 250.0;

pub fn draw(name: &str, title: &str, bars: &[(&str, f64)]) {
    let Ok(folder) = std::env::var("STRAIT_TEST_CHARTS") else { return };
    let height = 44 + bars.len() * 26;
    let most = bars.iter().map(|(_, value)| *value).fold(1.0, f64::max);
    let mut svg = format!(
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"450\" height=\"{height}\" font-family=\"sans-serif\" font-size=\"13\">\n\
         <rect width=\"450\" height=\"{height}\" rx=\"6\" fill=\"#fff\"/>\n<text x=\"12\" y=\"22\" font-weight=\"bold\">{title}</text>\n"
    );
    for (at, (label, value)) in bars.iter().enumerate() {
        let top = 36 + at * 26;
        let length = value / most * LONGEST_BAR;
        let colour = if label.starts_with("Strait") { "#1f63c6" } else { "#9aa5b1" };
        let line = top + 14;
        let end = 141.0 + length;
        let _ = writeln!(
            svg,
            "<text x=\"12\" y=\"{line}\">{label}</text><rect x=\"135\" y=\"{top}\" width=\"{length:.0}\" height=\"19\" fill=\"{colour}\"/>\
             <text x=\"{end:.0}\" y=\"{line}\">{value:.0}</text>"
        );
    }
    std::fs::write(format!("{folder}/{name}.svg"), svg + "</svg>\n").unwrap();
}
