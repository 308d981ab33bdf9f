//! `pitchin check`

use std::rc::Rc;

use pitchin_client::{
    Labels,
    files::{Disk, JobFile},
    request::{Passes, Prepared, Request},
};
use pitchin_core::{
    Plan, Reflection,
    command::{Command, Feed, Way},
    plan::{Buffer, Pass, Role, Wired, Wiring},
    profile::Needs,
    text::{self, Size},
};
use serde_json::{Value, json};

use super::load;
use crate::{
    args,
    child::admit::Admitter,
    console::{self, counted},
    failure::Failure,
};

/// The passes of one group that people are shown. With `{i}`, every round has its own.
const SHOWN_PASSES: usize = 12;

/// What `check` finds, for people and as JSON.
#[derive(Default)]
struct Findings {
    facts: Vec<[String; 2]>,
    sections: Vec<String>,
    json: serde_json::Map<String, Value>,
}

pub(crate) async fn check(args: args::Job, json: bool) -> Result<(), Failure> {
    let JobFile { request, placement } = load::read(args)?;
    let mut found = Findings::default();
    let prepared = match load::tool(&request)? {
        Some(tool) => {
            let prepared =
                request.each.as_ref().map_or_else(|| tool.lines(&[], 0), |each| tool.each(each))?;
            prepared.job.plan.command.iter().for_each(|command| found.command(command, &prepared));
            Some(prepared)
        }
        None => {
            let (passes, kernels) = load::kernels(&request, &Admitter::default()).await?;
            let plan = || request.plan(&passes, &kernels, Rc::new(Disk));
            let prepared = has_data(&request).then(plan).transpose()?;
            found.kernels(&passes, &kernels, prepared.as_ref().map(|it| &it.job.plan))?;
            prepared
        }
    };
    if let Some(prepared) = &prepared {
        load::wanted(&request, prepared).check(&prepared.labels)?;
        found.items(&request, prepared);
    }

    if json || placement.json {
        console::print_json(&found.json);
    } else {
        console::print(format_args!("{} is valid", request.name));
        console::print(console::table(found.facts));
        found.sections.iter().for_each(console::print);
    }
    prepared.iter().flat_map(|it| &it.job.plan.notices).for_each(console::notice);
    Ok(())
}

/// Whether there is a job to plan, and not only a kernel to check.
fn has_data(request: &Request) -> bool {
    let Request { groups, inputs, outputs, shapes, grid, each, .. } = request;
    let is_bare = groups.is_empty() && inputs.is_empty() && outputs.is_empty() && shapes.is_empty();
    !is_bare || grid.is_some() || each.is_some()
}

fn axes<T: ToString>(lengths: &[T]) -> String {
    lengths.iter().map(T::to_string).collect::<Vec<_>>().join(" x ")
}

impl Findings {
    fn fact(&mut self, label: &str, fact: String) {
        self.facts.push([format!("  {label}"), fact]);
    }

    fn extend(&mut self, object: Value) {
        self.json
            .extend(object.as_object().into_iter().flatten().map(|(k, v)| (k.clone(), v.clone())));
    }

    fn command(&mut self, command: &Command, Prepared { job, outputs, .. }: &Prepared) {
        let Command { arguments, seed, memory_bytes, module_bytes, files_bytes, .. } = command;
        let way = match command.feed {
            Feed::Numbers { .. } | Feed::Records(Way::Argument, _) => "an argument",
            Feed::Records(Way::Stdin, _) => "a file as its standard input",
            Feed::Records(Way::File, _) => "a file under /in",
            Feed::Records(Way::Line { .. }, _) => "a line as its standard input",
        };
        let (memory, written) = (Size(*memory_bytes), Size(command.output_bytes()));
        self.fact("program", format!("{} ({})", arguments.join(" "), Size(*module_bytes)));
        self.fact("each run gets", format!("{way}, and {} of shared files", Size(*files_bytes)));
        self.fact("each run may", format!("use {memory} of memory, and write {written}"));
        self.fact("collected", text::names(outputs.iter().map(|output| &output.name)));
        self.fact("upload", Size(job.plan.upload_bytes()).to_string());
        self.extend(json!({
            "program": arguments[0], "arguments": arguments[1..], "seed": seed,
            "memory_bytes": memory_bytes, "output_bytes": command.output_bytes(),
            "upload_bytes": job.plan.upload_bytes(),
        }));
    }

