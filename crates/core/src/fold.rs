//! The reduce role: each task starts from a neutral copy, and the copies are folded together.

use serde::{Deserialize, Serialize};

/// How the copies of one member combine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[expect(missing_docs, reason = "the variants are WGSL's atomics")]
pub enum FoldOp {
    Add,
    /// Addition in a kernel that also subtracts, so that a copy can stand for a negative amount.
    AddOrSubtract,
    Min,
    Max,
    And,
    Or,
    Xor,
}

/// One atomic member of a buffer, in every array element that holds it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fold {
    /// The byte offset of its first occurrence.
    pub offset: u32,
    /// The arrays around it, outermost first.
    pub arrays: Vec<Repeat>,
    /// How its copies combine.
    pub op: FoldOp,
    /// Whether it is an `atomic<i32>`.
    pub signed: bool,
}

/// An array around a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Repeat {
    /// The number of elements, or `None` for as many as fill the buffer.
    pub len: Option<u32>,
    /// The bytes from one element to the next.
    pub stride: u32,
}

impl Fold {
    /// Calls `visit` with the index of each of the member's words in a buffer of `words` words.
    fn for_each_word(&self, words: usize, visit: &mut impl FnMut(usize)) {
        fn walk(word: usize, arrays: &[Repeat], words: usize, visit: &mut impl FnMut(usize)) {
            match arrays.split_first() {
                None if word < words => visit(word),
                None => {}
                Some((array, inner)) => (word..words)
                    .step_by((array.stride as usize / 4).max(1))
                    .take(array.len.map_or(usize::MAX, |len| len as usize))
                    .for_each(|word| walk(word, inner, words, visit)),
            }
        }
        walk(self.offset as usize / 4, &self.arrays, words, visit);
    }

    fn neutral(&self) -> u32 {
        match (self.op, self.signed) {
            (FoldOp::Min, true) => i32::MAX.cast_unsigned(),
            (FoldOp::Max, true) => i32::MIN.cast_unsigned(),
            (FoldOp::Min | FoldOp::And, _) => u32::MAX,
            _ => 0,
        }
    }
}

/// Turns a zeroed buffer into the copy that a task starts from.
pub fn make_neutral(folds: &[Fold], buffer: &mut [u8]) {
    let (words, _) = buffer.as_chunks_mut::<4>();
    for fold in folds.iter().filter(|fold| fold.neutral() != 0) {
        fold.for_each_word(words.len(), &mut |word| words[word] = fold.neutral().to_le_bytes());
    }
}

/// What a submitter is told when a sum in the buffer `name` has wrapped around.
pub fn wrap_notice(name: &str) -> String {
    format!("a sum in `{name}` passed 32 bits and wrapped around, as on one GPU")
}

/// Folds copies onto a starting value. Sums are kept wide, to tell whether the result wraps.
#[derive(Debug)]
pub struct Folder {
    folds: Vec<Fold>,
    result: Vec<u8>,
    totals: Vec<i64>,
}

fn widen(word: [u8; 4], signed: bool) -> i64 {
    if signed { i32::from_le_bytes(word).into() } else { u32::from_le_bytes(word).into() }
}

impl Folder {
    /// Begins with the buffer's starting value.
    pub fn new(folds: &[Fold], start: Vec<u8>) -> Self {
        let (words, _) = start.as_chunks::<4>();
        let mut totals = vec![0; words.len()];
        for fold in folds {
            fold.for_each_word(words.len(), &mut |at| totals[at] = widen(words[at], fold.signed));
        }
        Self { folds: folds.into(), result: start, totals }
    }

    /// Folds in one task's copy, which is as long as the starting value.
    pub fn add(&mut self, copy: &[u8]) {
        let (words, _) = copy.as_chunks::<4>();
        for fold in &self.folds {
            let signed = fold.signed || fold.op == FoldOp::AddOrSubtract;
            fold.for_each_word(self.totals.len(), &mut |at| {
                let (total, value) = (self.totals[at], widen(words[at], signed));
                self.totals[at] = match fold.op {
                    FoldOp::Add | FoldOp::AddOrSubtract => total.wrapping_add(value),
                    FoldOp::Min => total.min(value),
                    FoldOp::Max => total.max(value),
                    FoldOp::And => total & value,
                    FoldOp::Or => total | value,
                    FoldOp::Xor => total ^ value,
                };
            });
        }
    }

    /// The folded buffer, and whether a sum in it wrapped around.
    pub fn finish(mut self) -> (Vec<u8>, bool) {
        let (words, _) = self.result.as_chunks_mut::<4>();
        let mut wrapped = false;
        for fold in &self.folds {
            fold.for_each_word(words.len(), &mut |at| {
                words[at] = (self.totals[at] as u32).to_le_bytes();
                wrapped |= widen(words[at], fold.signed) != self.totals[at];
            });
        }
        (self.result, wrapped)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    fn fold_one(op: FoldOp, start: u32, copies: &[u32]) -> (Vec<u8>, bool) {
        let folds = [Fold { offset: 0, arrays: vec![], op, signed: false }];
        let mut folder = Folder::new(&folds, bytes(&[start]));
        copies.iter().for_each(|&copy| folder.add(&bytes(&[copy])));
        folder.finish()
    }

    #[test]
    fn members_of_an_array_of_structs_fold_apart_and_the_rest_is_kept() {
        let arrays = vec![Repeat { len: None, stride: 12 }];
        let folds = [
            Fold { offset: 0, arrays: arrays.clone(), op: FoldOp::Min, signed: true },
            Fold { offset: 8, arrays, op: FoldOp::Add, signed: false },
        ];
        let mut neutral = vec![0; 24];
        make_neutral(&folds, &mut neutral);
        assert_eq!(neutral, bytes(&[0x7fff_ffff, 0, 0, 0x7fff_ffff, 0, 0]));

        let mut folder = Folder::new(&folds, bytes(&[5, 77, 1, 5, 88, 2]));
        folder.add(&neutral);
        folder.add(&bytes(&[u32::MAX, 9, 10, 6, 9, 20]));
        assert_eq!(folder.finish(), (bytes(&[u32::MAX, 77, 11, 5, 88, 22]), false));
    }

    #[test]
    fn only_a_sum_that_leaves_its_type_counts_as_wrapped() {
        assert_eq!(fold_one(FoldOp::Add, 1, &[u32::MAX, 2]), (bytes(&[2]), true));
        let minus_one = u32::MAX;
        assert_eq!(fold_one(FoldOp::AddOrSubtract, 0, &[minus_one, 3]), (bytes(&[2]), false));
        assert_eq!(fold_one(FoldOp::AddOrSubtract, 0, &[minus_one]), (bytes(&[u32::MAX]), true));
    }
}
