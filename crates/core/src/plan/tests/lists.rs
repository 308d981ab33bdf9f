//! Plans for kernels that append.

use super::*;
use crate::{reflection::Appending, spec::Append};

/// Appends to `hits`, which has room for 100, at the places that `count` hands out.
fn search(limit: Option<u32>) -> Sketch {
    let sketch = sketch([64, 1, 1]).writes("hits", &[100]).writes("count", &[]).grid(&[640]);
    let mut sketch = sketch.last(|count| count.ty = WORD);
    let folds = vec![Fold { offset: 0, arrays: Vec::new(), op: FoldOp::Add, signed: false }];
    sketch.kernel.appends.push(Appending { list: 0, counter: 1, offset: 0, limit, folds });
    sketch
}

impl Sketch {
    fn append(self, list: &str, counter: &str, stop_after: Option<u64>) -> Self {
        let append = Append { list: list.into(), counter: counter.into(), stop_after };
        self.pipeline(|pipeline| pipeline.append = Some(append))
    }
}

#[test]
fn each_task_has_a_whole_list_with_keys_and_a_counter_of_its_own() {
    let plan = search(Some(100)).append("hits", "count", None).plan();
    let [hits, count, failures] = &plan.buffers[..] else { panic!("{plan:?}") };
    assert_eq!((plan.items, &hits.role), (10, &Role::Append { keyed: true, numbered: false }));
    assert_eq!((hits.cell_bytes(&(3..4)), hits.entry_bytes()), (100 * 32, 4));
    assert!(matches!(count.role, Role::Reduce(_)) && failures.role == Role::Failures);
}

#[test]
fn a_list_that_a_task_could_tell_from_the_whole_is_filled_in_one_piece() {
    let plan = search(Some(99)).append("hits", "count", None).plan();
    assert_eq!(
        (plan.items, &plan.buffers[0].role),
        (1, &Role::Append { keyed: false, numbered: false })
    );
    assert!(plan.notices[0].starts_with("k.wgsl:7: `hits` is used for more than appending"));
}

#[test]
fn rounds_that_append_keep_their_order_in_one_piece() {
    let sketch = search(None).append("hits", "count", None);
    let plan = sketch.pipeline(|it| (it.groups[0].repeat, it.items) = (3, Some(5))).plan();
    assert_eq!(
        (plan.items, &plan.buffers[0].role),
        (1, &Role::Append { keyed: false, numbered: false })
    );
}

#[test]
fn a_kernel_that_appends_unasked_is_told_the_flag() {
    let plan = search(None).stating("hits", |hits| hits.shape = Some(vec![7])).plan();
    assert!(plan.notices[0].contains("--append hits=count is not given"), "{plan:?}");
}

#[test]
fn a_list_that_cannot_be_is_told_why() {
    let hits = |stop_after| search(None).append("hits", "count", stop_after);
    let cases = [
        (hits(None).stating("hits", |it| it.shape = None), "it needs a size: --shape hits=N"),
        (hits(None).stating("count", |it| it.input = true), "`count` is given a value"),
        (search(None).append("count", "count", None), "`count` cannot be a list"),
        (search(None).append("hits", "hits", None), "`hits` cannot be a counter"),
        (search(None).append("hits", "count.n", None), "`count.n` is not a member"),
        (hits(Some(0)), "--stop-after must be at least 1"),
        (hits(Some(101)), "--shape hits=101"),
        (hits(Some(3)).writes("seen", &[]), "some items never run, so `seen` has no result"),
    ];
    for (sketch, expected) in cases {
        let error = sketch.error().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
