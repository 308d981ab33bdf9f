//! Cuts a grid job into items, and gives each buffer its role.

use super::{Buffer, Plan, PlanError, Role, Wiring};
use crate::{
    fold::Fold,
    id::BufferIndex,
    limits,
    reflection::{Appending, Binding},
    spec::{Pipeline, StatedRole},
    text::Size,
};

/// How a job is to be cut.
enum Cut {
    /// Its one dispatch, into layers of workgroups.
    Layers { invocations: u64, per_item: u64, items: u64 },
    /// Every pass and every split buffer, into this many equal parts.
    Equal(u64),
}

impl Plan {
    /// Picks the axes and the roles, or says why the job runs in one piece.
    pub(super) fn cut(
        &mut self,
        pipeline: &Pipeline,
        wiring: &Wiring<'_>,
        appending: Option<&Appending>,
    ) -> Result<(), PlanError> {
        if pipeline.items == Some(0) {
            return Err(PlanError::Zero("--items"));
        }
        let stated = |buffer: &Buffer| pipeline.buffers.get(&buffer.name).and_then(|it| it.role);
        let judge = Judge { plan: self, wiring, appending };
        for (index, buffer) in self.buffers.iter().enumerate() {
            stated(buffer).map_or(Ok(()), |role| judge.check_stated(index, role))?;
        }
        let last_axis = |pass: &super::Pass| pass.workgroups().iter().rposition(|&count| count > 1);
        let axes: Vec<_> = self.passes.iter().map(last_axis).collect();
        if self.items == 0 || pipeline.items == Some(1) || axes.iter().all(Option::is_none) {
            return Ok(());
        }
        let cut = match judge.cut(pipeline.items, &axes) {
            Ok(cut) => cut,
            Err(why) => {
                self.join(&why);
                return Ok(());
            }
        };
        let (mut roles, mut obstacle) = (Vec::new(), None);
        for (index, buffer) in self.buffers.iter().enumerate() {
            match judge.role(index, &cut, stated(buffer)) {
                Ok(role) => roles.push(role),
                Err(why) if stated(buffer).is_some() => {
                    return Err(PlanError::StatedRole(buffer.name.clone(), why));
                }
                Err(why) => _ = obstacle.get_or_insert_with(|| judge.at(index, &why)),
            }
        }
        let stops = self.list.as_ref().is_some_and(|list| list.stop_after.is_some());
        let is_own = |role: &Role| matches!(role, Role::Split { written: true, .. });
        if stops && self.launches() > 1 && roles.iter().any(is_own) {
            let why = "with --stop-after, an item that never runs might have written rows that a later pass reads";
            obstacle.get_or_insert(why.into());
        }
        if let Some(why) = obstacle {
            self.join(&why);
            return Ok(());
        }
        let (Cut::Layers { items, .. } | Cut::Equal(items)) = cut;
        self.items = items;
        self.passes.iter_mut().zip(axes).for_each(|(pass, axis)| pass.axis = axis);
        self.buffers.iter_mut().zip(roles).for_each(|(buffer, role)| buffer.role = role);
        Ok(())
    }
}

/// Judges a plan of one piece over all of its passes.
struct Judge<'a> {
    plan: &'a Plan,
    wiring: &'a Wiring<'a>,
    appending: Option<&'a Appending>,
}

