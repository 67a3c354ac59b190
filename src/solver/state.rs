//! The scalars of a Krylov solve, which stay on the device, as in `kernels/solver_state.cuh`.
//!
//! A round solves A d = r, where r is the true residual of its start, scaled by a power of two to
//! a norm near 1. So no size of b overflows or underflows in a square.

use bytemuck::{Pod, Zeroable};

/// The most right-hand sides that are solved together.
pub const MOST_COLUMNS: usize = 16;
/// The condition estimate rests on a round's first this many iterations.
pub const LANCZOS_ROWS: usize = 8192;

/// Why a round stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(u32)]
pub enum Ending {
    Running,
    /// The recursive residual met the goal. The true one may not.
    Met,
    Limit,
    Indefinite,
    /// The method found a null vector of A to which r is not orthogonal.
    Singular,
    Breakdown,
    Stalled,
}

/// A place among the coefficients that scalar steps leave for the passes over vectors.
#[derive(Clone, Copy)]
pub enum Slot {
    One,
    /// What the round's residual was multiplied by.
    Scale,
    Alpha,
    Beta,
    Gamma,
    /// How far d moves along a direction.
    Stride,
    /// The shares of the old residual and of a new vector in the next residual.
    Kept,
    Added,
}

/// A vector's 2-norm as it is, and with each row divided by the matrix's largest entry there.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Norms {
    pub plain: f64,
    pub scaled: f64,
}

/// What the host reads between slices.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Pulse {
    /// The recursive residual over ‖b‖, and over the goal.
    pub relative: f32,
    pub excess: f32,
    pub iterations: u32,
    pub ending: u32,
}

impl Pulse {
    pub fn ending(&self) -> Ending {
        use Ending::*;
        [
            Running, Met, Limit, Indefinite, Singular, Breakdown, Stalled,
        ][self.ending as usize]
    }

    pub fn is_running(&self) -> bool {
        self.ending() == Ending::Running
    }
}

/// What the host reads after a round.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Figures {
    pub pulse: Pulse,
    pub b: Norms,
    /// The true residuals before and after the round.
    pub start: Norms,
    pub trial: Norms,
    /// About how small rounding lets the last of them be.
    pub floor: Norms,
    pub goal: Norms,
    pub condition: f64,
    /// The last iteration that clearly lowered the recursive residual.
    pub best_iteration: u32,
    unused: u32,
}

/// What a round asks of one column. A first round works its own goal out.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Order {
    pub goal: Norms,
    pub limit: u64,
}

/// What a round asks of all columns. The flags are 0 or 1.
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
#[repr(C)]
pub struct Rule {
    pub rtol: f64,
    pub atol: f64,
    /// The rounding error in a row of A x, over that row's largest entry times its element of x.
    pub rounding: f64,
    /// −1 if the matrix can only be negative definite.
    pub sign: f64,
    /// An eigenvalue of the preconditioned matrix below this share of its norm counts as zero.
    pub flat: f64,
    /// A lower bound on that norm.
    pub known_norm: f64,
    /// One over an upper bound on the norm of A.
    pub inverse_norm: f64,
    pub strict: u32,
    pub first: u32,
    /// Whether the caller gave x0.
    pub warm: u32,
    pub single: u32,
    /// The iterations that may pass with no new best residual.
    pub patience: u32,
    pub unused: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct State {
    pub figures: Figures,
    /// Indexed by [`Slot`].
    pub c: [f64; 8],
    /// What brings the scaled residual's norm near 1.
    pub weight: f64,
    /// Squares of norms, in the round's units.
    pub square: f64,
    pub best_square: f64,
    pub goal_square: f64,
    pub scaled_goal_square: f64,
    pub atol_square: f64,
    pub sign: f64,
    pub flat: f64,
    /// The preconditioned matrix's norm, as far as the method has seen it.
    pub norm: f64,
    pub inverse_norm: f64,
    /// CG's and BiCGStab's ρ, or the newest off-diagonal of MINRES's Lanczos matrix.
    pub rho: f64,
    /// CG's last 1 / α, or MINRES's off-diagonal before `rho`.
    pub pivot: f64,
    /// CG's ‖p‖² / ρ, in the preconditioner's norm.
    pub growth: f64,
    pub diagonal: f64,
    /// The norm that MINRES or GMRES minimises, with a sign.
    pub eta: f64,
    /// MINRES's last two rotations, and the products of its last two directions, newest first.
    pub cosines: [f64; 2],
    pub sines: [f64; 2],
    pub gram: [f64; 3],
    pub limit: u32,
    pub patience: u32,
    pub strict: u32,
    /// The scaled norm costs a vector's traffic, so it is followed only near the goal.
    pub watching: u32,
    /// The size of GMRES's basis, and of the one that was last settled.
    pub basis: u32,
    pub terms: u32,
}

/// A row of the tridiagonal matrix that CG's coefficients define.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct LanczosRow {
    pub diagonal: f64,
    pub beside_square: f64,
}
