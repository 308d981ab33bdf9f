//! The first guess at a plan, from the kernel's reflection and the sizes of its data.

use super::{Buffer, Plan, PlanError, Role, Rows};
use crate::{
    JobSpec, Reflection,
    job::BufferSpec,
    limits,
    profile::{Limits, Needs},
    reflection::Binding,
    text::{self, Size},
};

impl Plan {
    /// Plans the job `spec`, whose kernel is described by `kernel`.
    pub fn new(spec: &JobSpec, kernel: &Reflection) -> Result<Self, PlanError> {
        for name in spec.buffers.keys() {
            kernel.binding(name)?;
        }
        check_settings(spec)?;
        if kernel.bindings.iter().all(|binding| binding.usage.written.is_none()) {
            return Err(PlanError::NoEffect);
        }
        let unstated = BufferSpec::default();
        let stated = |binding: &Binding| spec.buffers.get(&binding.name).unwrap_or(&unstated);
        kernel.bindings.iter().try_for_each(|binding| check_source(binding, stated(binding)))?;

        let axes = grid(spec, kernel)?;
        let buffers = kernel.bindings.iter().map(|binding| sized(binding, stated(binding), &axes));
        let mut plan = Self {
            grid: [0, 1, 2].map(|axis| axes.get(axis).copied().unwrap_or(1)),
            workgroup_size: kernel.workgroup_size,
            axis: None,
            buffers: buffers.collect::<Result<_, _>>()?,
            kernel_needs: kernel.needs(),
            notices: Vec::new(),
        };
        plan.cut(&spec.program.name, &kernel.bindings);
        Ok(plan)
    }

    /// Picks the axis and the roles, if the job can be cut.
    fn cut(&mut self, kernel_name: &str, bindings: &[Binding]) {
        let workgroups = self.workgroups();
        let Some(axis) = workgroups.iter().rposition(|&count| count > 1) else { return };
        let cut = Cut {
            invocations: self.grid[axis],
            per_item: self.workgroup_size[axis].into(),
            items: workgroups[axis],
        };
        let roles = self.buffers.iter().zip(bindings).map(|(buffer, binding)| {
            cut.role(buffer, binding).map_err(|why| {
                let line = binding.usage.beyond_rows.or(binding.usage.written).unwrap_or_default();
                format!("{kernel_name}:{line}: `{}` {why}", buffer.name)
            })
        });
        match roles.collect::<Result<Vec<_>, _>>() {
            Ok(roles) => {
                self.axis = Some(axis);
                self.buffers.iter_mut().zip(roles).for_each(|(buffer, role)| buffer.role = role);
            }
            Err(why) => self.join(&why),
        }
    }
}

impl Reflection {
    /// The binding called `name`.
    pub fn binding(&self, name: &str) -> Result<&Binding, PlanError> {
        self.bindings.iter().find(|binding| binding.name == name).ok_or_else(|| {
            let known = text::names(self.bindings.iter().map(|binding| &binding.name));
            PlanError::UnknownBinding { name: name.into(), known }
        })
    }

    /// What the rewritten kernel needs of a device, whatever its data.
    pub fn needs(&self) -> Needs {
        let count = |uniform| {
            let used = self.bindings.iter().filter(|binding| binding.usage.used);
            used.filter(|binding| binding.uniform == uniform).count() as u64
        };
        let workgroup_size = self.workgroup_size.map(u64::from);
        let limits = Limits {
            // The status takes a binding only where every device has one to spare.
            storage_buffers: count(false),
            // One more holds the task's parameters.
            uniform_buffers: count(true) + 1,
            workgroup_bytes: self.workgroup_bytes,
            workgroup_invocations: workgroup_size.iter().product(),
            workgroup_size,
            ..Limits::default()
        };
        Needs { features: self.features, limits, memory_bytes: 0 }
    }
}

/// Checks what does not depend on the kernel.
fn check_settings(spec: &JobSpec) -> Result<(), PlanError> {
    // A broker stores the spec as JSON, which has no such numbers.
    match spec.program.overrides.iter().find(|(_, value)| !value.is_finite()) {
        Some((name, _)) => Err(PlanError::NotFinite(name.clone())),
        None if spec.task_size == Some(0) => Err(PlanError::EmptyTasks),
        None if spec.timeout.is_zero() => Err(PlanError::NoTime),
        None if spec.program.name.len() > limits::TEXT_BYTES => Err(PlanError::NameTooLong),
        None => Ok(()),
    }
}

/// Checks that a buffer's contents come from somewhere, if they matter.
fn check_source(binding: &Binding, stated: &BufferSpec) -> Result<(), PlanError> {
    match binding.usage.written {
        None if !stated.input && binding.usage.used => {
            Err(PlanError::MissingInput(binding.name.clone()))
        }
        None if !stated.input && stated.output => {
            Err(PlanError::NeverWritten(binding.name.clone()))
        }
        _ => Ok(()),
    }
}

fn elements(shape: &[u64]) -> u64 {
    shape.iter().fold(1, |product, &len| product.saturating_mul(len))
}

