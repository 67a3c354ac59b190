//! Renumbering a matrix whose neighbouring rows read scattered parts of x.
//!
//! Nodes gather into nested clusters. In each round a third of the clusters are hosts, and every
//! other cluster joins the host at the end of one of its edges. The edge is drawn by a hash, so a
//! host with which it shares a wide border is the likeliest. A stable sort by cluster after each
//! round leaves every cluster, at every scale, in one piece. On meshes this is as local as reverse
//! Cuthill-McKee, and it takes a fixed number of passes whatever the graph's diameter.

use super::pattern::{Pattern, WARP};
use super::shuffle::{CPU_GRAIN, count_upwards, sort, tabulate};
use crate::device::{Arg, Buffer, ByValue, Call, Launch, Span};
use crate::error::Result;
use bytemuck::{Pod, Zeroable};
use rayon::prelude::*;
use std::collections::HashSet;

/// With fewer rows, all of x stays in the nearest caches.
const LEAST_ROWS: usize = 1 << 16;
/// With shorter rows, renumbering x and y costs more than it saves.
const LEAST_MEAN_LENGTH: usize = 3;
/// Cache lines for each read of x: about 1 in a random numbering, and 0.5 in a good one of a mesh.
const SCATTERED: f64 = 0.65;
/// A new numbering is kept if it leaves at most this share of the lines.
const WORTHWHILE: f64 = 0.8;
const ROUNDS: u32 = 12;
const SAMPLED_SLICES: usize = 509;
const MOST_NEIGHBOURS: usize = 32;
const NODES_PER_LINE: usize = 16;

pub struct Numbering {
    /// The user's index of each internal one.
    pub order: Buffer<u32>,
    /// The internal index of each of the user's.
    pub rank: Buffer<u32>,
}

/// A better numbering, if there is one to be had. It keeps blocks of side `block_size` whole.
pub fn improve(call: &Call, pattern: &Pattern, block_size: usize) -> Result<Option<Numbering>> {
    let rows = pattern.rows;
    if rows != pattern.cols || rows < LEAST_ROWS || pattern.entries() < LEAST_MEAN_LENGTH * rows {
        return Ok(None);
    }
    let graph = Graph {
        pattern,
        nodes: rows / block_size,
        side: block_size,
    };
    let before = graph.lines_per_read(call, None)?;
    if before < SCATTERED {
        return Ok(None);
    }
    let numbering = graph.expand(call, &graph.cluster(call)?)?;
    let after = graph.lines_per_read(call, Some(&numbering))?;
    Ok((after <= WORTHWHILE * before).then_some(numbering))
}

/// A matrix as a graph whose nodes are its blocks.
struct Graph<'a> {
    pattern: &'a Pattern,
    nodes: usize,
    side: usize,
}

/// As `Graph` in `kernels/sparse_analysis.cu`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct GraphView([u64; 2], [u32; 4]);

