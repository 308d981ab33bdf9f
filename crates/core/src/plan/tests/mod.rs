//! Plans for kernels that are described, not compiled.

mod lists;
mod passes;
mod sweeps;

use std::time::Duration;

use proptest::prelude::*;

use super::*;
use crate::{
    JobSpec, Program, Reflection,
    fold::{Fold, FoldOp},
    layout::{Member, Scalar, Type},
    limits::{self, BLOB_BYTES},
    reflection::{Binding, Fault, FaultKind, Usage},
    spec::{BufferSpec, Pipeline, Work},
};

const WORD: Type = Type::Scalar(Scalar::U32);

/// A kernel and a job on it, described together. Each binding is first written on line 7.
#[derive(Clone)]
struct Sketch {
    spec: JobSpec,
    kernel: Reflection,
}

fn array(stride: u32) -> Type {
    Type::Array { element: Box::new(WORD), len: None, stride }
}

fn sketch(workgroup_size: [u32; 3]) -> Sketch {
    let program = Program { name: "k.wgsl".into(), ..Program::default() };
    Sketch {
        spec: JobSpec::dispatch(program, None, Default::default()),
        kernel: Reflection {
            entry: "main".into(),
            workgroup_size,
            one_dimensional: workgroup_size[1..] == [1, 1],
            features: Default::default(),
            workgroup_bytes: 0,
            bindings: Vec::new(),
            overrides: Vec::new(),
            appends: Vec::new(),
        },
    }
}

/// Reads `xs`, and writes `ys`, whose size is not stated.
fn map(len: u64) -> Sketch {
    sketch([64, 1, 1]).reads("xs", &[len]).writes("ys", &[])
}

impl Sketch {
    fn bind(mut self, name: &str, shape: &[u64], output: bool) -> Self {
        let usage = Usage { used: true, written: output.then_some(7), ..Usage::default() };
        let binding =
            Binding { name: name.into(), uniform: false, writable: output, ty: array(4), usage };
        let shape = (!shape.is_empty()).then(|| shape.to_vec());
        self.kernel.bindings.push(binding);
        let stated = BufferSpec { shape, input: !output, output, ..BufferSpec::default() };
        self.pipeline(|pipeline| drop(pipeline.buffers.insert(name.into(), stated)))
    }

    fn reads(self, name: &str, shape: &[u64]) -> Self {
        self.bind(name, shape, false)
    }

    fn writes(self, name: &str, shape: &[u64]) -> Self {
        self.bind(name, shape, true)
    }

    fn sums(self, name: &str, shape: &[u64]) -> Self {
        let sum = Fold { offset: 0, arrays: Vec::new(), op: FoldOp::Add, signed: false };
        self.writes(name, shape).last(|binding| binding.usage.folds = Some(vec![sum]))
    }

    fn last(mut self, change: impl FnOnce(&mut Binding)) -> Self {
        change(self.kernel.bindings.last_mut().unwrap());
        self
    }

    fn with(mut self, change: impl FnOnce(&mut JobSpec)) -> Self {
        change(&mut self.spec);
        self
    }

    fn pipeline(self, change: impl FnOnce(&mut Pipeline)) -> Self {
        self.with(|spec| match &mut spec.work {
            Work::Kernels(pipeline) => change(pipeline),
            Work::Command(_) => unreachable!("a sketch is of a kernel"),
        })
    }

    fn stating(self, name: &str, change: impl FnOnce(&mut BufferSpec)) -> Self {
        self.pipeline(|pipeline| change(pipeline.buffers.entry(name.into()).or_default()))
    }

    fn grid(self, axes: &[u64]) -> Self {
        self.pipeline(|pipeline| pipeline.groups[0].passes[0].grid = Some(axes.to_vec()))
    }

    fn plan(&self) -> Plan {
        Plan::new(&self.spec, std::slice::from_ref(&self.kernel)).unwrap()
    }

