//! Plans for each jobs.

use super::*;
use crate::{
    command::{Command, Feed, Way},
    records::Marks,
    spec::Each,
    total::Reduction,
};

impl Sketch {
    fn each(self, target: &str, first: Option<i64>, count: u64) -> Self {
        let each = Each { target: target.into(), count, first, label_bytes: 0 };
        self.pipeline(|pipeline| pipeline.each = Some(each))
    }

    /// Adds a binding `seed` that has no value.
    fn seeded(self, scalar: Scalar) -> Self {
        let sketch = self.reads("seed", &[]).last(|seed| seed.ty = Type::Scalar(scalar));
        sketch.stating("seed", |seed| seed.input = false)
    }
}

fn sweep(first: i64, count: u64) -> Sketch {
    map(100).seeded(Scalar::U32).each("seed", Some(first), count)
}

#[test]
fn a_range_costs_no_upload_however_long_and_its_outputs_are_stacked() {
    let plan = sweep(1, 1_000_000_000).plan();
    assert_eq!((plan.items, plan.upload_bytes(), plan.is_cut()), (1_000_000_000, 400, false));
    assert_eq!(plan.buffers[1].returns(&(2..5)), Return::Rows(800..2000));
    assert_eq!(plan.sweep.unwrap().number(9), Some(10u32.to_le_bytes()));
}

#[test]
fn listed_values_are_uploaded_a_row_to_each_item_and_may_give_the_grid() {
    let plan = map(100).stating("xs", |xs| xs.input = false).each("xs", None, 7).plan();
    let values = plan.buffer_with(&Role::Values).unwrap();
    assert_eq!((plan.passes[0].grid[0], plan.upload_bytes()), (100, 7 * 400));
    assert!(plan.inputs_of(&(2..4)).eq([Slice { buffer: values, bytes: 800..1600 }]));
}

#[test]
fn an_each_job_that_cannot_be_is_told_why() {
    let reduce = |op| move |ys: &mut BufferSpec| ys.reduce = Some(op);
    let floats = |ys: &mut Binding| ys.ty = Type::Scalar(Scalar::F32);
    let cases = [
        (sweep(-1, 5), "the range reaches -1, which `seed` (u32) cannot hold"),
        (sweep(2, u32::MAX.into()), "the range reaches 4294967296"),
        (map(9).seeded(Scalar::F32).each("seed", Some(1 << 24), 2), "reaches 16777217"),
        (map(9).each("xs", Some(0), 2), "and `xs` is array<u32>"),
        (sweep(0, 2).stating("xs", |xs| xs.output = true), "`xs` is asked for, but no item writes"),
        (sweep(0, 1 << 32), "`ys` would take more than 1 TiB"),
        (
            sweep(0, 2).writes("f", &[]).last(floats).stating("f", reduce(Reduction::Xor)),
            "no `xor`",
        ),
        (map(9).stating("ys", reduce(Reduction::Sum)), "--reduce is for jobs that have --each"),
        (map(9).with(|spec| spec.keep_going = true), "--keep-going is for jobs that have --each"),
    ];
    for (sketch, expected) in cases {
        let error = sketch.error().to_string();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_program_needs_a_device_with_room_for_its_largest_file() {
    let sizes = [100, 200, 50 * limits::MIB, 300];
    let command = Command {
        arguments: vec!["tool".into()],
        feed: Feed::Records(Way::File, Marks::new(sizes.into_iter())),
        seed: 0,
        memory_bytes: 16 * limits::MIB,
        module_bytes: limits::MIB,
        files_bytes: 0,
        label_bytes: 0,
    };
    let plan = Plan::new(&JobSpec::new("tool.wasm", Work::Command(command)), &[]).unwrap();
    let (least, first) = (plan.least_needs(1), plan.needs(&(0..1)));
    assert!(least.features.wasi && plan.is_sound());
    assert_eq!(
        (least.memory_bytes, first.memory_bytes),
        (71 * limits::MIB, 21 * limits::MIB + 300)
    );
}