impl Graph<'_> {
    fn view(&self) -> ByValue<GraphView> {
        let arrays = [&self.pattern.starts, &self.pattern.columns].map(|array| array.address());
        let sizes = [self.nodes, self.side, MOST_NEIGHBOURS, NODES_PER_LINE];
        ByValue(GraphView(arrays, sizes.map(|size| size as u32)))
    }

    fn neighbours(&self, node: usize) -> impl Iterator<Item = usize> {
        let blocks = self.pattern.row(node * self.side).chunks_exact(self.side);
        (blocks.take(MOST_NEIGHBOURS)).map(|block| (block[0] / self.side as u32) as usize)
    }

    /// How many cache lines 32 neighbouring rows touch with each of their reads, on average.
    fn lines_per_read(&self, call: &Call, numbering: Option<&Numbering>) -> Result<f64> {
        let samples = SAMPLED_SLICES.min(self.nodes / WARP);
        let order = numbering.map(|numbering| numbering.order.span());
        let rank = numbering.map(|numbering| numbering.rank.span());
        let [reads, lines] = if call.gpu().is_some() {
            let counts = call.zeros::<[u32; 2]>(1)?;
            let args: [&dyn Arg; _] = [&self.view(), &order, &rank, &samples, &counts];
            call.launch("ordering_count_lines", Launch::each(samples * WARP), &args)?;
            call.read_status(counts.span())?
        } else {
            let through = |map: Option<Span<u32>>, node: usize| {
                map.map_or(node, |map| {
                    map.host()[node * self.side] as usize / self.side
                })
            };
            (0..samples).fold([0, 0], |[reads, lines], sample| {
                let first = sample * (self.nodes / WARP) / samples * WARP;
                let touched: Vec<_> = (first..first + WARP)
                    .flat_map(|place| self.neighbours(through(order, place)).enumerate())
                    .map(|(step, node)| (step, through(rank, node) / NODES_PER_LINE))
                    .collect();
                let distinct = touched.iter().collect::<HashSet<_>>().len();
                [reads + touched.len() as u32, lines + distinct as u32]
            })
        };
        Ok(f64::from(lines) / f64::from(reads.max(1)))
    }

    /// The nodes in their new order.
    fn cluster(&self, call: &Call) -> Result<Buffer<u32>> {
        let nodes = self.nodes;
        let mut order = count_upwards(call, nodes)?;
        let mut clusters = count_upwards(call, nodes)?;
        // A cluster that has chosen is gone, so its choice is never in a later round's way.
        let (mut choices, mut keys) = (call.zeros::<u64>(nodes)?, call.alloc::<u64>(nodes)?);
        for round in 0..ROUNDS {
            if call.gpu().is_some() {
                let args: [&dyn Arg; _] = [&self.view(), &clusters, &round, &choices];
                call.launch("ordering_choose_hosts", Launch::each(nodes), &args)?;
                let args: [&dyn Arg; _] = [&order, &nodes, &choices, &clusters, &keys];
                call.launch("ordering_join_hosts", Launch::each(nodes), &args)?;
            } else {
                tabulate(&mut keys, |node| {
                    self.choice_of(node, clusters.host(), round)
                });
                join_hosts(clusters.host_mut(), keys.host(), choices.host_mut());
                tabulate(&mut keys, |at| {
                    clusters.host()[order.host()[at] as usize].into()
                });
            }
            sort(call, &mut keys, &mut order, nodes as u64)?;
        }
        Ok(order)
    }

    /// The highest lot among a node's edges to hosts, above that host. Zero if there is none.
    fn choice_of(&self, node: usize, clusters: &[u32], round: u32) -> u64 {
        let round = u64::from(round);
        let is_host = |cluster| mix_bits(round << 32 | u64::from(cluster)).is_multiple_of(3);
        if is_host(clusters[node]) {
            return 0;
        }
        let choices = (0..).zip(self.neighbours(node)).map(|(k, neighbour)| {
            let lot = mix_bits((node as u64) << 32 | round << 16 | k) | 1;
            let other = clusters[neighbour];
            u64::from(is_host(other)) * (lot << 32 | u64::from(other))
        });
        choices.max().unwrap_or(0)
    }

    fn expand(&self, call: &Call, node_order: &Buffer<u32>) -> Result<Numbering> {
        let (rows, side) = (self.pattern.rows, self.side);
        let (mut order, mut rank) = (call.alloc(rows)?, call.alloc(rows)?);
        if call.gpu().is_some() {
            let args: [&dyn Arg; _] = [node_order, &rows, &(side as u32), &order, &rank];
            call.launch("ordering_expand_nodes", Launch::each(rows), &args)?;
        } else {
            let users = |i| node_order.host()[i / side] as usize * side + i % side;
            tabulate(&mut order, |i| users(i) as u32);
            (0..rows).for_each(|i| rank.host_mut()[users(i)] = i as u32);
        }
        Ok(Numbering { order, rank })
    }
}

fn join_hosts(clusters: &mut [u32], of_nodes: &[u64], choices: &mut [u64]) {
    for (&cluster, &choice) in clusters.iter().zip(of_nodes) {
        choices[cluster as usize] = choices[cluster as usize].max(choice);
    }
    (clusters.par_iter_mut().with_min_len(CPU_GRAIN)).for_each(|cluster| {
        if let choice @ 1.. = choices[*cluster as usize] {
            *cluster = choice as u32;
        }
    });
}

/// SplitMix64's finaliser, as in `kernels/sparse.cuh`.
fn mix_bits(bits: u64) -> u64 {
    let bits = (bits ^ bits >> 30).wrapping_mul(0xbf58476d1ce4e5b9);
    let bits = (bits ^ bits >> 27).wrapping_mul(0x94d049bb133111eb);
    bits ^ bits >> 31
}
