//! The scalar steps, which are the reference for `kernels/solver_{state,steps}.cuh`.

use crate::solver::state::Slot::{self, *};
use crate::solver::state::{Ending, LanczosRow, Order, Pulse, Rule, State};
use crate::solver::steps::{Line, Step};
use bytemuck::Zeroable;
use std::ops::{Index, IndexMut};

/// A round's recursive residual says nothing once it has fallen this far.
const DEEPEST_CUT: f64 = 1e-17;
/// The scaled residual is followed from where the plain one's square is this near its goal.
const WATCHING_RANGE: f64 = 1e6;

#[derive(Clone, Copy, Default)]
pub struct Sums {
    pub dot: f64,
    pub square: f64,
    pub scaled_square: f64,
}

/// One column's share of the store, besides its state.
pub struct Journal<'a> {
    /// The column's entry for each iteration is `width` further on.
    pub history: &'a mut [f64],
    pub width: usize,
    pub lanczos: &'a mut [LanczosRow],
    pub arnoldi: Arnoldi<'a>,
}

pub struct Arnoldi<'a> {
    pub numbers: &'a mut [f64],
    pub line_len: usize,
}

impl Index<Line> for Arnoldi<'_> {
    type Output = [f64];

    fn index(&self, line: Line) -> &[f64] {
        &self.numbers[line.index() * self.line_len..][..self.line_len]
    }
}

impl IndexMut<Line> for Arnoldi<'_> {
    fn index_mut(&mut self, line: Line) -> &mut [f64] {
        &mut self.numbers[line.index() * self.line_len..][..self.line_len]
    }
}

impl Index<Slot> for State {
    type Output = f64;

    fn index(&self, slot: Slot) -> &f64 {
        &self.c[slot as usize]
    }
}

impl IndexMut<Slot> for State {
    fn index_mut(&mut self, slot: Slot) -> &mut f64 {
        &mut self.c[slot as usize]
    }
}

/// A step either goes on or ends the round.
type Flow = Result<(), Ending>;

fn end_unless(fine: bool, ending: Ending) -> Flow {
    if fine { Ok(()) } else { Err(ending) }
}

fn squared(value: f64) -> f64 {
    value * value
}

/// A power of two near 1 / `size`, so that scaling by it is exact.
pub fn unit_for(size: f64) -> f64 {
    let exponent = (size.to_bits() >> 52 & 0x7ff).clamp(1, 2045);
    f64::from_bits((2046 - exponent) << 52)
}

impl State {
    pub fn is_running(&self) -> bool {
        self.figures.pulse.is_running()
    }

    /// Sets a round up from `b`, `start` and `floor`, which have been measured.
    pub fn open_round(&mut self, rule: &Rule, order: &Order) {
        let (b, start, floor) = (self.figures.b, self.figures.start, self.figures.floor);
        let (mut goal, strict) = (order.goal, rule.strict != 0);
        if rule.first != 0 {
            let first_goal = |b: f64, start: f64, floor: f64| match rule.warm != 0 && strict {
                true => (rule.rtol * b).min((start / 100.0).max(floor)),
                false => rule.rtol * b,
            };
            goal.plain = first_goal(b.plain, start.plain, floor.plain);
            goal.scaled = first_goal(b.scaled, start.scaled, floor.scaled);
        }
        let scale = unit_for(start.plain);
        let (weight, square) = (unit_for(start.scaled * scale), squared(start.plain * scale));
        let goal_square = squared(goal.plain.max(DEEPEST_CUT * start.plain) * scale);
        *self = Self {
            weight,
            square,
            best_square: square,
            goal_square,
            scaled_goal_square: squared(
                goal.scaled.max(DEEPEST_CUT * start.scaled) * scale * weight,
            ),
            atol_square: squared(rule.atol * scale),
            sign: rule.sign,
            flat: rule.flat,
            norm: rule.known_norm,
            inverse_norm: rule.inverse_norm,
            limit: order.limit as u32,
            patience: rule.patience,
            strict: rule.strict,
            watching: (strict && (rule.first == 0 || square <= WATCHING_RANGE * goal_square))
                .into(),
            ..Self::zeroed()
        };
        (self[One], self[Scale]) = (1.0, scale);
        (self.figures.b, self.figures.start, self.figures.goal) = (b, start, goal);
        let met = start.plain <= goal.plain && (!strict || start.scaled <= goal.scaled);
        self.figures.pulse.ending = match () {
            _ if !(start.plain + b.plain).is_finite() => Ending::Breakdown,
            _ if met || start.plain <= rule.atol || b.plain == 0.0 => Ending::Met,
            _ if order.limit == 0 => Ending::Limit,
            _ => Ending::Running,
        } as u32;
    }

    pub fn take_pulse(&mut self) -> Pulse {
        let relative = self.square.sqrt() / (self.figures.b.plain * self[Scale]);
        let excess = (self.square / self.goal_square.max(self.atol_square)).sqrt();
        (self.figures.pulse.relative, self.figures.pulse.excess) = (relative as f32, excess as f32);
        self.figures.pulse
    }