    fn kernels(
        &mut self,
        passes: &Passes,
        kernels: &[Reflection],
        plan: Option<&Plan>,
    ) -> Result<(), Failure> {
        let (pipeline, first) = (passes.pipeline(), &kernels[0]);
        let mut overrides: Vec<_> = kernels.iter().flat_map(|kernel| &kernel.overrides).collect();
        let mut seen = std::collections::BTreeSet::new();
        overrides.retain(|name| seen.insert(*name));
        let needs = kernels.iter().map(Reflection::needs).fold(Needs::default(), Needs::or);
        if let [only] = kernels {
            self.fact(
                "entry",
                format!("{}, in workgroups of {}", only.entry, axes(&only.workgroup_size)),
            );
        }
        self.fact("overrides", text::names(&overrides));
        self.fact("features", needs.features.to_string());
        self.extend(json!({
            "entry": first.entry, "workgroup_size": first.workgroup_size, "overrides": overrides,
            "grid": plan.map(|plan| plan.passes[0].grid), "items": null, "needs": needs,
        }));

        // A kernel on its own may be valid and yet write nothing, which no job may do.
        let declared = first.bindings.iter().map(|binding| Wired {
            name: binding.name.clone(),
            binding,
            members_read: Vec::new(),
            written: binding.usage.written.is_some(),
        });
        let wired = match plan {
            Some(plan) => {
                self.passes(plan, passes, kernels);
                Wiring::new(&pipeline, kernels).map_err(Failure::input)?.buffers
            }
            None => {
                let memory = Size(needs.limits.workgroup_bytes);
                self.fact("a task needs", format!("{memory} of workgroup memory"));
                declared.collect()
            }
        };
        let buffers =
            wired.iter().enumerate().map(|(at, own)| (own, plan.map(|it| &it.buffers[at])));
        let rows = buffers.clone().map(|(wired, buffer)| {
            let planned = buffer.map(describe).unwrap_or_default();
            [
                format!("  {}", wired.name),
                wired.binding.ty.to_string(),
                usage(wired).into(),
                planned,
            ]
        });
        self.sections.push(format!("bindings\n{}", console::table(rows)));
        let bindings = buffers.map(|(wired, buffer)| {
            json!({
                "name": wired.name, "type": wired.binding.ty.to_string(), "use": usage(wired),
                "role": buffer.map(|it| role(&it.role)), "shape": buffer.map(|it| &it.shape),
                "bytes": buffer.map(|it| it.bytes), "output": buffer.map(|it| &it.output),
            })
        });
        self.extend(json!({ "bindings": bindings.collect::<Vec<_>>() }));
        Ok(())
    }