    fn error(&self) -> PlanError {
        Plan::new(&self.spec, std::slice::from_ref(&self.kernel)).unwrap_err()
    }
}

fn split(rows_per_item: u64, written: bool) -> Role {
    Role::Split { rows_per_item, written }
}

fn roles(plan: &Plan) -> Vec<Role> {
    plan.buffers.iter().map(|buffer| buffer.role.clone()).collect()
}

fn revise(plan: &mut Plan, kind: FaultKind, buffer: BufferIndex) -> Revision {
    plan.revise(map(1).spec.kernels(), Fault { kind, pass: 0, binding: Some(buffer), line: 9 })
}

#[test]
fn inputs_of_one_length_give_the_grid_and_the_size_of_the_output() {
    let plan = map(1000).reads("more", &[10, 100]).plan();
    assert_eq!((plan.passes[0].grid, plan.passes[0].axis, plan.items), ([1000, 1, 1], Some(0), 16));
    let ys = &plan.buffers[1];
    assert_eq!((&ys.shape[..], ys.guessed, ys.bytes), (&[1000][..], true, 4000));
    assert_eq!(roles(&plan), [split(64, false), split(64, true), split(64, false)]);
    assert!(plan.notices.is_empty());
}

#[test]
fn an_unused_input_has_no_say_in_the_grid() {
    let plan = map(1000).reads("spare", &[3]).last(|spare| spare.usage.used = false).plan();
    assert_eq!((plan.passes[0].grid[0], &plan.buffers[2].role), (1000, &Role::Unused));
    assert_eq!(plan.upload_bytes(), 4000);
}

#[test]
fn the_cut_is_along_the_last_axis_with_several_workgroups() {
    let cut = |grid: &[u64]| {
        let plan = sketch([8, 8, 1]).writes("ys", &[]).grid(grid).plan();
        (plan.passes[0].axis, plan.items, plan.buffers[0].role.clone())
    };
    assert_eq!(cut(&[20, 30, 5]), (Some(2), 5, split(600, true)));
    assert_eq!(cut(&[20, 30]), (Some(1), 4, split(160, true)));
    assert_eq!(cut(&[20, 1]), (Some(0), 3, split(8, true)));
    assert_eq!(cut(&[8, 8]), (None, 1, Role::Whole));
    assert_eq!(cut(&[20, 0]).1, 0);
}

#[test]
fn a_task_spans_the_other_axes_and_a_guessed_shape_is_the_grid_reversed() {
    let plan = sketch([8, 8, 1]).writes("ys", &[]).grid(&[20, 30]).plan();
    assert_eq!(plan.passes[0].workgroups_of(&(1..3), plan.items), [0..3, 1..3, 0..1]);
    assert_eq!(plan.item_invocations(), 24.0 * 8.0);
    assert_eq!(plan.buffers[0].shape, [30, 20]);
}

#[test]
fn rows_line_up_with_invocations_or_workgroups() {
    let role = |len| roles(&map(1000).writes("out", &[len]).plan()).pop().unwrap();
    assert_eq!(role(3000), split(192, true), "three for each invocation");
    assert_eq!(role(16), split(1, true), "one for each workgroup");
    assert_eq!(role(32), split(2, true), "two for each workgroup");
    assert_eq!(role(999), split(64, true), "one for each pair of neighbours");
}

#[test]
fn a_grid_that_was_rounded_up_still_cuts_an_image_by_its_lines() {
    let image = sketch([16, 16, 1]).writes("image", &[100, 50]).grid(&[64, 112]).plan();
    assert_eq!(roles(&image), [split(16 * 50, true)]);
    assert_eq!(roles(&map(1000).grid(&[1024]).plan()), [split(64, false), split(64, true)]);
}