    pub fn take_step(&mut self, step: Step, sums: Sums, journal: &mut Journal) {
        if step == Step::GmresSettle {
            self.gmres_settle(&mut journal.arnoldi);
        } else if self.is_running()
            && let Err(ending) = self.advance(step, sums, journal)
        {
            self.figures.pulse.ending = ending as u32;
        }
    }

    fn advance(&mut self, step: Step, sums: Sums, journal: &mut Journal) -> Flow {
        match step {
            Step::None | Step::GmresSettle => Ok(()),
            Step::Residual => self.end_iteration(sums, journal),
            Step::CgDirection => self.cg_direction(sums.dot),
            Step::CgAlpha => self.cg_step(sums, journal),
            Step::CgResidualAndDirection => {
                self.end_iteration(sums, journal)?;
                self.cg_direction(sums.dot)
            }
            Step::MinresOpen => {
                let norm = sums.dot.sqrt();
                (self.rho, self.pivot, self.eta, self.cosines) = (norm, norm, norm, [1.0; 2]);
                end_unless(norm > 0.0 && norm.is_finite(), Ending::Breakdown)
            }
            Step::MinresDiagonal => {
                self.diagonal = sums.dot / self.rho / self.rho;
                (self[Alpha], self[Beta]) = (1.0 / self.rho, -self.diagonal / self.rho);
                self[Gamma] = -self.rho / self.pivot;
                Ok(())
            }
            Step::MinresRotate => self.minres_rotate(sums.dot.sqrt()),
            Step::BicgstabAlpha => {
                if self.figures.pulse.iterations == 0 {
                    self.rho = self.square;
                }
                self.set_ratio(Alpha, self.rho / sums.dot)
            }
            Step::BicgstabHalf if self.meets_goal(sums) => self.end_iteration(sums, journal),
            Step::BicgstabHalf => Ok(()),
            Step::BicgstabOmega => self.set_ratio(Stride, sums.dot / sums.square),
            Step::BicgstabResidual => {
                self.end_iteration(sums, journal)?;
                end_unless(
                    sums.dot.abs() > 1e-30 * self.square.sqrt(),
                    Ending::Breakdown,
                )?;
                self[Beta] = sums.dot / self.rho * self[Alpha] / self[Stride];
                (self[Gamma], self.rho) = (-self[Beta] * self[Stride], sums.dot);
                Ok(())
            }
            Step::GmresRestart => {
                self.eta = self.square.sqrt();
                self[Alpha] = 1.0 / self.eta;
                Ok(())
            }
            Step::GmresRotate => self.gmres_rotate(sums.square.sqrt(), &mut journal.arnoldi),
        }
    }

    fn meets_goal(&self, sums: Sums) -> bool {
        sums.square <= self.atol_square
            || (sums.square <= self.goal_square && sums.scaled_square <= self.scaled_goal_square)
    }

    /// The stopping test, which every method takes after each iteration.
    fn end_iteration(&mut self, sums: Sums, journal: &mut Journal) -> Flow {
        let before = self.figures.pulse.iterations;
        if let Some(entry) = journal.history.get_mut(before as usize * journal.width) {
            *entry = sums.square.sqrt() / self[Scale];
        }
        let done = before + 1;
        (self.figures.pulse.iterations, self.square) = (done, sums.square);
        if sums.square < 0.998 * self.best_square {
            (self.best_square, self.figures.best_iteration) = (sums.square, done);
        }
        if sums.square <= WATCHING_RANGE * self.goal_square {
            self.watching = self.strict;
        }
        end_unless(sums.square.is_finite(), Ending::Breakdown)?;
        end_unless(!self.meets_goal(sums), Ending::Met)?;
        end_unless(done < self.limit, Ending::Limit)?;
        end_unless(
            done - self.figures.best_iteration <= self.patience,
            Ending::Stalled,
        )
    }

    fn cg_direction(&mut self, rho: f64) -> Flow {
        end_unless(rho > 0.0 && rho.is_finite(), Ending::Breakdown)?;
        self[Beta] = if self.rho == 0.0 { 0.0 } else { rho / self.rho };
        (self.rho, self.growth) = (rho, 1.0 + self[Beta] * self.growth);
        Ok(())
    }

    /// pivot / growth is the Rayleigh quotient of p. Where it vanishes, p is a null vector if A p
    /// vanishes too, and otherwise A is indefinite.
    fn cg_step(&mut self, sums: Sums, journal: &mut Journal) -> Flow {
        let pivot = self.sign * sums.dot / self.rho;
        self.norm = self.norm.max(pivot);
        let flat = self.flat * self.growth * self.norm;
        self[Alpha] = 0.0;
        end_unless(pivot.is_finite(), Ending::Breakdown)?;
        if pivot <= flat {
            let curved = pivot < -flat || sums.square * self.inverse_norm > 1e3 * flat * self.rho;
            return Err(if curved {
                Ending::Indefinite
            } else {
                Ending::Singular
            });
        }
        let carried = self[Beta] * self.pivot;
        if let Some(row) = journal
            .lanczos
            .get_mut(self.figures.pulse.iterations as usize)
        {
            (row.diagonal, row.beside_square) = (pivot + carried, carried * self.pivot);
        }
        (self[Alpha], self.pivot) = (self.rho / sums.dot, pivot);
        Ok(())
    }

