//! The least-squares steps on the CPU.

use super::*;
use crate::spline::Outside;
use crate::spline::axis::{Knots, Ruler, Standing};
use rayon::prelude::*;
use std::array::from_fn;

const TASK: usize = 1 << 10;

pub(super) struct Cpu;

impl Steps for Cpu {
    fn products_a_slice(&self) -> usize {
        rayon::current_num_threads() << 24
    }

    fn locate(&self, _: &Call, given: &Given, cells: SpanMut<u64>) -> Result<Faults> {
        let values = given.values.span().host().par_chunks(given.mesh.components);
        let (rulers, columns) = (given.lattice.rulers(), given.points.columns());
        let locate = |(i, (cell, values)): (usize, (&mut u64, &[f64]))| {
            let (mut faults, mut is_undefined) = (Faults::default(), false);
            *cell = 0;
            for (a, (ruler, column)) in rulers.iter().zip(&columns).enumerate() {
                let (x, standing) = ruler.axis.bring_inside(column.at(i), Outside::Error);
                is_undefined |= standing == Standing::Undefined;
                if standing == Standing::Beyond && faults.beyond.count == 0 {
                    faults.beyond = Tally::of(i, a);
                }
                *cell = *cell * ruler.axis.cells() as u64 + ruler.find_cell(x) as u64;
            }
            let is_weight = (0.0..f64::INFINITY).contains(&given.weight(i));
            let soundness = [
                !is_undefined,
                is_weight,
                values.iter().all(|y| y.is_finite()),
            ];
            if let Some(fault) = soundness.iter().position(|is_sound| !is_sound) {
                faults.invalid = Tally::of(i, fault);
            }
            faults
        };
        let samples = cells.into_host().par_iter_mut().zip(values).enumerate();
        let both = |a: Faults, b: Faults| Faults {
            beyond: a.beyond.and(b.beyond),
            invalid: a.invalid.and(b.invalid),
        };
        Ok((samples.with_min_len(TASK).map(locate)).reduce(Faults::default, both))
    }

    fn tabulate(
        &self,
        _: &Call,
        given: &Given,
        cells: &Buffer<u64>,
        gauss: Gauss,
        tables: &mut Tables,
    ) -> Result<()> {
        let (rulers, columns) = (given.lattice.rulers(), given.points.columns());
        let (order, padded) = (tables.order.host(), RANK - rulers.len());
        sparse::tabulate(&mut tables.starts, |cell| {
            cells.host().partition_point(|&of| of < cell as u64) as u32
        });
        sparse::tabulate(&mut tables.samples, |s| {
            let (i, mut basis) = (order[s] as usize, [[1.0; WIDTH]; RANK]);
            for (a, (ruler, column)) in rulers.iter().zip(&columns).enumerate() {
                let (x, degree) = (column.at(i), ruler.axis.degree());
                let all = ruler.around(degree, ruler.find_cell(x), x).basis(degree, 0);
                basis[padded + a].copy_from_slice(&all[..WIDTH]);
            }
            let weight = given.weight(i);
            Sample { basis, weight }
        });
        let sides = rulers.iter().zip(&given.mesh.sides[padded..]);
        let all = sides.flat_map(|(ruler, side)| {
            (0..side.length).map(move |i| integrate_products(ruler, side, &gauss, i))
        });
        (tables.products.host_mut().iter_mut().zip(all)).for_each(|(slot, sums)| *slot = sums);
        Ok(())
    }

    fn assemble(
        &self,
        _: &Call,
        (given, tables): (&Given, &Tables),
        rows: Range<usize>,
        equations: &mut Equations,
    ) -> Result<()> {
        let (mesh, indptr) = (&given.mesh, equations.indptr.host_mut());
        let start = indptr[rows.start] as usize;
        let mut indices = &mut equations.indices.host_mut()[start..];
        let mut data = &mut equations.data.host_mut()[start..];
        let sides =
            equations.sides.host_mut()[rows.start * mesh.components..].chunks_mut(mesh.components);
        let parts = rows.zip(sides).map(|(index, sides)| {
            let row = Row::new(mesh, index);
            let length = row.counts.iter().product::<i32>();
            indptr[index + 1] = indptr[index] + length;
            let own = ..length as usize;
            let entries = indices.split_off_mut(own).zip(data.split_off_mut(own));
            (row, entries.expect("the entries were counted"), sides)
        });
        Vec::from_iter(parts)
            .into_par_iter()
            .for_each(|(row, (indices, data), sides)| {
                row.write_penalty(tables.products.host(), indices, data);
                row.add_samples(tables, given.values.span().host(), data, sides);
            });
        Ok(())
    }
}