#[test]
fn the_last_item_has_the_rows_that_are_left_and_every_task_has_the_header() {
    let members = vec![
        Member { name: "count".into(), offset: 0, ty: WORD },
        Member { name: "rows".into(), offset: 16, ty: array(8) },
    ];
    let ty = Type::Struct { name: "List".into(), members, size: 24 };
    let plan = map(1000).reads("list", &[1000]).last(|list| list.ty = ty).plan();
    let list = &plan.buffers[2];
    assert_eq!((list.rows_of(&(15..16)), list.header()), (960..1000, 0..16));
    assert_eq!(list.body(&(15..16)), 16 + 960 * 8..list.bytes);
    assert_eq!(list.cell_bytes(&(0..2)), 16 + 128 * 8);
}

#[test]
fn what_is_only_read_and_cannot_be_split_is_shared() {
    let last = |sketch: Sketch| roles(&sketch.grid(&[1000]).plan()).pop().unwrap();
    let table = |len| map(1000).reads("table", &[len]);
    assert_eq!(last(table(7)), Role::Shared);
    assert_eq!(last(table(1000).last(|table| table.uniform = true)), Role::Shared);
    assert_eq!(last(table(1000).last(|table| table.usage.beyond_rows = Some(3))), Role::Shared);
}

#[test]
fn a_written_buffer_with_no_role_joins_the_job_and_is_named_with_its_line() {
    let notice = |sketch: Sketch| {
        let plan = sketch.plan();
        assert_eq!(roles(&plan), [Role::Shared, Role::Whole, Role::Whole]);
        assert_eq!(plan.items, 1);
        plan.notices.concat().replace(", so the job runs in one piece", "")
    };
    assert_eq!(
        notice(map(1000).writes("out", &[7])),
        "k.wgsl:7: `out` is written, and its 7 rows do not line up with 1000 invocations or 16 \
         workgroups"
    );
    let scattered = |out: &mut Binding| out.usage.beyond_rows = Some(12);
    assert_eq!(
        notice(map(1000).writes("out", &[1000]).last(scattered)),
        "k.wgsl:12: `out` is written, and not used row by row"
    );
    assert_eq!(
        notice(map(1000).sums("bins", &[limits::REDUCE_BYTES]).last(scattered)),
        "k.wgsl:12: `bins` is larger than the 64 MiB that each task may return a copy of"
    );
}

#[test]
fn a_reduce_buffer_is_uploaded_for_the_fold_and_not_sent_to_tasks() {
    let sketch = map(1000).sums("bins", &[256]).grid(&[1000]);
    let plan = sketch.stating("bins", |bins| bins.input = true).plan();
    let bins = &plan.buffers[2];
    assert!(matches!(bins.role, Role::Reduce(_)));
    assert_eq!((bins.upload_bytes(), bins.is_sent(), bins.is_returned()), (1024, false, true));
}

#[test]
fn a_job_with_no_plan_is_told_why() {
    use PlanError::*;
    let one = || map(1000);
    let unused = |binding: &mut Binding| binding.usage = Usage::default();
    let cases = [
        (
            one().stating("zs", |_| ()),
            UnknownBinding { name: "zs".into(), known: "`xs`, `ys`".into() },
        ),
        (one().stating("xs", |xs| xs.input = false), MissingInput("xs".into())),
        (one().writes("zs", &[]).last(unused), NeverWritten("zs".into())),
        (sketch([1; 3]).reads("xs", &[4]), NoEffect),
        (one().grid(&[]), GridAxes(0)),
        (one().grid(&[1; 4]), GridAxes(4)),
        (one().grid(&[(1 << 32) + 1]), AxisTooLong((1 << 32) + 1)),
        (one().grid(&[1 << 32; 3]), BufferTooLong("ys".into())),
        (map(1 << 31).last(|ys| ys.ty = array(1024)), BufferTooLarge("ys".into())),
        (one().writes("zs", &[1; 33]), ShapeAxes("zs".into())),
        (one().sums("bins", &[]), ShapeNeeded("bins".into())),
        (
            one().writes("zs", &[1]).last(|zs| zs.ty = WORD),
            ShapeOfFixed { name: "zs".into(), ty: "u32".into() },
        ),
        (one().with(|spec| spec.task_size = Some(0)), Zero("--task-size")),
        (one().with(|spec| spec.timeout = Duration::ZERO), NoTime),
        (
            one().pipeline(|it| it.kernels[0].overrides = [("k".into(), f64::NAN)].into()),
            NotFinite("k".into()),
        ),
        (one().with(|spec| spec.name = "k".repeat(2000)), NameTooLong),
    ];
    for (sketch, error) in cases {
        assert_eq!(sketch.error(), error);
    }
}

