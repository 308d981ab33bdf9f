//! Picks what goes into each submission of a batch. A CPU gets it all at once; a GPU gets *rounds*
//! of a few slices, between which the host sees how long they took and whether fuel ran out.

use std::{collections::HashMap, ops::Range};

use bytes::{Bytes, BytesMut};
use pitchin_kernel::abi::MOST_FUEL;

use super::{
    batch::{Batch, Holds, Launch},
    throttle::Ration,
};

/// The most slices in a round.
const SLICES: usize = 32;
/// The parameters that a round may need beyond its batch's: a slice may begin and end in the middle
/// of a dispatch.
pub(super) const EXTRA_PARAMETERS: u64 = 2 * SLICES as u64;

/// How far a batch has been submitted: a position in its sequence, and a workgroup there.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Cursor(usize, u64);

/// The dispatches of one submission.
#[derive(Default)]
pub(super) struct Round {
    pub(super) span: Range<Cursor>,
    pub(super) is_last: bool,
    pub(super) launches: Vec<Launch>,
    /// The positions of those, in order, and where in that list each slice but the first begins.
    pub(super) sequence: Vec<usize>,
    pub(super) cuts: Vec<usize>,
    /// What the column of parameters begins with.
    pub(super) parameters: Bytes,
    /// For each pass, its waves and its fuel.
    pub(super) waves: Vec<f64>,
    pub(super) fuel: Vec<u32>,
}

impl Ration {
    /// For a device that needs no slices.
    pub(super) const UNLIMITED: Self =
        Self { width: u64::MAX, of_slice: 0.0, of_round: 0.0, fuel: MOST_FUEL };
}

impl Round {
    /// The round that goes on from `start`. Within `careful` it is a single wave.
    pub(super) fn new(
        batch: &Batch,
        rations: &[Ration],
        start: Cursor,
        careful: &Range<Cursor>,
    ) -> Self {
        let (waves, fuel) = rations.iter().map(|ration| (0.0, ration.fuel)).unzip();
        let mut round = Self { span: start..start, waves, fuel, ..Self::default() };
        let (mut parameters, pitch) = (BytesMut::new(), batch.columns[&Holds::Parameters].pitch);
        // A dispatch that is repeated, or that the items of an each job share, is written once.
        let (mut cells, mut launches) = (HashMap::new(), HashMap::new());
        let (mut slice_room, mut round_room) = (1.0, 1.0);
        while let Cursor(position, first) = round.span.end
            && let Some(&planned) = batch.sequence.get(position)
            && round_room > 0.0
        {
            let Launch { piece, pass, parameters: index, .. } = batch.launches[planned];
            let (whole, ration) = (&batch.dispatches[index], rations[pass]);
            let is_careful = careful.contains(&round.span.end);
            if !round.sequence.is_empty() {
                let is_full = slice_room < ration.of_slice;
                if is_careful || (is_full && round.cuts.len() + 1 == SLICES) {
                    break;
                } else if is_full
                    || (round.pieces().end - 1) / batch.slice_pieces < piece / batch.slice_pieces
                {
                    round.cuts.push(round.sequence.len());
                    slice_room = 1.0;
                }
            }

            let waves = if is_careful { 1 } else { (slice_room / ration.of_slice) as u64 };
            let part = whole.slice(first, waves.max(1).saturating_mul(ration.width), ration.fuel);
            let (size, workgroups) = (part.size(), part.workgroups);
            let cell = *cells.entry((index, first, size)).or_insert_with(|| {
                let cell = parameters.len() / pitch as usize;
                parameters.extend(part.parameters);
                parameters.resize((cell + 1) * pitch as usize, 0);
                cell
            });
            round.sequence.push(*launches.entry((planned, cell)).or_insert_with(|| {
                round.launches.push(Launch { piece, pass, workgroups, parameters: cell });
                round.launches.len() - 1
            }));

            let (waves, is_whole) =
                (size.div_ceil(ration.width) as f64, first + size == whole.size());
            round.waves[pass] += waves;
            round.span.end =
                if is_whole { Cursor(position + 1, 0) } else { Cursor(position, first + size) };
            slice_room = if is_whole { slice_room - waves * ration.of_slice } else { 0.0 };
            round_room = if is_careful { 0.0 } else { round_room - waves * ration.of_round };
        }
        Self {
            is_last: round.span.end.0 == batch.sequence.len(),
            parameters: parameters.freeze(),
            ..round
        }
    }

    /// The pieces that it works on.
    pub(super) fn pieces(&self) -> Range<usize> {
        let ends = self.launches.first().zip(self.launches.last());
        ends.map_or(0..0, |(first, last)| first.piece..last.piece + 1)
    }

    /// The bytes that are read back of each column: all that is wanted after the last round, and
    /// after another only the statuses of its pieces.
    pub(super) fn reads(&self, batch: &Batch) -> Vec<(Holds, Range<u64>)> {
        let (mut reads, pieces) = (Vec::new(), self.pieces());
        for (&holds, column) in batch.columns.iter().filter(|(_, column)| column.read_back) {
            let start = |piece| column.cell(piece).start;
            if self.is_last {
                reads.push((holds, 0..column.bytes()));
            } else if holds == Holds::Status {
                reads.push((holds, start(pieces.start)..start(pieces.end)));
            } else if column.prefix > 0 {
                reads
                    .extend(pieces.clone().map(|it| (holds, start(it)..start(it) + column.prefix)));
            }
        }
        reads
    }
}
