//! Plans for several dispatches.

use super::*;
use crate::spec::{self, Group, StatedRole};

fn pass(bind: &[(&str, &str)]) -> spec::Pass {
    let bind = bind.iter().map(|&(binding, buffer)| (binding.into(), buffer.into()));
    spec::Pass { bind: bind.collect(), ..spec::Pass::default() }
}

impl Sketch {
    fn repeat(self, rounds: u64, swap: &[[&str; 2]]) -> Self {
        self.pipeline(|pipeline| {
            let group = pipeline.groups.last_mut().unwrap();
            (group.repeat, group.swap) =
                (rounds, swap.iter().map(|it| it.map(Into::into)).collect());
        })
    }

    fn then(self, pass: spec::Pass) -> Self {
        let group = Group { passes: vec![pass], repeat: 1, swap: Vec::new() };
        self.pipeline(|pipeline| pipeline.groups.push(group))
    }

    fn items(self, items: u64) -> Self {
        self.pipeline(|pipeline| pipeline.items = Some(items))
    }
}

/// `ys` from `xs`, and then `zs` from `ys`.
fn chain(len: u64) -> Sketch {
    map(len).then(pass(&[("xs", "ys"), ("ys", "zs")]))
}

/// The names of the buffers that each dispatch binds.
fn bound(plan: &Plan) -> Vec<String> {
    let names = |pass: usize| {
        let views = plan.passes[pass].bound();
        Vec::from_iter(views.map(|(_, view)| plan.buffers[view.buffer].name.as_str())).join(">")
    };
    plan.sequence().map(names).collect()
}

#[test]
fn rounds_swap_between_them_and_an_output_is_what_has_its_name_at_the_end() {
    for (rounds, last_written) in [(1, 1), (2, 0), (3, 1), (1000, 0), (1001, 1)] {
        let plan = map(640).repeat(rounds, &[["xs", "ys"]]).plan();
        let expected = ["xs>ys", "ys>xs"].into_iter().cycle().take(rounds as usize);
        assert!(bound(&plan).iter().eq(expected), "{rounds} rounds");
        assert!(plan.passes.len() <= 2);
        assert_eq!(plan.buffers[last_written].output.as_deref(), Some("ys"), "{rounds} rounds");
        assert_eq!(plan.buffers[1 - last_written].output, None);
    }
}

#[test]
fn the_rounds_of_a_task_count_against_its_memory() {
    let memory = |rounds| map(640).repeat(rounds, &[]).plan().needs(&(0..1)).memory_bytes;
    assert!(memory(1_000_000) > memory(1) + 32 * 1_000_000);
}

#[test]
fn a_later_pass_sees_the_names_that_the_rounds_left() {
    let plan = map(640).repeat(2, &[["xs", "ys"]]).then(pass(&[("xs", "ys"), ("ys", "zs")])).plan();
    assert_eq!(bound(&plan), ["xs>ys", "ys>xs", "xs>zs"]);
}

#[test]
fn each_round_has_its_own_buffers_where_a_name_says_so() {
    let plan = map(640).then(pass(&[("ys", "layer{i}")])).repeat(3, &[]).plan();
    assert_eq!(bound(&plan), ["xs>ys", "xs>layer0", "xs>layer1", "xs>layer2"]);
}

#[test]
fn passes_are_cut_only_into_stated_items_that_divide_them() {
    let notice = |sketch: Sketch| {
        let plan = sketch.plan();
        assert_eq!((plan.items, plan.is_cut()), (1, false));
        plan.notices.concat()
    };
    assert!(notice(chain(640)).starts_with("each of its 2 dispatches may need"));
    assert!(notice(chain(640).items(4)).starts_with("pass 1 (k.wgsl) has 10 workgroups"));
    let ragged = chain(640).stating("zs", |zs| zs.shape = Some(vec![641])).items(5);
    assert!(
        notice(ragged).contains("`zs` is written, and its 641 rows do not line up with 5 items")
    );

    let plan = chain(640).items(5).plan();
    assert_eq!(roles(&plan), [split(128, false), split(128, true), split(128, true)]);
    assert_eq!(plan.passes[1].workgroups_of(&(1..3), plan.items), [2..6, 0..1, 0..1]);
    assert!(plan.notices.is_empty() && !plan.buffers[2].is_returned());
}

#[test]
fn a_stray_read_of_what_an_earlier_pass_wrote_joins_the_job() {
    let (sketch, kind) = (chain(640).items(5), FaultKind::StrayRead);
    let mut plan = sketch.plan();
    let fault = Fault { kind, pass: 1, binding: Some(0), line: 9 };
    assert_eq!(plan.revise(sketch.spec.kernels(), fault), Revision::Restart);
    assert_eq!(roles(&plan), [Role::Shared, Role::Whole, Role::Whole]);
    assert!(plan.notices[0].starts_with("k.wgsl:9: `ys` is written"));
}

#[test]
fn a_stated_role_is_used_if_it_can_be_and_refused_if_not() {
    let stating = |sketch: Sketch, name, role| sketch.stating(name, |it| it.role = Some(role));
    assert_eq!(roles(&stating(map(640), "xs", StatedRole::Shared).plan())[0], Role::Shared);
    let counts = stating(map(640).sums("counts", &[640]), "counts", StatedRole::Split);
    assert_eq!(roles(&counts.plan())[2], split(64, true));
    for (sketch, name, role, why) in [
        (map(640), "ys", StatedRole::Shared, "is written"),
        (map(640), "ys", StatedRole::Reduce, "atomic"),
        (map(640).reads("table", &[7]).grid(&[640]), "table", StatedRole::Split, "7 rows"),
    ] {
        let error = stating(sketch, name, role).error().to_string();
        assert!(
            error.starts_with(&format!("`{name}` cannot have")) && error.contains(why),
            "{error}"
        );
    }
}

#[test]
fn passes_that_cannot_run_are_told_why() {
    let cases = [
        (
            map(64).then(pass(&[("zs", "ys")])),
            "pass 2 (k.wgsl): the kernel has no binding named `zs`",
        ),
        (
            map(64).then(pass(&[("xs", "ys")])),
            "pass 2 (k.wgsl): `xs` and `ys` are bound to one buffer",
        ),
        (map(64).then(pass(&[("xs", "ws")])), "the kernel reads `ws`, which has no value"),
        (chain(64).stating("ws", |_| ()), "the job has no buffer named `ws`"),
        (map(64).repeat(0, &[]), "--repeat must be at least 1"),
        (map(64).repeat(u64::MAX, &[]), "an item would run more than 1048576 dispatches"),
        (map(64).then(pass(&[("ys", "y{i}")])).repeat(u64::MAX, &[]), "more than 4096 passes"),
        (map(64).repeat(2, &[["xs", "xs"]]), "--swap names `xs` twice"),
        (map(64).repeat(2, &[["xs", "zs"]]), "no binding named `zs`"),
        (map(64).writes("zs", &[9]).repeat(2, &[["xs", "zs"]]), "differ in size"),
        (map(64).items(0), "--items must be at least 1"),
    ];
    for (sketch, expected) in cases {
        let error = sketch.error().to_string();
        assert!(error.contains(expected), "{error}");
    }
}