#[test]
fn a_grid_is_asked_for_when_the_inputs_do_not_settle_it() {
    let because = |why: &str| PlanError::GridNeeded(why.into());
    let image = sketch([8, 8, 1]).reads("xs", &[64]).writes("ys", &[]);
    assert_eq!(image.error(), because("the kernel uses more than one axis"));
    let sourceless = sketch([64, 1, 1]).writes("ys", &[64]);
    assert_eq!(sourceless.error(), because("it has no runtime-sized input to go by"));
    assert_eq!(
        map(10).reads("more", &[11]).error(),
        because("its inputs differ in length (`xs` has 10 elements and `more` has 11)")
    );
}

#[test]
fn a_stray_read_shares_its_buffer_and_keeps_the_cut() {
    let mut plan = map(1000).plan();
    assert_eq!(revise(&mut plan, FaultKind::StrayRead, 0), Revision::Continue);
    assert_eq!((roles(&plan), plan.items), (vec![Role::Shared, split(64, true)], 16));
    assert_eq!(revise(&mut plan, FaultKind::StrayRead, 0), Revision::Impossible);
}

#[test]
fn a_stray_access_to_a_written_buffer_starts_again_in_one_piece_from_the_same_upload() {
    let mut plan = map(1000).sums("bins", &[4]).plan();
    let uploads: Vec<_> = plan.uploads(0).collect();
    assert_eq!(revise(&mut plan, FaultKind::StrayWritten, 1), Revision::Restart);
    assert_eq!((roles(&plan), plan.items), (vec![Role::Shared, Role::Whole, Role::Whole], 1));
    assert!(plan.notices[0].starts_with("k.wgsl:9: `ys` is written, and used outside"));
    assert!(plan.uploads(0).eq(uploads));
}

#[test]
fn rows_that_also_divide_among_workgroups_are_tried_that_way_once() {
    let mut plan = map(1000).writes("out", &[16 * 62]).plan();
    for role in [split(62, true), Role::Whole] {
        assert_eq!(revise(&mut plan, FaultKind::StrayWritten, 2), Revision::Restart);
        assert_eq!(plan.buffers[2].role, role);
    }
}

#[test]
fn indexing_past_a_guess_fails_with_the_line_and_the_remedy() {
    let Revision::Fail(reason) = revise(&mut map(1000).plan(), FaultKind::PastGuess, 1) else {
        panic!("the job goes on");
    };
    assert!(reason.starts_with("k.wgsl:9: the kernel indexes `ys` past 1000"), "{reason}");
    assert!(reason.contains("--shape ys="), "{reason}");
}

#[test]
fn each_dropped_write_is_noted_once_up_to_a_limit() {
    let mut plan = map(1000).plan();
    for line in [1, 1].into_iter().chain(2..100) {
        let fault = Fault { kind: FaultKind::DroppedWrite, pass: 0, binding: None, line };
        assert_eq!(plan.revise(map(1).spec.kernels(), fault), Revision::Unchanged);
    }
    assert_eq!(plan.notices.len(), 32);
    assert_eq!(plan.notices[1], "k.wgsl:2: a write past the end of an array was dropped");
}

#[test]
fn a_fault_that_no_task_can_meet_changes_nothing() {
    use FaultKind::*;
    for (kind, buffer) in [(StrayRead, 1), (StrayWritten, 0), (PastGuess, 0), (StrayRead, 99)] {
        let mut plan = map(1000).plan();
        assert_eq!(revise(&mut plan, kind, buffer), Revision::Impossible);
        assert_eq!(plan, map(1000).plan());
    }
}

