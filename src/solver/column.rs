//! One right-hand side's course through the rounds, judged by true residuals alone.

use super::options::{Options, Outcome, Status};
use super::round::LONGEST_ROUND;
use super::state::{Ending, Figures, Norms, Order};

/// A round has made progress if it brings a norm below this share of the least before it.
const PROGRESS: f64 = 0.7;
/// A residual within this factor of the estimated floor is down to rounding.
const NEAR_FLOOR: f64 = 100.0;
/// Later rounds aim lower by this much, to leave room for the rounding that the last one met.
pub const LATER_AIM: f64 = 0.5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Standing {
    #[default]
    Active,
    /// It ends so, unless a safer method or preconditioner is left to try.
    Troubled(Status),
    Ended(Status),
}

#[derive(Default)]
pub struct Column {
    pub standing: Standing,
    pub iterations: u64,
    /// Those of x as it stands.
    norms: Norms,
    least: Norms,
    b: Norms,
    goal: Norms,
    pub condition: Option<f64>,
    /// Residual norms, not yet divided by that of b.
    pub history: Vec<f64>,
}

fn ratio(above: f64, below: f64) -> f64 {
    if above == 0.0 {
        0.0
    } else {
        (above / below).min(f64::MAX)
    }
}

impl Column {
    pub fn is_active(&self) -> bool {
        self.standing == Standing::Active
    }

    pub fn relative_residual(&self) -> f64 {
        ratio(self.norms.plain, self.b.plain)
    }

    pub fn order(&self, options: &Options, most: u64) -> Order {
        let left = (options.max_iterations - self.iterations)
            .min(most)
            .min(LONGEST_ROUND);
        Order {
            goal: Norms {
                plain: LATER_AIM * self.goal.plain,
                scaled: LATER_AIM * self.goal.scaled,
            },
            limit: if self.is_active() { left } else { 0 },
        }
    }

    /// Takes in what the first round measured before it began.
    pub fn introduce(&mut self, figures: &Figures) {
        (self.b, self.goal) = (figures.b, figures.goal);
        self.norms = if self.b.plain == 0.0 {
            Norms::default()
        } else {
            figures.start
        };
        self.least = self.norms;
        self.history.push(self.norms.plain);
    }

    /// Each norm that the rule tests, with another of the same kind.
    fn tested(options: &Options, a: Norms, b: Norms) -> impl Iterator<Item = (f64, f64)> {
        [(a.plain, b.plain), (a.scaled, b.scaled)]
            .into_iter()
            .take(1 + usize::from(options.is_strict()))
    }

    fn meets(options: &Options, norms: Norms, goal: Norms) -> bool {
        norms.plain <= options.atol
            || Self::tested(options, norms, goal).all(|(norm, goal)| norm <= goal)
    }

    fn progresses(&self, options: &Options, trial: Norms) -> bool {
        let goals = Self::tested(options, self.goal, self.goal);
        (Self::tested(options, trial, self.least).zip(goals))
            .any(|((norm, least), (goal, _))| least > goal && norm < PROGRESS * least)
    }

    /// The iteration to go back to, if the round went on past its last good iterate.
    pub fn rewind(&self, options: &Options, figures: &Figures, ending: Ending) -> Option<u64> {
        let (trial, done) = (figures.trial, figures.pulse.iterations);
        if !self.is_active() || Self::meets(options, trial, self.goal) {
            return None;
        }
        let worst = |norms| {
            Self::tested(options, norms, self.b)
                .map(|(norm, b)| ratio(norm, b))
                .fold(0.0, f64::max)
        };
        let is_finite = (trial.plain + trial.scaled).is_finite();
        let harmed = !self.progresses(options, trial) && worst(trial) > worst(self.norms);
        match ending {
            Ending::Running | Ending::Limit | Ending::Indefinite if is_finite => None,
            Ending::Singular | Ending::Breakdown | Ending::Stalled
                if done > figures.best_iteration =>
            {
                Some(figures.best_iteration.into())
            }
            _ => (harmed || !is_finite).then_some(0),
        }
    }

    /// Takes in a round's trial solution. `ending` is the round's own, before any rewinding.
    pub fn absorb(&mut self, options: &Options, figures: &Figures, ending: Ending) {
        let (trial, progressed) = (figures.trial, self.progresses(options, figures.trial));
        self.iterations += u64::from(figures.pulse.iterations);
        self.norms = trial;
        self.least.plain = self.least.plain.min(trial.plain);
        self.least.scaled = self.least.scaled.min(trial.scaled);
        let mut floors = Self::tested(options, trial, figures.floor)
            .zip(Self::tested(options, self.goal, self.goal));
        let at_floor =
            floors.all(|((norm, floor), (goal, _))| norm <= goal.max(NEAR_FLOOR * floor));
        self.standing = match ending {
            _ if Self::meets(options, trial, self.goal) => Standing::Ended(Status::Converged),
            _ if self.iterations >= options.max_iterations => {
                Standing::Ended(Status::MaxIterations)
            }
            Ending::Running | Ending::Limit => Standing::Active,
            Ending::Met | Ending::Breakdown if progressed => Standing::Active,
            _ if at_floor => Standing::Ended(Status::Stagnated),
            Ending::Met | Ending::Stalled => Standing::Troubled(Status::Stagnated),
            Ending::Breakdown => Standing::Troubled(Status::Breakdown),
            Ending::Indefinite => Standing::Troubled(Status::Indefinite),
            Ending::Singular => Standing::Troubled(Status::Inconsistent),
        };
    }

    pub fn outcome(mut self, options: &Options) -> Outcome {
        let asked = Norms {
            plain: options.rtol * self.b.plain,
            scaled: options.rtol * self.b.scaled,
        };
        let status = match self.standing {
            Standing::Active => Status::MaxIterations,
            Standing::Troubled(status) | Standing::Ended(status) => status,
        };
        // An x0 need be improved on only as far as can be.
        let can_do_no_more = matches!(status, Status::Stagnated | Status::Inconsistent);
        self.history
            .iter_mut()
            .for_each(|norm| *norm = ratio(*norm, self.b.plain));
        Outcome {
            status: match can_do_no_more && Self::meets(options, self.norms, asked) {
                true => Status::Converged,
                false => status,
            },
            iterations: self.iterations,
            relative_residual: self.relative_residual(),
            scaled_residual: ratio(self.norms.scaled, self.b.scaled),
            condition_estimate: self.condition,
            history: options.history.then_some(self.history),
        }
    }
}
