//! A halo exchange: `cargo run --release --example tagged -- [--ranks N]`.
//!
//! Each of N processes owns some rows of a grid that wraps around. In every step it swaps its edge
//! rows with its neighbours, and mixes each cell with the four beside it. Rank 0 then gathers the
//! grid, and compares it with what one process computes alone.

#![forbid(unsafe_code)]

use std::process::{Child, Command, ExitCode};
use std::time::Duration;

use clap::{Parser, value_parser};
use wharfage::tagged::{Endpoint, Filter, Parts, Peer};
use wharfage::urma::Context;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const PATIENCE: Duration = Duration::from_secs(60);
// The tags. A halo's also has its step, from bit 8 up.
const UPWARDS: u64 = 0;
const DOWNWARDS: u64 = 1;
const RESULT: u64 = 2;

/// Runs a halo exchange among processes, and checks the result.
#[derive(Parser)]
#[command(name = "tagged")]
struct Job {
    /// How many processes
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u32).range(1..=256))]
    ranks: u32,
    /// Rows for each process
    #[arg(long, default_value_t = 16, value_parser = value_parser!(u32).range(1..))]
    rows: u32,
    /// Cells in a row, of one byte each
    #[arg(long, default_value_t = 4096, value_parser = value_parser!(u32).range(1..))]
    width: u32,
    /// How many exchanges
    #[arg(long, default_value_t = 100)]
    steps: u32,
    #[arg(long, hide = true, default_value_t = 0)]
    rank: u32,
    /// The process id of rank 0, which makes the names unique
    #[arg(long, hide = true, default_value_t = std::process::id())]
    leader: u32,
}

/// One step for `cells`, between the rows `above` and `below` them.
fn mix(above: &[u8], cells: &[u8], below: &[u8]) -> Vec<u8> {
    let (width, all) = (above.len(), [above, cells, below].concat());
    let cell = |at: usize| {
        let (row, column) = (at - at % width, at % width);
        let (left, right) = (row + (column + width - 1) % width, row + (column + 1) % width);
        let near = [at - width, left, at, right, at + width];
        near.iter().fold(1u8, |sum, &at| sum.wrapping_mul(5).wrapping_add(all[at].rotate_left(3)))
    };
    (width..width + cells.len()).map(cell).collect()
}

impl Job {
    fn name(&self, rank: u32) -> String {
        format!("halo-{}-{}", self.leader, rank % self.ranks)
    }

    fn first_cells(&self, rank: u32) -> Vec<u8> {
        let mut cells = vec![0; self.rows as usize * self.width as usize];
        fastrand::Rng::with_seed(rank.into()).fill(&mut cells);
        cells
    }

    /// This rank's cells after all steps.
    fn exchange(&self, endpoint: &mut Endpoint, up: Peer, down: Peer) -> Result<Vec<u8>> {
        let (mut cells, width) = (self.first_cells(self.rank), self.width as usize);
        let (mut above, mut below) = (Parts::from(vec![0; width]), Parts::from(vec![0; width]));
        for step in (0..self.steps).map(|step| u64::from(step) << 8) {
            let top = endpoint.post_recv(Filter::tag(step | DOWNWARDS).from(up), above, 0)?;
            let bottom = endpoint.post_recv(Filter::tag(step | UPWARDS).from(down), below, 0)?;
            endpoint.send(up.tag(step | UPWARDS), &cells[..width], PATIENCE)?;
            endpoint.send(down.tag(step | DOWNWARDS), &cells[cells.len() - width..], PATIENCE)?;
            above = endpoint.wait_for(top, PATIENCE)?.into_result()?.buffers;
            below = endpoint.wait_for(bottom, PATIENCE)?.into_result()?.buffers;
            cells = mix(&above[0], &cells, &below[0]);
        }
        Ok(cells)
    }

    fn run_rank(&self) -> Result {
        let mut endpoint = Endpoint::listen(&Context::open()?, &self.name(self.rank))?;
        let up = endpoint.peer(&self.name(self.rank + self.ranks - 1))?;
        let down = endpoint.peer(&self.name(self.rank + 1))?;
        let cells = self.exchange(&mut endpoint, up, down)?;
        let leader = endpoint.peer(&self.name(0))?;
        endpoint.send(leader.tag(RESULT), &cells, PATIENCE)?;
        let mut grid = vec![0; if self.rank == 0 { self.ranks as usize * cells.len() } else { 0 }];
        for (rank, rows) in (0..).zip(grid.chunks_mut(cells.len())) {
            let peer = endpoint.peer(&self.name(rank))?;
            endpoint.recv(Filter::tag(RESULT).from(peer), rows, PATIENCE)?;
        }
        endpoint.close_timeout(PATIENCE)?;
        if self.rank == 0 { self.check(&grid) } else { Ok(()) }
    }

    fn check(&self, grid: &[u8]) -> Result {
        let width = self.width as usize;
        let mut alone: Vec<u8> = (0..self.ranks).flat_map(|rank| self.first_cells(rank)).collect();
        for _ in 0..self.steps {
            alone = mix(&alone[alone.len() - width..], &alone, &alone[..width]);
        }
        if grid != alone {
            return Err("the grid differs from that of one process".into());
        }
        let Self { ranks, steps, .. } = self;
        println!("{ranks} ranks, {steps} steps: all {} cells are right", grid.len());
        Ok(())
    }

    fn start(&self, rank: u32) -> Result<Child> {
        let own = [format!("--rank={rank}"), format!("--leader={}", self.leader)];
        Ok(Command::new(std::env::current_exe()?)
            .args(std::env::args().skip(1))
            .args(own)
            .spawn()?)
    }

    fn run(&self) -> Result {
        let others = if self.rank == 0 { 1..self.ranks } else { 0..0 };
        let others: Vec<Child> = others.map(|rank| self.start(rank)).collect::<Result<_>>()?;
        // If one fails, the receives that name it do too, and so all the others end.
        let mut result = self.run_rank();
        for mut other in others {
            if !other.wait()?.success() {
                result = result.and(Err("another rank failed".into()));
            }
        }
        result
    }
}

fn main() -> ExitCode {
    let job = Job::parse();
    let result = job.run().inspect_err(|error| eprintln!("tagged: rank {}: {error}", job.rank));
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
