//! Line charts as SVG.

use std::fmt::Write;

const COLOURS: [&str; 8] = ["#0b6bcb", "#d9480f", "#2b8a3e", "#9c36b5", "#c2255c", "#e0a100", "#0c8599", "#5c5f66"];
const WIDTH: f64 = 340.0;
const HEIGHT: f64 = 180.0;

pub struct Series {
    pub name: String,
    pub points: Vec<(f64, f64)>,
}

pub fn escape(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

/// Both axes start at 0.
pub fn chart(title: &str, x_name: &str, series: &[Series]) -> String {
    let points = || series.iter().flat_map(|series| &series.points);
    let most_x = points().map(|point| point.0).fold(1e-9, f64::max);
    let most_y = points().map(|point| point.1).fold(1e-9, f64::max);
    let mut svg = format!(
        "<figure><figcaption>{}</figcaption><svg viewBox='-48 -10 {} {}'>",
        escape(title),
        WIDTH + 70.0,
        HEIGHT + 48.0
    );
    for share in [0.0, 0.25, 0.5, 0.75, 1.0] {
        let (x, y, decimals) = (share * WIDTH, (1.0 - share) * HEIGHT, if most_x > 10.0 { 0 } else { 2 });
        let _ = write!(
            svg,
            "<path d='M0 {y}h{WIDTH}' stroke='#ddd'/><text x='-6' y='{}' text-anchor='end'>{:.3}</text>",
            y + 4.0,
            share * most_y
        );
        let _ = write!(
            svg,
            "<text x='{x}' y='{}' text-anchor='middle'>{:.decimals$}</text>",
            HEIGHT + 16.0,
            share * most_x
        );
    }
    let _ = write!(svg, "<text x='{}' y='{}' text-anchor='middle'>{x_name}</text>", WIDTH / 2.0, HEIGHT + 33.0);
    let mut legend = String::new();
    for (Series { name, points }, colour) in series.iter().zip(COLOURS.iter().cycle()) {
        let places: Vec<_> = points
            .iter()
            .map(|(x, y)| format!("{:.1},{:.1}", x / most_x * WIDTH, (1.0 - y / most_y) * HEIGHT))
            .collect();
        // A lone point shows as a dot.
        let (line, width) = (places.join(" "), if places.len() == 1 { 8 } else { 2 });
        let last = places.last().map_or("", String::as_str);
        let _ = write!(
            svg,
            "<polyline points='{line} {last}' fill='none' stroke='{colour}' stroke-width='{width}' stroke-linecap='round'/>"
        );
        let _ = write!(legend, "<span style='color:{colour}'>{}</span> ", escape(name));
    }
    format!("{svg}</svg>{legend}</figure>")
}
