//! Figures against the values of one key, as an SVG that fills a slide.

use lagvisor_base::error::{Error, Result};
use lagvisor_base::table::wrap;
use lagvisor_base::text::one_line;
use lagvisor_experiment::statistics::Spread;
use plotters::coord::Shift;
use plotters::prelude::*;

/// Shows that a file is a plot of lagvisor's. It follows the `<svg>` tag.
pub const MARK: &str = "<!-- A plot by lagvisor -->";

const SIZE: (u32, u32) = (1280, 720);
pub(crate) const FONT: &str = "sans-serif";
pub(crate) const GREY: RGBColor = RGBColor(90, 90, 90);
/// Okabe and Ito's colours, which colour-blind readers can tell apart.
pub(crate) const COLOURS: [RGBColor; 7] = [
    RGBColor(0, 114, 178),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(0, 0, 0),
];

/// The text around a slide's charts.
pub struct Captions {
    pub title: String,
    pub subtitle: String,
    /// Paragraphs in small print.
    pub footer: Vec<String>,
}

pub struct Plot {
    pub captions: Captions,
    pub x_title: String,
    /// The values along the bottom, which are spaced evenly. Numbers are joined by lines, and words get bars.
    pub ticks: Vec<String>,
    pub panels: Vec<Panel>,
}

/// One figure.
pub struct Panel {
    pub name: String,
    pub unit: &'static str,
    pub series: Vec<Series>,
}

pub struct Series {
    /// Empty if it is the only one.
    pub name: String,
    /// One for each tick; `None` leaves a gap.
    pub spreads: Vec<Option<Spread>>,
}

pub(crate) type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
pub(crate) type Drawn = Result<(), DrawingAreaErrorKind<std::io::Error>>;

impl Captions {
    /// The SVG, in which `charts` draws on what room is left.
    pub(crate) fn slide(&self, charts: impl FnOnce(Area<'_>) -> Drawn) -> Result<String> {
        let mut svg = String::new();
        let drawn = self.draw(SVGBackend::with_string(&mut svg, SIZE).into_drawing_area(), charts);
        drawn.map_err(|error| Error::failed(format!("cannot draw the plot: {error}")))?;
        Ok(svg.replacen('\n', &format!("\n{MARK}\n"), 1))
    }

    fn draw(&self, slide: Area<'_>, draw_charts: impl FnOnce(Area<'_>) -> Drawn) -> Drawn {
        slide.fill(&WHITE)?;
        let mut rest = slide.margin(24, 16, 32, 32);
        // A character is about half as wide as the font's size.
        let lines =
            |text: &str, size: u32| wrap(text, ((SIZE.0 - 64) as f64 / 0.5 / f64::from(size)) as usize, "");
        for (text, size, colour) in [(&self.title, 32, BLACK), (&self.subtitle, 22, GREY)] {
            for line in lines(text, size).iter().take(2) {
                rest.draw_text(line, &(FONT, size).into_font().color(&colour), (0, 0))?;
                rest = rest.margin(size + 4, 0, 0, 0);
            }
        }
        let footer: Vec<_> = self.footer.iter().flat_map(|text| lines(text, 16)).collect();
        let height = rest.dim_in_pixel().1;
        let (charts, small_print) =
            rest.split_vertically(height - (18 * footer.len() as u32).min(height / 2));
        for (index, line) in footer.iter().enumerate() {
            small_print.draw_text(line, &(FONT, 16).into_font().color(&GREY), (0, 18 * index as i32))?;
        }
        draw_charts(charts)?;
        slide.present()
    }
}

impl Plot {
    pub fn svg(&self) -> Result<String> {
        self.captions.slide(|charts| {
            let columns = (self.panels.len() as f64).sqrt().ceil().max(1.0) as usize;
            let areas = charts.split_evenly((self.panels.len().div_ceil(columns).max(1), columns));
            let mut panels = self.panels.iter().zip(&areas).enumerate();
            panels.try_for_each(|(index, (panel, area))| self.draw_panel(panel, area, index == 0))
        })
    }

