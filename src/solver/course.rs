//! The rounds that one block of right-hand sides takes under one plan.

use super::choice::{Allowance, Costs, Plan};
use super::column::{Column, LATER_AIM};
use super::options::{Method, Options};
use super::pace::{Pace, Probe};
use super::round::{Engine, Round, Start};
use super::state::{Ending, Figures, Order};
use super::steps::steps;
use crate::budget::Reservation;
use crate::device::Reason;
use crate::error::Result;
use crate::{bail, error};

/// A block of right-hand sides on its way.
pub struct Course<'a> {
    pub costs: Costs<'a>,
    pub options: &'a Options,
    pub round: Round<'a>,
    pub columns: Vec<Column>,
    pub history_memory: &'a mut Reservation,
}

/// What happened under one plan.
#[derive(Default)]
pub struct Stint {
    pub iterations: u64,
    /// The worst relative residual at its start.
    pub from: f64,
    pub outgrown: bool,
}

impl Course<'_> {
    pub fn worst_residual(&self) -> f64 {
        self.columns
            .iter()
            .map(Column::relative_residual)
            .fold(0.0, f64::max)
    }

    pub fn rounds(
        &mut self,
        engine: &mut dyn Engine,
        plan: Plan,
        micros: f64,
        allowance: Option<Allowance>,
    ) -> Result<Stint> {
        let (options, matrix) = (self.options, self.costs.matrix);
        let mut stint = Stint {
            from: self.worst_residual(),
            ..Stint::default()
        };
        let allowed = allowance.map_or(u64::MAX, |allowance| allowance.iterations);
        while self.columns.iter().any(Column::is_active) {
            let first = !matches!(self.round.start, Start::Out);
            self.round.is_provisional = false;
            let rule = &mut self.round.rule;
            *rule = plan.rule(matrix, options);
            (rule.first, rule.warm) = (
                first.into(),
                matches!(self.round.start, Start::Given(_)).into(),
            );
            rule.atol *= if first { 1.0 } else { LATER_AIM };
            for (order, column) in self.round.orders.iter_mut().zip(&self.columns) {
                *order = column.order(options, allowed - stint.iterations);
            }
            let (figures, gave_up) = self.run(
                engine,
                micros,
                allowance.and_then(|allowance| allowance.probe),
            )?;
            if first {
                self.introduce(&figures)?;
                stint.from = self.worst_residual();
            }
            stint.iterations += self.judge(engine, plan, micros, figures)?;
            if gave_up || stint.iterations >= allowed {
                stint.outgrown = self.columns.iter().any(Column::is_active);
                break;
            }
        }
        Ok(stint)
    }

    fn run(
        &mut self,
        engine: &mut dyn Engine,
        micros: f64,
        probe: Option<Probe>,
    ) -> Result<(Vec<Figures>, bool)> {
        let Costs { call, matrix, .. } = self.costs;
        call.checkpoint()?;
        let before = self.columns.iter().map(|column| column.iterations).max();
        let limit = self.round.orders.iter().map(|order| order.limit).max();
        let mut pace = Pace::new(micros, before.unwrap_or(0), limit.unwrap_or(0), probe);
        let figures = engine.run(call, matrix, &mut self.round, &mut pace)?;
        Ok((figures, pace.gave_up))
    }

    /// A NaN or an infinity shows in a norm, so only a failing solve pays for the search.
    fn introduce(&mut self, figures: &[Figures]) -> Result<()> {
        if figures
            .iter()
            .all(|f| (f.b.plain + f.b.scaled + f.start.plain).is_finite())
        {
            self.columns
                .iter_mut()
                .zip(figures)
                .for_each(|(column, figures)| column.introduce(figures));
            return Ok(());
        }
        let (call, stride) = (self.costs.call, self.round.block.stride);
        for (name, values) in [("b", Some(self.round.b)), ("x0", self.round.source())] {
            let mut first = call.alloc::<u64>(1)?;
            call.fill_bytes(first.span_mut(), 0xff)?;
            values.map_or(Ok(()), |values| {
                steps(call).find_non_finite(call, values, first.span_mut())
            })?;
            let at = call.read_status(first.span())?;
            if at != u64::MAX {
                let position = [at as usize / stride, at as usize % stride];
                let position = &position[..stride.min(2)];
                let error = error!(
                    InvalidValue,
                    "{name}{position:?} is NaN or infinite: every element must be finite"
                );
                return Err(error.with("position", position));
            }
        }
        bail!(
            InvalidValue,
            "b, A x0 or the solution is too large for f64: rescale the system"
        )
    }

    /// Settles a round, and returns its iterations. Rounds repeat exactly, so a column that went
    /// astray gets its last good iterate back by running again, with no copy of it kept.
    fn judge(
        &mut self,
        engine: &mut dyn Engine,
        plan: Plan,
        micros: f64,
        mut figures: Vec<Figures>,
    ) -> Result<u64> {
        let (options, call) = (self.options, self.costs.call);
        let endings: Vec<_> = figures
            .iter()
            .map(|figures| figures.pulse.ending())
            .collect();
        if self.round.has_start() {
            self.round.start = Start::Same;
        }
        loop {
            let mut again = false;
            for (at, Order { limit, .. }) in
                self.round.orders.iter_mut().take(figures.len()).enumerate()
            {
                let back = self.columns[at]
                    .rewind(options, &figures[at], endings[at])
                    .filter(|back| back < limit);
                again |= back.is_some();
                if endings[at] == Ending::Running {
                    *limit = figures[at].pulse.iterations.into();
                }
                *limit = back.unwrap_or(*limit);
            }
            if !again {
                break;
            }
            figures = self.run(engine, micros, None)?.0;
        }
        self.round.start = Start::Out;
        let longest = figures
            .iter()
            .map(|f| f.pulse.iterations as usize)
            .max()
            .unwrap_or(0);
        let (mut norms, (history, width)) = (Vec::new(), engine.history());
        if options.history {
            self.history_memory.grow(24 * (longest * width) as u64)?;
            norms = call.download(history.slice(..longest * width), "history", Reason::Inline)?;
        }
        for (at, column) in self
            .columns
            .iter_mut()
            .enumerate()
            .filter(|(_, column)| column.is_active())
        {
            let (figures, done) = (&figures[at], figures[at].pulse.iterations as usize);
            column
                .history
                .extend(norms.iter().skip(at).step_by(width).take(done));
            if plan.method == Method::Cg && done > 0 {
                column.condition = Some(figures.condition.max(column.condition.unwrap_or(1.0)));
            }
            let ending = if self.round.is_provisional {
                Ending::Limit
            } else {
                endings[at]
            };
            column.absorb(options, figures, ending);
        }
        Ok(longest as u64)
    }
}