    /// A maps each direction to a unit vector, so a very long one is a null vector.
    fn minres_rotate(&mut self, next: f64) -> Flow {
        let (beside, [c, older_c], [s, older_s]) = (self.rho, self.cosines, self.sines);
        let below = c * self.diagonal - older_c * s * beside;
        let pivot = below.hypot(next);
        end_unless(pivot.is_finite(), Ending::Breakdown)?;
        let near = -(s * self.diagonal + older_c * c * beside) / pivot;
        let far = -older_s * beside / pivot;
        let [newer, cross, older] = self.gram;
        let overlap = near * newer + far * cross;
        let length = 1.0 / squared(pivot) + near * overlap + far * (near * cross + far * older);
        self.norm = self.norm.max(self.diagonal.abs()).max(next);
        end_unless(
            length * squared(self.norm * self.flat) < 1.0,
            Ending::Singular,
        )?;
        let (cosine, sine) = (below / pivot, next / pivot);
        (self[Alpha], self[Beta], self[Gamma]) = (1.0 / (beside * pivot), near, far);
        self[Stride] = cosine * self.eta;
        self.rotate_residual(cosine, sine, pivot);
        (self.cosines, self.sines, self.gram) = ([cosine, c], [sine, s], [length, overlap, newer]);
        (self.pivot, self.rho) = (beside, next);
        Ok(())
    }

    /// The residual of a minimising method is a mix of the last one and the newest Krylov vector.
    fn rotate_residual(&mut self, cosine: f64, sine: f64, pivot: f64) {
        (self[Kept], self[Added]) = (sine * sine, -cosine * self.eta / pivot);
        self.eta *= -sine;
    }

    fn set_ratio(&mut self, slot: Slot, ratio: f64) -> Flow {
        self[slot] = ratio;
        end_unless(ratio != 0.0 && ratio.is_finite(), Ending::Breakdown)
    }

    /// The new column of the Hessenberg matrix is the sum of two projections.
    fn gmres_rotate(&mut self, next: f64, lines: &mut Arnoldi) -> Flow {
        let j = self.basis as usize;
        let entry = |lines: &Arnoldi, i: usize| lines[Line::Factor(j)][i] + lines[Line::Weights][i];
        let mut below = entry(lines, 0);
        for i in 0..j {
            let (cosine, sine) = (lines[Line::Cosines][i], lines[Line::Sines][i]);
            let entry = entry(lines, i + 1);
            lines[Line::Factor(j)][i] = cosine * below + sine * entry;
            below = cosine * entry - sine * below;
        }
        let pivot = below.hypot(next);
        end_unless(pivot.is_finite(), Ending::Breakdown)?;
        self.norm = self.norm.max(pivot);
        end_unless(pivot > self.flat * self.norm, Ending::Singular)?;
        let (cosine, sine) = (below / pivot, next / pivot);
        lines[Line::Factor(j)][j] = pivot;
        lines[Line::Cosines][j] = cosine;
        lines[Line::Sines][j] = sine;
        lines[Line::Target][j] = cosine * self.eta;
        self.rotate_residual(cosine, sine, pivot);
        (self[Alpha], self.basis) = (1.0 / next, self.basis + 1);
        Ok(())
    }

    /// Finds the weights of the basis by back substitution.
    fn gmres_settle(&mut self, lines: &mut Arnoldi) {
        let count = self.basis as usize;
        for i in (0..count).rev() {
            let known = (i + 1..count).map(|j| lines[Line::Factor(j)][i] * lines[Line::Weights][j]);
            let rest = lines[Line::Target][i] - known.sum::<f64>();
            lines[Line::Weights][i] = rest / lines[Line::Factor(i)][i];
        }
        (self.terms, self.basis) = (self.basis, 0);
    }
}

/// The ratio of the Lanczos matrix's extreme eigenvalues, each found by bisecting its logarithm.
pub fn condition_of(rows: &[LanczosRow]) -> f64 {
    let bound = rows
        .iter()
        .fold(0.0, |bound: f64, row| bound.max(3.0 * row.diagonal));
    let is_definite = |side: f64, shift: f64| {
        let next = |pivot: f64, row: &LanczosRow| {
            let next = side * (row.diagonal - shift) - row.beside_square / pivot;
            (next > 0.0).then_some(next)
        };
        rows.iter().try_fold(1.0, next).is_some()
    };
    let exponent = |side: f64, lowest: f64| {
        let (mut low, mut gap) = (lowest, -lowest);
        for _ in 0..14 {
            gap /= 2.0;
            if is_definite(side, bound * (low + gap).exp2()) == (side > 0.0) {
                low += gap;
            }
        }
        low + gap / 2.0
    };
    (exponent(-1.0, -2.0) - exponent(1.0, -56.0))
        .exp2()
        .max(1.0)
}
