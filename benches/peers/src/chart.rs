//! Draws results as a bar chart.

use std::fmt::Write;

/// Writes an SVG with a group of bars for each work to the path in `HOSTCACHE_CHART`, if any.
pub fn draw(title: &str, names: &[&str], groups: &[(String, Vec<f64>)]) {
    let Some(path) = std::env::var_os("HOSTCACHE_CHART") else { return };
    let longest = groups.iter().flat_map(|(_, values)| values).copied().fold(0.0, f64::max);
    let (mut body, mut y) = (String::new(), 24);
    writeln!(body, r#"<text x="12" y="{y}" font-size="15" font-weight="bold">{title}</text>"#)
        .unwrap();
    for (work, values) in groups {
        y += 30;
        writeln!(body, r#"<text x="12" y="{y}" font-weight="bold">{work}</text>"#).unwrap();
        for (index, (name, value)) in names.iter().zip(values).enumerate() {
            y += 19;
            let (width, colour) =
                (value / longest * 440.0, if index == 0 { "#1f6feb" } else { "#9aa4af" });
            writeln!(body, r#"<text x="160" y="{y}" text-anchor="end">{name}</text>"#).unwrap();
            writeln!(
                body,
                r#"<rect x="168" y="{}" width="{width:.1}" height="14" fill="{colour}"/>"#,
                y - 11
            )
            .unwrap();
            writeln!(body, r#"<text x="{:.1}" y="{y}">{value:.0}</text>"#, 174.0 + width).unwrap();
        }
    }
    let size = format!(r#"width="660" height="{}""#, y + 16);
    let svg = format!(
        r#"<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12">"#
    );
    std::fs::write(path, format!("{svg}\n<rect {size} fill=\"white\"/>\n{body}</svg>\n")).unwrap();
}
