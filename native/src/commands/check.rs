//! `pitchin check`

use pitchin_core::{
    Plan, Reflection,
    plan::{Buffer, Role},
    profile::Needs,
    reflection::Binding,
    text::{self, Size},
};
use serde_json::json;

use crate::{args, child::admit::Admitter, console, failure::Failure};

pub(crate) async fn check(args: args::Job, json: bool) -> Result<(), Failure> {
    let (request, program, kernel) = super::admit(args, &Admitter::default()).await?;
    let name = program.name.clone();
    let has_data = request.grid.is_some()
        || !(request.inputs.is_empty() && request.outputs.is_empty() && request.shapes.is_empty());
    let plan =
        has_data.then(|| request.plan(program, &kernel)).transpose().map_err(Failure::input)?;
    let plan = plan.map(|(job, _)| job.plan);
    let needs =
        plan.as_ref().map_or(kernel.needs(), |plan| plan.needs(request.task_size.unwrap_or(1)));
    let buffer = |index: usize| plan.as_ref().map(|plan| &plan.buffers[index]);

    if json {
        let bindings = kernel.bindings.iter().enumerate().map(|(index, binding)| {
            json!({
                "name": binding.name,
                "type": binding.ty.to_string(),
                "use": usage(binding),
                "role": buffer(index).map(|buffer| role(&buffer.role)),
                "shape": buffer(index).map(|buffer| &buffer.shape),
            })
        });
        console::print_json(&json!({
            "entry": kernel.entry,
            "workgroup_size": kernel.workgroup_size,
            "overrides": kernel.overrides,
            "bindings": bindings.collect::<Vec<_>>(),
            "grid": plan.as_ref().map(|plan| plan.grid),
            "items": plan.as_ref().map(Plan::items),
            "needs": needs,
        }));
    } else {
        let bindings = kernel.bindings.iter().enumerate().map(|(index, binding)| {
            let planned = buffer(index).map(describe).unwrap_or_default();
            [format!("  {}", binding.name), binding.ty.to_string(), usage(binding).into(), planned]
        });
        console::print(format_args!("{name} is valid"));
        console::print(console::table(facts(&kernel, plan.as_ref(), &needs)));
        console::print(format_args!("bindings\n{}", console::table(bindings)));
    }
    plan.iter().flat_map(|plan| &plan.notices).for_each(console::notice);
    Ok(())
}

fn facts(kernel: &Reflection, plan: Option<&Plan>, needs: &Needs) -> Vec<[String; 2]> {
    let [x, y, z] = kernel.workgroup_size;
    let mut facts = vec![
        ("entry", format!("{}, in workgroups of {x} x {y} x {z}", kernel.entry)),
        ("overrides", text::names(&kernel.overrides)),
        ("features", kernel.features.to_string()),
    ];
    let mut demands = format!("{} of workgroup memory", Size(kernel.workgroup_bytes));
    if let Some(plan @ Plan { grid: [x, y, z], .. }) = plan {
        let cut = plan
            .axis
            .map_or("in one piece".into(), |axis| format!("along {}", ["x", "y", "z"][axis]));
        facts.push((
            "grid",
            format!("{x} x {y} x {z}: {} {cut}", console::counted(plan.items(), "item")),
        ));
        demands = format!(
            "{} of memory, {} in one buffer, {demands}",
            Size(needs.memory_bytes),
            Size(needs.limits.storage_bytes)
        );
    }
    facts.push(("a task needs", demands));
    facts.into_iter().map(|(label, fact)| [format!("  {label}"), fact]).collect()
}

fn usage(Binding { usage, .. }: &Binding) -> &'static str {
    match (usage.used, usage.written, &usage.folds) {
        (false, ..) => "unused",
        (_, None, _) => "read",
        (_, _, None) => "written",
        (_, _, Some(_)) => "gathers atomics",
    }
}

fn role(role: &Role) -> &'static str {
    match role {
        Role::Unused => "unused",
        Role::Shared => "shared",
        Role::Split { .. } => "split",
        Role::Reduce(_) => "reduce",
        Role::Whole => "whole",
    }
}

fn describe(buffer: &Buffer) -> String {
    let size = format!("{}{}", Size(buffer.bytes), if buffer.guessed { " (a guess)" } else { "" });
    match buffer.role {
        Role::Unused => String::new(),
        Role::Split { rows_per_item, .. } => {
            format!("{size}, split into {} an item", console::counted(rows_per_item, "row"))
        }
        ref other => format!("{size}, {}", role(other)),
    }
}