    fn draw_panel(&self, panel: &Panel, area: &Area<'_>, with_legend: bool) -> Drawn {
        let spreads = panel.series.iter().flat_map(|series| series.spreads.iter().flatten());
        let highest =
            spreads.map(|spread| spread.interval.map_or(spread.mean, |it| it.high)).fold(0.0, f64::max);
        let has_legend = with_legend && panel.series.len() > 1;
        let top = if highest > 0.0 { highest * if has_legend { 1.3 } else { 1.1 } } else { 1.0 };
        let (ticks, (scale, unit)) = (self.ticks.len(), axis_unit(panel.unit, highest));
        let mut chart = ChartBuilder::on(area)
            .margin(14)
            .x_label_area_size(64)
            .y_label_area_size(104)
            .build_cartesian_2d(-0.5..ticks as f64 - 0.5, 0.0..top)?;
        let tick_label = |x: &f64| match self.ticks.get(x.round() as usize) {
            Some(tick) if (x - x.round()).abs() < 1e-6 => one_line(tick),
            _ => String::new(),
        };
        chart
            .configure_mesh()
            .disable_x_mesh()
            .light_line_style(TRANSPARENT)
            .x_labels(ticks.min(16) + 1)
            .x_label_formatter(&tick_label)
            .y_labels(6)
            .y_label_formatter(&|y| ((y / scale * 1e9).round() / 1e9).to_string())
            .x_desc(one_line(&self.x_title))
            .y_desc(one_line(&format!("{} ({unit})", panel.name)))
            .label_style((FONT, 24))
            .axis_desc_style((FONT, 26))
            .draw()?;

        let are_numbers =
            self.ticks.iter().all(|tick| tick.starts_with(|c: char| c.is_ascii_digit() || c == '-'));
        let bar = 0.7 / panel.series.len() as f64;
        for (index, series) in panel.series.iter().enumerate() {
            let colour = COLOURS[index % COLOURS.len()];
            let shift = if are_numbers { 0.0 } else { (index as f64 + 0.5) * bar - 0.35 };
            let points: Vec<_> = series
                .spreads
                .iter()
                .enumerate()
                .map(|(tick, it)| Some((tick as f64 + shift, it.as_ref()?)))
                .collect();
            let known = || points.iter().flatten();
            if are_numbers {
                for stretch in points.split(Option::is_none) {
                    let line = stretch.iter().flatten().map(|(x, spread)| (*x, spread.mean));
                    chart
                        .draw_series(LineSeries::new(line, colour.filled().stroke_width(3)).point_size(6))?;
                }
            } else {
                chart.draw_series(known().map(|(x, spread)| {
                    Rectangle::new([(x - bar / 2.0, 0.0), (x + bar / 2.0, spread.mean)], colour.filled())
                }))?;
            }
            let ranges =
                known().filter_map(|(x, it)| Some((*x, it.mean, it.interval.filter(|it| it.high > it.low)?)));
            chart
                .draw_series(ranges.map(|(x, mean, it)| {
                    ErrorBar::new_vertical(x, it.low.max(0.0), mean, it.high, GREY, 10)
                }))?
                .label(one_line(&series.name))
                .legend(move |(x, y)| Rectangle::new([(x, y - 8), (x + 20, y + 8)], colour.filled()));
        }
        if has_legend {
            let mut legend = chart.configure_series_labels();
            legend.position(SeriesLabelPosition::UpperLeft).background_style(WHITE.mix(0.8));
            legend.label_font((FONT, 24)).draw()?;
        }
        Ok(())
    }
}

/// A multiple of `unit` that keeps the labels short on an axis up to `highest`: its size, and its name.
fn axis_unit(unit: &'static str, highest: f64) -> (f64, &'static str) {
    match (unit, highest) {
        ("us", 2e6..) => (1e6, "s"),
        ("us", 2e3..) => (1e3, "ms"),
        ("s", ..0.1) => (1e-3, "ms"),
        ("/s", 2e6..) => (1e6, "million/s"),
        ("/s", 1e4..) => (1e3, "thousand/s"),
        _ => (1.0, unit),
    }
}
