//! Which inputs go through the cache, and how its answers mix with the broker's.

use pitchin_core::limits::BLOB_BYTES;

use super::*;

fn piece(index: u64) -> std::ops::Range<u64> {
    index * BLOB_BYTES..(index + 1) * BLOB_BYTES
}

fn identify(index: u64) -> FromWorker {
    FromWorker::Identify(PLAN, Slice { buffer: TABLE, bytes: piece(index) })
}

fn hash(index: u8) -> BlobHash {
    BlobHash([index; 32])
}

/// A worker with a lease that needs a table of two blobs.
fn leased(cache_bytes: u64) -> Rig {
    let mut rig = Rig::caching(cache_bytes, 100, 4, 2 * BLOB_BYTES);
    rig.receive(ToWorker::Lease(lease(1, 0..10)));
    rig.orders.clear();
    rig
}

impl Rig {
    fn recalled(&mut self, index: u8, is_there: bool) {
        let bytes = is_there.then(|| vec![0; BLOB_BYTES as usize].into());
        self.act(|worker, now| worker.handle_recalled(hash(index), bytes, now));
    }

    /// The orders, without their bytes.
    fn outline(&mut self) -> Vec<String> {
        let outline = self.orders.drain(..).map(|order| match order {
            Action::Command(_, Command::Data { buffer, offset, .. }) => {
                format!("data {buffer} {}", offset / BLOB_BYTES)
            }
            Action::Command(_, Command::Run(_)) => "run".into(),
            Action::Recall(hash, BLOB_BYTES) => format!("recall {}", hash.0[0]),
            Action::Keep(_) => "keep".into(),
            other => panic!("{other:?}"),
        });
        outline.collect()
    }
}

#[test]
fn a_miss_is_fetched_and_kept_and_a_hit_behind_it_waits_its_turn() {
    let mut rig = leased(64 * MIB);
    rig.has_sent(&[identify(0), identify(1), fetch(ROWS, 0..40)]);
    [0, 1].into_iter().for_each(|index| rig.receive(ToWorker::Identity(Some(hash(index)))));
    rig.data(40);
    rig.recalled(0, false);
    rig.recalled(1, true);
    assert_eq!(rig.outline(), ["recall 0", "recall 1"]);
    rig.has_sent(&[fetch(TABLE, piece(0))]);
    rig.data(BLOB_BYTES);
    assert_eq!(rig.outline(), ["keep", "data 1 0", "data 1 1", "data 0 0", "run"]);
}

#[test]
fn a_small_input_and_what_outgrows_the_cache_are_fetched_at_once() {
    let mut rig = Rig::caching(64 * MIB, 100, 4, 1000);
    rig.receive(ToWorker::Lease(lease(1, 0..10)));
    rig.has_sent(&[fetch(TABLE, 0..1000), fetch(ROWS, 0..40)]);
    leased(BLOB_BYTES).has_sent(&[identify(0), fetch(TABLE, piece(1)), fetch(ROWS, 0..40)]);
}

#[test]
fn a_blob_with_no_name_is_fetched_and_questions_outlast_a_connection() {
    let mut rig = leased(64 * MIB);
    rig.receive(ToWorker::Identity(None));
    rig.sent.clear();
    rig.disconnect();
    rig.connect();
    let held = register(&[lease(1, 0..10)]);
    rig.has_sent(&[held, fetch(TABLE, piece(0)), identify(1), fetch(ROWS, 0..40)]);
    rig.data(BLOB_BYTES);
    assert_eq!(rig.outline(), ["data 1 0"]);
}