impl Given<'_> {
    fn weight(&self, i: usize) -> f64 {
        self.weights.as_ref().map_or(1.0, |w| w.span().host()[i])
    }
}

fn integrate_products(ruler: &Ruler, side: &Side, gauss: &Gauss, i: i32) -> Products {
    let (degree, mut sums) = (side.degree as usize, Products::default());
    for cell in side.cells_under(i) {
        let (cell, own) = (cell as usize, (i - cell) as usize);
        let (start, end) = (ruler.knots[cell + degree], ruler.knots[cell + degree + 1]);
        for (x, share) in gauss.over(start, end) {
            let orders = [0, 1, 2].map(|order| ruler.around(degree, cell, x).basis(degree, order));
            for (j, sums) in sums[WIDTH - 1 - own..][..=degree].iter_mut().enumerate() {
                (sums.iter_mut().zip(&orders)).for_each(|(sum, b)| *sum += share * (b[own] * b[j]));
            }
        }
    }
    sums
}

/// One row of the matrix, whose columns are a box of coefficients around the row's own.
struct Row<'a> {
    mesh: &'a Mesh,
    at: [i32; RANK],
    firsts: [i32; RANK],
    counts: [i32; RANK],
}

/// The places in a box of this size, in C order.
fn places([a, b, c]: [i32; RANK]) -> impl Iterator<Item = [i32; RANK]> {
    (0..a * b * c).map(move |e| [e / c / b, e / c % b, e % c])
}

impl<'a> Row<'a> {
    fn new(mesh: &'a Mesh, index: usize) -> Self {
        let (index, [_, b, c]) = (index as i32, mesh.sides.map(|side| side.length));
        let at = [index / c / b, index / c % b, index % c];
        let cells: [_; RANK] = from_fn(|a| mesh.sides[a].cells_under(at[a]));
        Self {
            mesh,
            at,
            firsts: from_fn(|a| *cells[a].start()),
            counts: from_fn(|a| cells[a].end() - cells[a].start() + mesh.sides[a].degree + 1),
        }
    }

    fn write_penalty(&self, products: &[Products], indices: &mut [i32], data: &mut [f64]) {
        for (place, (column, entry)) in places(self.counts).zip(indices.iter_mut().zip(data)) {
            // The terms of the penalty so far, by how many derivatives they have taken.
            let (mut none, mut one, mut two) = (1.0, 0.0, 0.0);
            *column = 0;
            for (a, side) in self.mesh.sides.iter().enumerate() {
                let (own, other) = (self.at[a], self.firsts[a] + place[a]);
                *column = *column * side.length + other;
                if side.first_products >= 0 {
                    let neighbour = (other - own + WIDTH as i32 - 1) as usize;
                    let g = products[(side.first_products + own) as usize][neighbour];
                    two = two * g[0] + 2.0 * one * g[1] + none * g[2];
                    (none, one) = (none * g[0], one * g[0] + none * g[1]);
                }
            }
            *entry = self.mesh.smoothing * two;
        }
    }

    fn add_samples(&self, tables: &Tables, values: &[f64], data: &mut [f64], sides: &mut [f64]) {
        let (mesh, starts) = (&self.mesh.sides, tables.starts.host());
        let (widths, counts) = (
            mesh.map(|s| s.degree as usize + 1),
            self.counts.map(|n| n as usize),
        );
        sides.fill(0.0);
        for place in places(from_fn(|a| self.counts[a] - mesh[a].degree)) {
            let cell: [_; RANK] = from_fn(|a| self.firsts[a] + place[a]);
            let index =
                ((cell[0] * mesh[1].cells() + cell[1]) * mesh[2].cells() + cell[2]) as usize;
            let [x, y, z] = place.map(|n| n as usize);
            for s in starts[index] as usize..starts[index + 1] as usize {
                let Sample { basis, weight } = &tables.samples.host()[s];
                let own: [_; RANK] = from_fn(|a| basis[a][(self.at[a] - cell[a]) as usize]);
                // Pairing the factors by axis keeps the matrix exactly symmetric.
                let [us, vs, ws] = from_fn(|a| basis[a].map(|other| own[a] * other));
                for (i, u) in us[..widths[0]].iter().enumerate() {
                    for (j, v) in vs[..widths[1]].iter().enumerate() {
                        let line = &mut data[((x + i) * counts[1] + y + j) * counts[2] + z..];
                        let terms = line.iter_mut().zip(&ws[..widths[2]]);
                        terms.for_each(|(entry, w)| *entry += weight * u * v * w);
                    }
                }
                let given = &values[tables.order.host()[s] as usize * sides.len()..];
                let share = weight * own[0] * own[1] * own[2];
                (sides.iter_mut().zip(given)).for_each(|(side, value)| *side += share * value);
            }
        }
    }
}