/// The stated grid, or one invocation for each element of the inputs.
fn grid(spec: &JobSpec, kernel: &Reflection) -> Result<Vec<u64>, PlanError> {
    if let Some(axes) = &spec.grid {
        return match axes.iter().find(|&&len| len > limits::AXIS_INVOCATIONS) {
            _ if !(1..=3).contains(&axes.len()) => Err(PlanError::GridAxes(axes.len())),
            Some(&len) => Err(PlanError::AxisTooLong(len)),
            None => Ok(axes.clone()),
        };
    }
    if !kernel.one_dimensional {
        return Err(PlanError::GridNeeded("the kernel uses more than one axis".into()));
    }
    let used = kernel.bindings.iter().filter(|binding| binding.usage.used);
    let mut lengths = used.filter_map(|binding| {
        let stated = spec.buffers.get(&binding.name).filter(|stated| stated.input)?;
        Some((&binding.name, elements(stated.shape.as_ref()?)))
    });
    let (first, len) = lengths
        .next()
        .ok_or_else(|| PlanError::GridNeeded("it has no runtime-sized input to go by".into()))?;
    match lengths.find(|&(_, other)| other != len) {
        Some((second, other)) => Err(PlanError::GridNeeded(format!(
            "its inputs differ in length (`{first}` has {len} elements and `{second}` has {other})"
        ))),
        None => Ok(vec![len]),
    }
}

/// A buffer with its size settled, in the role that it has in a job of one piece.
fn sized(binding: &Binding, stated: &BufferSpec, grid: &[u64]) -> Result<Buffer, PlanError> {
    let Binding { name, ty, usage, .. } = binding;
    let runtime_sized = ty.runtime_array().is_some();
    let guessed = runtime_sized && stated.shape.is_none() && usage.written.is_some();
    let shape = match &stated.shape {
        Some(_) if !runtime_sized => {
            return Err(PlanError::ShapeOfFixed { name: name.clone(), ty: ty.to_string() });
        }
        Some(shape) if shape.len() > limits::SHAPE_AXES => {
            return Err(PlanError::ShapeAxes(name.clone()));
        }
        Some(shape) => shape.clone(),
        None if guessed && usage.folds.is_some() => {
            return Err(PlanError::ShapeNeeded(name.clone()));
        }
        None if guessed => grid.iter().rev().copied().collect(),
        None if runtime_sized => vec![0],
        None => Vec::new(),
    };
    let len = elements(&shape);
    if len > limits::BUFFER_ELEMENTS {
        return Err(PlanError::BufferTooLong(name.clone()));
    }
    if ty.size(len) > limits::BUFFER_BYTES {
        return Err(PlanError::BufferTooLarge(name.clone()));
    }
    let rows = ty.spine().map_or_else(Rows::default, |spine| Rows {
        offset: spine.offset.into(),
        stride: spine.stride.into(),
        len: spine.len.map_or(len, u64::from),
    });
    let role = match usage.written {
        Some(_) => Role::Whole,
        None if usage.used => Role::Shared,
        None => Role::Unused,
    };
    Ok(Buffer {
        name: name.clone(),
        uniform: binding.uniform,
        bytes: ty.size(len),
        rows,
        shape,
        guessed,
        input: stated.input,
        output: stated.output,
        role,
    })
}

/// The axis along which a job is cut.
struct Cut {
    invocations: u64,
    per_item: u64,
    items: u64,
}

impl Cut {
    /// The buffer's role under this cut, or why it has none.
    fn role(&self, buffer: &Buffer, binding: &Binding) -> Result<Role, String> {
        let usage = &binding.usage;
        let written = usage.written.is_some();
        let divisible = usage.used && !binding.uniform && usage.beyond_rows.is_none();
        match (&usage.folds, self.rows_per_item(buffer).filter(|_| divisible)) {
            (Some(folds), _) if buffer.bytes <= limits::REDUCE_BYTES => {
                Ok(Role::Reduce(folds.clone()))
            }
            (_, Some(rows_per_item)) => Ok(Role::Split { rows_per_item, written }),
            _ if !written => Ok(buffer.role.clone()),
            (Some(_), None) => Err(format!(
                "is larger than the {} that each task may return a copy of",
                Size(limits::REDUCE_BYTES)
            )),
            (None, None) if !divisible => Err("is written, and not used row by row".into()),
            (None, None) => Err(format!(
                "is written, and its {} rows do not line up with {} invocations or {} workgroups",
                buffer.rows.len, self.invocations, self.items
            )),
        }
    }

    /// The likeliest number of rows that belong to each item.
    fn rows_per_item(&self, buffer: &Buffer) -> Option<u64> {
        let len = buffer.rows.len;
        // The first axis of an image or a matrix may be shorter than a grid that was rounded up.
        let by_shape = match buffer.shape[..] {
            [first, _, ..] if first > 0 && first <= self.invocations => len / first * self.per_item,
            _ => 0,
        };
        let by_invocation = len.div_ceil(self.invocations) * self.per_item;
        let by_workgroup = len.div_ceil(self.items);
        [by_shape, by_invocation, by_workgroup]
            .into_iter()
            .find(|&rows| rows > 0 && len.div_ceil(rows) == self.items)
    }
}
