//! The steps as launches of `kernels/solver_*.cu`, whose structs these are.

use super::state::{Rule, Slot};
use super::steps::*;
use super::store::{Vector, pair};
use crate::device::{Arg, ByValue, Call, Launch, Span, SpanMut};
use crate::dtype::Real;
use crate::error::Result;
use crate::sparse::{Finish, MOST_BLOCKS, Matrix, Operator};
use bytemuck::{Pod, Zeroable};

const SWEEP_THREADS: usize = 512;
/// The vectors that one row of `solver_project`'s grid takes.
const PROJECTIONS: usize = 4;

pub struct Cuda;

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RowSizes {
    maxima: u64,
    of_empty_row: f64,
}

impl RowSizes {
    pub fn of(matrix: &Matrix) -> Self {
        Self {
            maxima: matrix.row_maxima.address(),
            of_empty_row: empty_row_size(matrix),
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Columns {
    values: u64,
    order: u64,
    stride: u32,
    count: u32,
}

impl Columns {
    pub fn of(matrix: &Matrix, block: Block, values: Span<f64>) -> Self {
        Self {
            values: values.slice(block.first..).address(),
            order: matrix.order().map_or(0, |order| order.address()),
            stride: block.stride as u32,
            count: block.count as u32,
        }
    }
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Frame {
    states: u64,
    pulses: u64,
    partials: u64,
    arrivals: u64,
    history: u64,
    lanczos: u64,
    arnoldi: u64,
    sizes: RowSizes,
    rows: u32,
    width: u32,
    width_log2: u32,
    restart: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct TermArgument {
    vector: [u64; 2],
    factor: f64,
    slot: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct PassArgument {
    out: [u64; 2],
    with: [u64; 2],
    terms: [TermArgument; 3],
    row_scale: u64,
    step: u32,
    is_residual: u32,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct InversionArgument {
    diagonal: u64,
    sizes: RowSizes,
    least_share: f64,
    keeps_sign: u64,
}

impl Inversion {
    fn argument(self, matrix: &Matrix) -> ByValue<InversionArgument> {
        ByValue(InversionArgument {
            diagonal: matrix.diagonal.address(),
            sizes: RowSizes::of(matrix),
            least_share: self.least_share,
            keeps_sign: self.keeps_sign.into(),
        })
    }
}

impl Work<'_> {
    fn frame(&self) -> ByValue<Frame> {
        let (store, shape) = (&self.store, self.store.shape);
        ByValue(Frame {
            states: store.states.address(),
            pulses: store.pulses.address(),
            partials: store.partials.address(),
            arrivals: store.arrivals.address(),
            history: if shape.history > 0 {
                store.history.address()
            } else {
                0
            },
            lanczos: store.lanczos.address(),
            arnoldi: store.arnoldi.address(),
            sizes: RowSizes::of(self.matrix),
            rows: shape.rows as u32,
            width: shape.width as u32,
            width_log2: shape.width.ilog2(),
            restart: shape.restart as u32,
        })
    }

    pub fn pointer(&self, vector: impl Into<Option<Vector>>) -> u64 {
        vector.into().map_or(0, |vector| self.store.address(vector))
    }

    fn typed(&self, vector: Option<Vector>) -> [u64; 2] {
        [
            self.pointer(vector),
            matches!(vector, Some(Vector::Single(_))).into(),
        ]
    }

    /// As many blocks as the card holds at once, or fewer for a short vector.
    fn blocks(&self) -> usize {
        let resident = self.call.gpu().map_or(1, |gpu| 2 * gpu.multiprocessors);
        (self.store.shape.len().div_ceil(2 * SWEEP_THREADS)).min(resident.min(MOST_BLOCKS))
    }

    fn launch(&self, kernel: &str, shape: Launch, rest: &[&dyn Arg]) -> Result<()> {
        let frame = self.frame();
        self.call.launch(
            kernel,
            shape.early(),
            &[&[&frame as &dyn Arg], rest].concat(),
        )
    }

    /// q = A p, and then α, for one column.
    pub fn cg_product<T: Real>(&self, operator: &Operator<T>, p: Vector, q: Vector) -> Result<()> {
        let kernel = format!("solver_cg_product_{}_{}", operator.suffix(), T::DTYPE);
        let (matrix, shape) = (
            operator.argument(&self.store.scratch),
            operator.launch(self.call, &kernel)?.0,
        );
        let [p, q] = [p, q].map(|vector| self.pointer(vector));
        self.call
            .launch(&kernel, shape.early(), &[&matrix, &self.frame(), &p, &q])
    }

    pub fn sweep(&self, kernel: &str, rest: &[&dyn Arg]) -> Result<()> {
        self.launch(kernel, Launch::new(self.blocks(), SWEEP_THREADS), rest)
    }
}

impl Steps for Cuda {
    fn pass(&self, work: &mut Work, pass: Pass) -> Result<()> {
        let term = |index: usize| {
            let term = pass.terms.get(index);
            TermArgument {
                vector: work.typed(term.map(|term| term.vector)),
                factor: term.map_or(0.0, |term| term.factor),
                slot: term.map_or(Slot::One, |term| term.slot) as u64,
            }
        };
        let argument = PassArgument {
            out: work.typed(pass.out),
            with: work.typed(pass.with),
            terms: std::array::from_fn(term),
            row_scale: pass.row_scale.map_or(0, |scale| scale.address()),
            step: pass.step as u32,
            is_residual: pass.is_residual.into(),
        };
        work.sweep("solver_pass", &[&ByValue(argument)])
    }

    fn step(&self, work: &mut Work, step: Step) -> Result<()> {
        work.launch("solver_step", Launch::new(1, 32), &[&(step as u32)])
    }

    fn cg_direction(&self, work: &mut Work, scaling: Scaling, zpd: [Vector; 3]) -> Result<()> {
        let kernel = match zpd[0] {
            Vector::Double(_) => "solver_cg_direction_f64_f64",
            Vector::Single(_) => "solver_cg_direction_f32_f64",
        };
        let [z, p, d] = zpd.map(|vector| work.pointer(vector));
        work.sweep(kernel, &[&z, &scaling.rows, &scaling.factor, &p, &d])
    }

    fn cg_product(&self, work: &mut Work, p: Vector, q: Vector) -> Result<()> {
        let (call, operator, shape) = (work.call, &work.matrix.operator, work.store.shape);
        if shape.width > 1 {
            let (from, to) = pair(&mut work.store.doubles, shape, p, q);
            operator.product(call, &work.store.scratch, from, to, Finish::Store)?;
            return self.pass(work, Pass::of(&[q.term()]).dot(p).then(Step::CgAlpha));
        }
        work.cg_product(operator, p, q)
    }

    fn cg_residual(
        &self,
        work: &mut Work,
        scaling: Option<Scaling>,
        qr: [Vector; 2],
        copy: Option<Vector>,
    ) -> Result<()> {
        let (rows, factor) = scaling.map_or((None, 0.0), |scaling| (scaling.rows, scaling.factor));
        let ([q, r], copy) = (qr.map(|vector| work.pointer(vector)), work.pointer(copy));
        work.sweep("solver_cg_residual_f64", &[&q, &rows, &factor, &r, &copy])
    }

    fn project(
        &self,
        work: &mut Work,
        basis: Vector,
        count: usize,
        w: Vector,
        line: Line,
    ) -> Result<()> {
        let grid = [work.blocks(), count.div_ceil(PROJECTIONS), 1];
        let (basis, w, pitch) = (
            work.pointer(basis),
            work.pointer(w),
            work.store.shape.pitch(),
        );
        let rest: [&dyn Arg; 5] = [&basis, &pitch, &(count as u32), &w, &(line.index() as u32)];
        work.launch("solver_project", Launch::grid(grid, SWEEP_THREADS), &rest)
    }

    fn expand(
        &self,
        work: &mut Work,
        basis: Vector,
        count: usize,
        w: Vector,
        line: Line,
        step: Step,
    ) -> Result<()> {
        let (basis, w, pitch) = (
            work.pointer(basis),
            work.pointer(w),
            work.store.shape.pitch(),
        );
        let (count, line) = (count as u32, line.index() as u32);
        work.sweep(
            "solver_expand",
            &[&basis, &pitch, &count, &w, &line, &(step as u32)],
        )
    }

    fn import(&self, work: &mut Work, block: Block, from: Span<f64>, to: Vector) -> Result<()> {
        let from = ByValue(Columns::of(work.matrix, block, from));
        work.sweep("solver_import", &[&from, &work.pointer(to)])
    }

    fn measure(&self, work: &mut Work, of: &Measurement) -> Result<()> {
        let b = ByValue(Columns::of(work.matrix, of.block, of.b));
        let (x, ax) = of.product.unzip();
        let [x, ax, r] = [x, ax, Some(of.r)].map(|vector| work.pointer(vector));
        let (rule, orders, subject) = (ByValue(*of.rule), ByValue(*of.orders), of.subject as u32);
        work.sweep(
            "solver_measure",
            &[&rule, &orders, &subject, &b, &x, &ax, &r],
        )
    }

    fn export(
        &self,
        work: &mut Work,
        rule: &Rule,
        proposal: &Proposal,
        block: Block,
        out: SpanMut<f64>,
    ) -> Result<()> {
        let out = ByValue(Columns::of(work.matrix, block, out.span()));
        let vectors = [
            proposal.start,
            Some(proposal.d),
            proposal.owed,
            Some(proposal.trial),
        ];
        let [start, d, owed, trial] = vectors.map(|vector| work.pointer(vector));
        work.sweep(
            "solver_export",
            &[&ByValue(*rule), &start, &d, &owed, &trial, &out],
        )
    }

    fn estimate_condition(&self, work: &mut Work) -> Result<()> {
        work.launch(
            "solver_condition",
            Launch::new(work.store.shape.width, 32),
            &[],
        )
    }

    fn has_ended(&self, _: &Work) -> bool {
        false
    }

    fn invert_diagonal(
        &self,
        call: &Call,
        matrix: &Matrix,
        inversion: Inversion,
        out: SpanMut<f64>,
    ) -> Result<()> {
        let (inversion, rows) = (inversion.argument(matrix), out.len() as u32);
        call.launch(
            "solver_jacobi",
            Launch::each(out.len()),
            &[&inversion, &rows, &out],
        )
    }

    fn invert_blocks(
        &self,
        call: &Call,
        matrix: &Matrix,
        inversion: Inversion,
        sign: f64,
        out: Blocks,
    ) -> Result<()> {
        let (csr, inversion) = (matrix.csr.view(), inversion.argument(matrix));
        let Blocks {
            side,
            starts,
            columns,
            values,
        } = out;
        call.launch(
            "solver_block_jacobi",
            Launch::each(matrix.csr.rows.div_ceil(side)),
            &[
                &csr,
                &inversion,
                &sign,
                &(side as u32),
                &starts,
                &columns,
                &values,
            ],
        )
    }

    fn noise(&self, call: &Call, out: SpanMut<f64>) -> Result<()> {
        call.launch("solver_noise", Launch::each(out.len()), &[&out, &out.len()])
    }

    fn find_non_finite(&self, call: &Call, values: Span<f64>, first: SpanMut<u64>) -> Result<()> {
        let shape = Launch::each(values.len());
        call.launch(
            "solver_find_non_finite",
            shape,
            &[&values, &values.len(), &first],
        )
    }
}