    fn passes(&mut self, plan: &Plan, stated: &Passes, kernels: &[Reflection]) {
        let name = |pass: &Pass| &stated.kernels[pass.kernel].program.name;
        let bound = |pass: &Pass| -> Vec<(&String, &String)> {
            let bindings = &kernels[pass.kernel].bindings;
            pass.bound()
                .map(|(at, view)| (&bindings[at].name, &plan.buffers[view.buffer].name))
                .collect()
        };
        let (mut rows, mut groups) = (Vec::new(), Vec::new());
        for (cycle, group) in plan.cycles.iter().zip(&stated.pipeline().groups) {
            let passes = &plan.passes[cycle.passes.clone()];
            let indent = if group.repeat > 1 { "    " } else { "  " };
            let remark = |text: String| [text, String::new(), String::new()];
            rows.extend(
                (group.repeat > 1)
                    .then(|| remark(format!("  {}:", counted(group.repeat, "round")))),
            );
            rows.extend(passes.iter().take(SHOWN_PASSES).map(|pass| {
                let bind =
                    bound(pass).into_iter().map(|(binding, buffer)| match binding == buffer {
                        true => binding.clone(),
                        false => format!("{binding}={buffer}"),
                    });
                let cut = pass.axis.map(|axis| format!(", cut along {}", ["x", "y", "z"][axis]));
                let (grid, size) = (axes(&pass.grid), axes(&pass.workgroup_size));
                [
                    format!("{indent}{} {}", name(pass), kernels[pass.kernel].entry),
                    format!("{grid} in workgroups of {size}{}", cut.unwrap_or_default()),
                    bind.collect::<Vec<_>>().join(", "),
                ]
            }));
            rows.extend(
                (passes.len() > SHOWN_PASSES).then(|| remark(format!("{indent}and so on"))),
            );
            let passes = passes.iter().map(|pass| {
                let bind = bound(pass)
                    .into_iter()
                    .map(|(binding, buffer)| (binding.clone(), json!(buffer)));
                json!({
                    "kernel": name(pass), "entry": kernels[pass.kernel].entry, "grid": pass.grid,
                    "workgroup_size": pass.workgroup_size, "axis": pass.axis,
                    "bind": bind.collect::<serde_json::Map<_, _>>(),
                })
            });
            groups.push(json!({ "repeat": group.repeat, "swap": group.swap, "passes": passes.collect::<Vec<_>>() }));
        }
        self.sections.push(format!("passes\n{}", console::table(rows)));
        self.extend(json!({ "groups": groups, "dispatches": plan.launches() }));
    }

    fn items(&mut self, request: &Request, Prepared { job, labels, .. }: &Prepared) {
        let (plan, each) = (&job.plan, request.each.as_ref().map(|each| &each.name));
        let items = (each.is_some() || plan.command.is_none()).then_some(plan.items);
        let count = counted(plan.items, "item");
        let span =
            |labels: &Labels| format!("{} to {}", labels.brief(0), labels.brief(plan.items - 1));
        self.fact(
            "items",
            match (each, items) {
                (Some(each), _) => {
                    format!("{count}: one run for each `{each}` from {}", span(labels))
                }
                (None, None) => "one for each line of standard input".into(),
                (None, Some(_)) if plan.is_cut() => count,
                (None, Some(_)) => format!("{count}, in one piece"),
            },
        );
        let needs = plan.least_needs(request.task_size.unwrap_or(1));
        let (memory, limits) = (Size(needs.memory_bytes), needs.limits);
        self.fact(
            "a task needs",
            match plan.command {
                Some(_) => format!("a CPU, and {memory} of memory"),
                None => format!(
                    "{memory} of memory, {} in one buffer, {}, {} of workgroup memory",
                    Size(limits.storage_bytes),
                    counted(limits.storage_buffers, "storage buffer"),
                    Size(limits.workgroup_bytes)
                ),
            },
        );
        self.extend(
            json!({ "items": items, "each": each, "needs": needs, "notices": plan.notices }),
        );
    }
}

fn usage(Wired { binding, written, .. }: &Wired<'_>) -> &'static str {
    match (binding.usage.used, written, &binding.usage.folds) {
        (false, ..) => "unused",
        (_, false, _) => "read",
        (_, _, None) => "written",
        (_, _, Some(_)) => "gathers atomics",
    }
}

fn role(role: &Role) -> &'static str {
    match role {
        Role::Unused => "unused",
        Role::Split { .. } => "split",
        Role::Reduce(_) => "reduce",
        Role::Whole => "whole",
        Role::Append { .. } => "append",
        Role::Own { .. } => "own",
        _ => "shared",
    }
}

fn describe(buffer: &Buffer) -> String {
    let size = format!("{}{}", Size(buffer.bytes), if buffer.guessed { " (a guess)" } else { "" });
    match buffer.role {
        Role::Unused => String::new(),
        Role::Split { rows_per_item, .. } => {
            format!("{size}, split into {} an item", counted(rows_per_item, "row"))
        }
        Role::Own { reduce: Some(op), .. } => format!("{size}, each item's own, folded by {op}"),
        Role::Own { .. } => format!("{size}, each item's own"),
        ref other => format!("{size}, {}", role(other)),
    }
}
