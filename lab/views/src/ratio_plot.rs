//! Ratios with their confidence intervals, a row for each group of them, on a logarithmic axis about 100%.

use lagvisor_base::error::Result;
use lagvisor_base::text::one_line;
use lagvisor_base::units::significant;
use lagvisor_experiment::statistics::Ratio;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};

use crate::plot::{Area, COLOURS, Captions, Drawn, FONT, GREY};

/// The pixels for the rows' names, and below the rows for the axis.
const NAMES_WIDTH: u32 = 290;
const AXIS_HEIGHT: i32 = 56;
/// The axis reaches at most this factor from 100%. What lies beyond is drawn at its end, as a triangle.
const WIDEST: f64 = 16.0;

pub struct RatioPlot {
    pub captions: Captions,
    pub rows: Vec<String>,
    pub panels: Vec<RatioPanel>,
}

pub struct RatioPanel {
    pub name: &'static str,
    pub higher_is_better: bool,
    /// The ratios in each row.
    pub rows: Vec<Vec<Ratio>>,
    pub geometric_mean: Option<Ratio>,
}

impl RatioPlot {
    pub fn svg(&self) -> Result<String> {
        self.captions.slide(|area| {
            let (names, charts) = area.margin(10, 6, 0, 0).split_horizontally(NAMES_WIDTH);
            let pitch = f64::from(names.dim_in_pixel().1 as i32 - AXIS_HEIGHT) / (self.rows.len() + 1) as f64;
            let font = TextStyle::from((FONT, pitch.min(22.0))).pos(Pos::new(HPos::Right, VPos::Center));
            for (row, name) in self.rows.iter().map(String::as_str).chain(["geometric mean"]).enumerate() {
                names.draw_text(
                    &one_line(name),
                    &font,
                    (NAMES_WIDTH as i32, ((row as f64 + 0.5) * pitch) as i32),
                )?;
            }
            let areas = charts.split_evenly((1, self.panels.len()));
            self.panels
                .iter()
                .zip(areas)
                .try_for_each(|(panel, area)| panel.draw(&area.margin(0, 0, 28, 20), pitch))
        })
    }
}

impl RatioPanel {
    /// `pitch` is the height of a row.
    fn draw(&self, area: &Area<'_>, pitch: f64) -> Drawn {
        let (width, bottom) = (area.dim_in_pixel().0 as i32, area.dim_in_pixel().1 as i32 - AXIS_HEIGHT);
        let mean = Vec::from_iter(self.geometric_mean);
        let rows = || self.rows.iter().chain([&mean]).enumerate();
        let ends = rows().flat_map(|(_, row)| row).flat_map(|&Ratio { ratio, interval }| {
            // One very wide interval must not squeeze all the points together.
            interval.map_or([ratio; 2], |it| [it.low.max(ratio / 1.25), it.high.min(ratio * 1.25)])
        });
        let (least, most) = ends.fold((0.99, 1.01), |(least, most), end| (end.min(least), end.max(most)));
        let (least, most) = (least.max(1.0 / WIDEST), most.min(WIDEST));
        let x = |ratio: f64| {
            ((ratio.clamp(least, most) / least).ln() / (most / least).ln() * f64::from(width)) as i32
        };

        for (row, _) in rows().step_by(2) {
            let corners = [(0, (row as f64 * pitch) as i32), (width, ((row + 1) as f64 * pitch) as i32)];
            area.draw(&Rectangle::new(corners, BLACK.mix(0.05).filled()))?;
        }
        let font = TextStyle::from((FONT, 20)).pos(Pos::new(HPos::Center, VPos::Top));
        for tick in ticks(least, most) {
            let style = if tick == 1.0 { BLACK.stroke_width(2) } else { BLACK.mix(0.15).stroke_width(1) };
            area.draw(&PathElement::new([(x(tick), 0), (x(tick), bottom)], style))?;
            area.draw_text(&format!("{}%", significant(tick * 100.0, 2)), &font, (x(tick), bottom + 6))?;
        }
        let better = if self.higher_is_better { "right" } else { "left" };
        let title = format!(
            "{} ({better} is better): {}",
            self.name,
            self.geometric_mean.map_or("-".into(), Ratio::percent)
        );
        area.draw_text(&title, &font, (width / 2, bottom + 32))?;

        for (row, ratios) in rows() {
            for (index, it) in ratios.iter().enumerate() {
                let y =
                    ((row as f64 + 0.1 + 0.8 * (index as f64 + 0.5) / ratios.len() as f64) * pitch) as i32;
                let is_better = (it.ratio > 1.0) == self.higher_is_better;
                let colour = if it.differs() { COLOURS[usize::from(!is_better)] } else { GREY };
                if let Some(interval) = it.interval {
                    area.draw(&PathElement::new(
                        [(x(interval.low), y), (x(interval.high), y)],
                        colour.stroke_width(2),
                    ))?;
                }
                let size = if ratios.len() == 1 { 5 } else { 3 };
                if (least..=most).contains(&it.ratio) {
                    area.draw(&Circle::new((x(it.ratio), y), size, colour.filled()))?;
                } else {
                    area.draw(&TriangleMarker::new((x(it.ratio), y), size + 2, colour.filled()))?;
                }
            }
        }
        Ok(())
    }
}

/// At most six round ratios from `least` to `most`, of which one is 1.
fn ticks(least: f64, most: f64) -> Vec<f64> {
    let even = [0.01, 0.02, 0.05, 0.1, 0.25]
        .map(|step| Vec::from_iter((-9..=9).map(|it| 1.0 + step * f64::from(it))));
    let doubling = [2f64, 4.0].map(|factor| Vec::from_iter((-4..=4).map(|it| factor.powi(it))));
    let inside = |all: Vec<f64>| Vec::from_iter(all.into_iter().filter(|it| (least..=most).contains(it)));
    let even = even.into_iter().filter(|_| most / least < 3.0);
    even.chain(doubling).map(inside).find(|ticks| ticks.len() <= 6).unwrap_or_default()
}