#[test]
fn the_longest_axis_has_an_item_for_each_workgroup() {
    let plan = sketch([1; 3]).sums("total", &[1]).grid(&[1 << 32]).plan();
    assert_eq!((plan.items, plan.needs(&(0..u64::MAX)).memory_bytes), (1 << 32, 8));
}

#[test]
fn uploads_are_cut_at_blobs_and_go_on_from_any_of_them() {
    let plan = map(BLOB_BYTES / 4 + 1).reads("table", &[2]).grid(&[64]).plan();
    let slice = |buffer, bytes| Slice { buffer, bytes };
    let all = [slice(0, 0..BLOB_BYTES), slice(0, BLOB_BYTES..BLOB_BYTES + 4), slice(2, 0..8)];
    for (done, position) in [0, BLOB_BYTES, BLOB_BYTES + 4, BLOB_BYTES + 12].iter().enumerate() {
        assert_eq!(Vec::from_iter(plan.uploads(*position)), all[done..]);
    }
    assert_eq!(plan.upload_bytes(), BLOB_BYTES + 12);
}

#[test]
fn a_task_needs_its_rows_the_shared_buffers_and_a_second_copy_of_its_results() {
    let sketch = map(1000).reads("table", &[7]).reads("params", &[3]).grid(&[1000]);
    let plan = sketch.last(|params| params.uniform = true).plan();
    let Needs { limits, memory_bytes, .. } = plan.needs(&(0..2));
    assert_eq!((limits.storage_bytes, limits.uniform_bytes), (512, 12));
    assert_eq!((limits.storage_buffers, limits.uniform_buffers), (3, 2));
    assert_eq!((memory_bytes, plan.shared_bytes()), (3 * 512 + 40, 40));
    assert_eq!(plan.task_bytes(&(0..2)) - plan.task_bytes(&(0..0)), 2 * 512);
    assert_eq!(plan.passes[0].status_host, None);
}

#[test]
fn with_no_binding_to_spare_the_status_joins_the_smallest_written_buffer() {
    let inputs = ["a", "b", "c", "d", "e"];
    let sketch = inputs.iter().fold(map(1000), |sketch, name| sketch.reads(name, &[1000]));
    let plan = sketch.writes("sums", &[16]).plan();
    assert_eq!(plan.passes[0].status_host, Some(7));
    assert_eq!(plan.needs(&(0..1)).limits.storage_bytes, 4 + ALIGNMENT);
}

proptest! {
    #[test]
    fn whatever_the_sizes_each_row_of_a_split_buffer_belongs_to_one_item(
        size in [1..9u32, 1..9u32, 1..3u32],
        grid in prop::collection::vec(0..40u64, 1..4),
        shape in prop::collection::vec(0..60u64, 0..3),
    ) {
        let plan = sketch(size).writes("ys", &shape).grid(&grid).plan();
        let ys = &plan.buffers[0];
        let mut end = 0;
        for item in 0..plan.items {
            let body = ys.body(&(item..item + 1));
            prop_assert_eq!(body.start, end);
            prop_assert!(!body.is_empty() || ys.bytes == 0);
            end = body.end;
        }
        prop_assert!(end == ys.bytes || plan.items == 0);
    }

    #[test]
    fn extreme_sizes_are_refused_or_planned_without_overflow(
        grid in prop::collection::vec((0..34u32).prop_map(|power| (1u64 << power) / 2), 1..4),
        shape in prop::collection::vec((0..64u32).prop_map(|power| u64::MAX >> power), 0..3),
        items: u64,
    ) {
        let Sketch { spec, kernel } = sketch([256, 1, 1]).writes("ys", &shape).grid(&grid);
        if let Ok(plan) = Plan::new(&spec, &[kernel]) {
            prop_assert!(plan.needs(&(0..items)).memory_bytes <= 2 * plan.buffers[0].bytes);
        }
    }
}