impl Judge<'_> {
    fn cut(&self, items: Option<u64>, axes: &[Option<usize>]) -> Result<Cut, String> {
        let passes = self.plan.passes.iter().zip(axes);
        match (items, passes.clone().next()) {
            (None, Some((pass, &Some(axis)))) if self.plan.launches() == 1 => Ok(Cut::Layers {
                invocations: pass.grid[axis],
                per_item: pass.workgroup_size[axis].into(),
                items: pass.workgroups()[axis],
            }),
            (None, _) => Err(format!(
                "each of its {} dispatches may need all that those before it wrote, \
                 and no `items` says otherwise",
                self.plan.launches()
            )),
            (Some(items), _) => {
                for ((pass, axis), wired) in passes.zip(&self.wiring.passes) {
                    let layers = axis.map_or(1, |axis| pass.workgroups()[axis]);
                    if layers % items != 0 {
                        return Err(format!(
                            "pass {} ({}) has {layers} workgroup{} along its last axis, \
                             which is no whole number for each of {items} items",
                            wired.stated + 1,
                            wired.name,
                            if layers == 1 { "" } else { "s" },
                        ));
                    }
                }
                Ok(Cut::Equal(items))
            }
        }
    }

    /// Checks what does not depend on the cut.
    fn check_stated(&self, index: BufferIndex, role: StatedRole) -> Result<(), PlanError> {
        let buffer = &self.plan.buffers[index];
        let why = match role {
            _ if matches!(buffer.role, Role::Append { .. }) => "is the list",
            StatedRole::Shared if buffer.role.is_written() => "is written",
            StatedRole::Split if !self.is_divisible(index) => "is not used row by row",
            StatedRole::Reduce if self.folds(index).is_none() => {
                "meets more than one kind of atomic whose result is not used"
            }
            _ => return Ok(()),
        };
        Err(PlanError::StatedRole(buffer.name.clone(), why.into()))
    }

    /// The buffer's role under this cut, or why it has none.
    fn role(
        &self,
        index: BufferIndex,
        cut: &Cut,
        stated: Option<StatedRole>,
    ) -> Result<Role, String> {
        let buffer = &self.plan.buffers[index];
        let written = buffer.role.is_written();
        let list = self.plan.list.as_ref().filter(|it| index == it.buffer || index == it.counter);
        if let Some(list) = list.filter(|_| self.appending.is_none()) {
            let [list, counter] = [list.buffer, list.counter].map(|at| &self.plan.buffers[at].name);
            return Err(format!(
                "is used for more than appending: in one dispatch, the value of `{counter}` may only \
                 index writes to `{list}`, or be compared with its length"
            ));
        }
        let allows = |role| stated.is_none_or(|stated| stated == role);
        let folds = self.folds(index).filter(|_| allows(StatedRole::Reduce));
        let may_split = self.is_divisible(index) && allows(StatedRole::Split) && list.is_none();
        let rows_per_item = cut.rows_per_item(buffer).filter(|&rows| {
            let mut views = self.plan.passes.iter().flat_map(|pass| pass.bound());
            may_split
                && views.all(|(_, view)| {
                    view.buffer != index
                        || (rows * buffer.rows.stride).is_multiple_of(view.rows.stride)
                })
        });
        match (folds, rows_per_item) {
            _ if matches!(buffer.role, Role::Append { .. }) => Ok(buffer.role.clone()),
            (Some(folds), _) if buffer.bytes <= limits::REDUCE_BYTES => {
                Ok(Role::Reduce(folds.clone()))
            }
            (_, Some(rows_per_item)) => Ok(Role::Split { rows_per_item, written }),
            _ if !written && stated != Some(StatedRole::Split) => Ok(buffer.role.clone()),
            (Some(_), None) => Err(format!(
                "is larger than the {} that each task may return a copy of",
                Size(limits::REDUCE_BYTES)
            )),
            (None, None) if let Some(flag) = self.append_flag(index) => {
                Err(format!("belongs to a list, and {flag} is not given"))
            }
            (None, None) if !may_split => Err("is written, and not used row by row".into()),
            (None, None) => {
                let and = if written { "is written, and its" } else { "has rows, and these" };
                Err(format!("{and} {} rows do not line up with {cut}", buffer.rows.len))
            }
        }
    }

    /// Whether every binding uses the buffer a row at a time, and their rows cover the same bytes.
    fn is_divisible(&self, index: BufferIndex) -> bool {
        let buffer = &self.plan.buffers[index];
        let span = |rows: super::Rows| (rows.offset, rows.len * rows.stride);
        buffer.role != Role::Unused
            && self.wiring.uses(index).all(|(_, Binding { uniform, ty, usage, .. })| {
                let rows = super::Rows::of(ty, buffer.bytes);
                !uniform && usage.beyond_rows.is_none() && span(rows) == span(buffer.rows)
            })
    }

    /// How copies of the buffer combine, if every pass agrees on that.
    fn folds(&self, index: BufferIndex) -> Option<&Vec<Fold>> {
        if self.plan.list.as_ref().is_some_and(|list| list.counter == index) {
            return self.appending.map(|appending| &appending.folds);
        }
        let mut folds = self.wiring.uses(index).map(|(_, binding)| binding.usage.folds.as_ref());
        folds.next()?.filter(|&first| folds.all(|other| other == Some(first)))
    }

    /// The flag that would give the buffer a role, if it is a list or a counter and has none.
    fn append_flag(&self, index: BufferIndex) -> Option<String> {
        let (pass, _) = self.wiring.uses(index).next().filter(|_| self.plan.list.is_none())?;
        let (appending, [list, counter]) = pass.kernel.appends.iter().find_map(|appending| {
            let buffers = [appending.list, appending.counter].map(|binding| pass.buffers[binding]);
            buffers.contains(&index).then(|| (appending, buffers.map(|at| &self.plan.buffers[at])))
        })?;
        let member = match &counter.ty {
            crate::layout::Type::Struct { members, .. } => {
                members.iter().find(|member| member.offset == appending.offset)
            }
            _ => None,
        };
        let field = member.map(|member| format!(".{}", member.name)).unwrap_or_default();
        Some(format!("--append {}={}{field}", list.name, counter.name))
    }

    /// `why` a buffer has no role, after its name and the line that is most to blame.
    fn at(&self, index: BufferIndex, why: &str) -> String {
        let first = |line: fn(&Binding) -> Option<u32>| {
            self.wiring.uses(index).find_map(|(pass, binding)| Some((pass.name, line(binding)?)))
        };
        let place = first(|it| it.usage.beyond_rows).or_else(|| first(|it| it.usage.written));
        let (kernel, line) = place.unwrap_or_default();
        format!("{kernel}:{line}: `{}` {why}", self.plan.buffers[index].name)
    }
}

impl Cut {
    /// The likeliest number of rows that belong to each item.
    fn rows_per_item(&self, buffer: &Buffer) -> Option<u64> {
        let len = buffer.rows.len;
        let (invocations, per_item, items) = match *self {
            Self::Layers { invocations, per_item, items } => (invocations, per_item, items),
            Self::Equal(items) => {
                return (len > 0 && len.is_multiple_of(items)).then_some(len / items);
            }
        };
        // The first axis of an image or a matrix may be shorter than a grid that was rounded up.
        let by_shape = match buffer.shape[..] {
            [first, _, ..] if first > 0 && first <= invocations => len / first * per_item,
            _ => 0,
        };
        let by_invocation = len.div_ceil(invocations) * per_item;
        let by_workgroup = len.div_ceil(items);
        [by_shape, by_invocation, by_workgroup]
            .into_iter()
            .find(|&rows| rows > 0 && len.div_ceil(rows) == items)
    }
}

impl std::fmt::Display for Cut {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Layers { invocations, items, .. } => {
                write!(f, "{invocations} invocations or {items} workgroups")
            }
            Self::Equal(items) => write!(f, "{items} items"),
        }
    }
}
