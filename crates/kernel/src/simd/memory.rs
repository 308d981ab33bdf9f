//! Writes the statements that do not branch: above all, loads, stores and atomics.
//!
//! Neighbouring words are moved as one vector. Anything else goes lane by lane, in order.

use wasm_encoder::{BlockType, ValType};

use super::{
    LONGEST_STRIDE, SUBGROUP_SIZE,
    emit::{Emitter, Local, at, lanes},
    ops,
};
use crate::lower::ir::{Access, Binary, Kind, Part, Space, Statement, Value};

/// Where the lanes of an access are.
#[derive(Clone, Copy)]
struct Addresses {
    /// The first lane's address if there is a stride, and else the vectors of all.
    local: Local,
    stride: Option<u32>,
    /// What a part's offset is multiplied by. Private memory has all lanes of a word side by side.
    scale: u32,
}

/// The parts of an access that can be moved together: one, or those within 16 bytes of each lane.
fn runs(mut parts: &[Part], least: usize) -> impl Iterator<Item = &[Part]> {
    std::iter::from_fn(move || {
        let first = parts.first()?;
        let fits = |part: &&Part| !part.half && part.offset - first.offset < 16;
        let len = parts.iter().take_while(fits).count();
        parts.split_off(..if len >= least { len } else { 1 })
    })
}

impl Emitter<'_> {
    pub(super) fn straight(&mut self, statement: &Statement) {
        let (frame, mask, width) = (self.frame, self.mask, self.layout.width);
        match *statement {
            Statement::Let(value) => self.compute(value),
            Statement::Load(ref access) if !self.is_varying(access.parts[0].value) => {
                self.load_scalars(access)
            }
            Statement::Load(ref access) => self.load(access),
            Statement::Store(ref access) => self.store(access),
            Statement::Atomic { ref access, op, compare, result } => {
                self.atomic(access, op, compare, result)
            }
            Statement::Clear(ref bytes) => {
                let [start, len] = [bytes.start, bytes.end - bytes.start]
                    .map(|bytes| (bytes * width).cast_signed());
                self.code()
                    .local_get(frame)
                    .i32_const(start)
                    .i32_add()
                    .i32_const(0)
                    .i32_const(len)
                    .memory_fill(0);
            }
            Statement::Shuffle { value, lane, result } => {
                let home = self.home(result);
                self.set_vectors(home, |this, vector| {
                    // What a lane that is off holds may depend on what lies next to a buffer.
                    this.vector(value, vector);
                    this.code().local_get(mask + vector).v128_and();
                    this.vector(lane, vector);
                    this.code()
                        .v128_const(lanes(|_| 0x0404_0404))
                        .i32x4_mul()
                        .v128_const(lanes(|_| 0x0302_0100))
                        .v128_or();
                    this.code().i8x16_swizzle();
                });
            }
            Statement::Ballot { value, result } => {
                let home = self.home(result);
                self.set_vectors(home, |this, vector| {
                    this.vector(value, vector);
                    this.code().local_get(mask + vector).v128_and().i32x4_bitmask().i32x4_splat();
                });
            }
            _ => unreachable!("{statement:?} is control flow"),
        }
    }

    /// The lanes that run and for which the access is on, unless that is known to be all.
    fn active(&mut self, access: &Access) -> Option<Local> {
        let (mask, full) = (self.mask, self.full);
        (!full || access.when.is_some()).then(|| {
            self.new_vectors(|this, vector| match access.when {
                Some(when) if full => this.vector(when, vector),
                Some(when) => {
                    this.vector(when, vector);
                    this.code().local_get(mask + vector).v128_and();
                }
                None => _ = this.code().local_get(mask + vector),
            })
        })
    }

    fn push_start(&mut self, space: Space) {
        match space {
            Space::Slot(position) => {
                let start = self.slot(position);
                self.code().local_get(start);
            }
            Space::Private => {
                let frame = self.frame;
                self.code().local_get(frame);
            }
            Space::Constant | Space::Workgroup => {
                let start = if space == Space::Constant {
                    self.layout.constants
                } else {
                    self.layout.workgroup
                };
                self.code().i32_const(start.cast_signed());
            }
        }
    }

    /// The stride of an access in memory, if its address has `stride`.
    fn stride_in_memory(access: &Access, stride: Option<u32>) -> Option<u32> {
        match access.space {
            Space::Private => stride.filter(|&stride| stride == 0).map(|_| 4),
            _ => stride.filter(|&stride| stride <= LONGEST_STRIDE),
        }
    }

    fn scale(&self, access: &Access) -> u32 {
        if access.space == Space::Private { self.layout.width } else { 1 }
    }

    /// Addresses that step evenly. All are within the margin of that of any lane which is on.
    fn even_addresses(&mut self, access: &Access, stride: u32) -> Addresses {
        let scale = self.scale(access);
        self.likely_base(access.address);
        self.code().i32_const(scale.ilog2().cast_signed()).i32_shl();
        self.push_start(access.space);
        self.code().i32_add();
        Addresses { local: self.keep(ValType::I32), stride: Some(stride), scale }
    }

    /// The addresses, by what is certain of them. If they do not step evenly, lanes that are not
    /// `active` get the start of the space.
    fn addresses(&mut self, access: &Access, active: Option<Local>) -> Addresses {
        if let Some(stride) =
            Self::stride_in_memory(access, self.shapes.shape(access.address).stride())
        {
            return self.even_addresses(access, stride);
        }
        let scale = self.scale(access);
        let local = self.new_vectors(|this, vector| {
            this.vector(access.address, vector);
            active
                .into_iter()
                .for_each(|active| _ = this.code().local_get(active + vector).v128_and());
            if scale > 1 {
                let offsets = lanes(|lane| 4 * (SUBGROUP_SIZE * vector + lane));
                this.code()
                    .i32_const(scale.ilog2().cast_signed())
                    .i32x4_shl()
                    .v128_const(offsets)
                    .i32x4_add();
            }
            this.push_start(access.space);
            this.code().i32x4_splat().i32x4_add();
        });
        Addresses { local, stride: None, scale }
    }

    /// Writes an access twice, if scalars can tell when it is on for every lane and has a stride
    /// that `suits`: as `usual` for then, and as `general`.
    fn usually(
        &mut self,
        access: &Access,
        suits: impl Fn(u32) -> bool,
        usual: impl FnOnce(&mut Self, Addresses),
        general: impl FnOnce(&mut Self),
    ) {
        let stride = Self::stride_in_memory(access, self.likely_stride(access.address));
        let is_in_doubt = access.when.is_some() || self.is_varying(access.address);
        let Some(stride) = stride.filter(|&stride| is_in_doubt && suits(stride)) else {
            return general(self);
        };
        match access.when {
            None => _ = self.code().i32_const(1),
            Some(when) if self.hint(when, true) => {}
            Some(_) => return general(self),
        }
        self.and_guesses_hold(&[access.address]);
        self.expect(true).if_(BlockType::Empty);
        let addresses = self.even_addresses(access, stride);
        usual(self, addresses);
        self.free([addresses.local]);
        self.code().else_();
        general(self);
        self.code().end();
    }

    /// Pushes the address from which a lane's part lies at the offset that is returned.
    fn push_address(
        &mut self,
        Addresses { local, stride, scale }: Addresses,
        lane: u32,
        part: &Part,
    ) -> wasm_encoder::MemArg {
        match stride {
            Some(_) => self.code().local_get(local),
            None => self
                .code()
                .local_get(local + lane / SUBGROUP_SIZE)
                .i32x4_extract_lane((lane % SUBGROUP_SIZE) as u8),
        };
        at(part.offset * scale + lane * stride.unwrap_or(0))
    }

    fn load_scalars(&mut self, access: &Access) {
        if let Some(when) = access.when {
            for part in &access.parts {
                let home = self.home(part.value);
                self.code().i32_const(0).local_set(home);
            }
            self.scalar(when);
            self.code().if_(BlockType::Empty);
        }
        let addresses = self.addresses(access, None);
        for part in &access.parts {
            let (place, home) = (self.push_address(addresses, 0, part), self.home(part.value));
            let mut code = self.code();
            if part.half { code.i32_load16_u(place) } else { code.i32_load(place) }.local_set(home);
        }
        access.when.into_iter().for_each(|_| _ = self.code().end());
        self.free([addresses.local]);
    }

    fn load(&mut self, access: &Access) {
        self.usually(
            access,
            |_| true,
            |this, addresses| this.load_parts(access, addresses),
            |this| this.load_any(access),
        );
    }

    fn load_any(&mut self, access: &Access) {
        let active = self.active(access);
        let addresses = self.addresses(access, active);
        // If no lane is on, the first one's address may be anything.
        if let Some(active) = active.filter(|_| access.when.is_some() && addresses.stride.is_some())
        {
            self.code().local_get(addresses.local).i32_const(0);
            self.any(active);
            self.code().select().local_set(addresses.local);
        }
        self.load_parts(access, addresses);
        if let Some(active) = active.filter(|_| access.when.is_some()) {
            for part in &access.parts {
                let home = self.home(part.value);
                self.set_vectors(home, |this, vector| {
                    _ = this.code().local_get(home + vector).local_get(active + vector).v128_and()
                });
            }
        }
        self.free(active.into_iter().chain([addresses.local]));
    }

    fn load_parts(&mut self, access: &Access, addresses: Addresses) {
        let is_scattered = addresses.scale == 1 && !matches!(addresses.stride, Some(0 | 4));
        for run in runs(&access.parts, if is_scattered { 3 } else { usize::MAX }) {
            if let [part] = run {
                let home = self.home(part.value);
                self.set_vectors(home, |this, vector| this.load_part(addresses, vector, part));
                continue;
            }
            for vector in self.vectors() {
                let rows = [0, 1, 2, 3].map(|lane| {
                    let place =
                        self.push_address(addresses, SUBGROUP_SIZE * vector + lane, &run[0]);
                    self.code().v128_load(place);
                    self.keep(ValType::V128)
                });
                self.transpose(rows);
                for part in run {
                    let (home, row) =
                        (self.home(part.value), rows[(part.offset - run[0].offset) as usize / 4]);
                    self.code().local_get(row).local_set(home + vector);
                }
                self.free(rows);
            }
        }
    }

    /// Pushes one vector of a part.
    fn load_part(&mut self, addresses: Addresses, vector: u32, part: &Part) {
        let first = SUBGROUP_SIZE * vector;
        match (addresses.stride, part.half) {
            (Some(4), false) | (Some(2), true) | (Some(0), false) => {
                let place = self.push_address(addresses, first, part);
                match addresses.stride {
                    Some(4) => self.code().v128_load(place),
                    Some(2) => self.code().v128_load16x4_u(place),
                    _ => self.code().v128_load32_splat(place),
                };
            }
            _ => {
                // A lane's load takes its address from under the vector so far.
                let places: Vec<_> = (0..SUBGROUP_SIZE)
                    .rev()
                    .map(|lane| self.push_address(addresses, first + lane, part))
                    .collect();
                let mut code = self.code();
                for (place, lane) in places.into_iter().rev().zip(0..) {
                    match (lane, part.half) {
                        (0, false) => code.v128_load32_zero(place),
                        (0, true) => code.v128_const(0).v128_load16_lane(place, 0),
                        (_, false) => code.v128_load32_lane(place, lane),
                        (_, true) => code.v128_load16_lane(place, 2 * lane),
                    };
                }
            }
        }
    }

    /// Turns four vectors' rows into columns.
    fn transpose(&mut self, [a, b, c, d]: [Local; 4]) {
        let mut code = self.code();
        let rounds = [
            ([0, 4, 1, 5], [2, 6, 3, 7], [(a, b), (c, d)], [a, b, c, d]),
            ([0, 1, 4, 5], [2, 3, 6, 7], [(a, c), (b, d)], [a, b, c, d]),
        ];
        for (low, high, pairs, targets) in rounds {
            for (first, second) in pairs {
                for picked in [low, high] {
                    code.local_get(first).local_get(second).i8x16_shuffle(ops::words(picked));
                }
            }
            targets.into_iter().rev().for_each(|target| _ = code.local_set(target));
        }
    }

    fn store(&mut self, access: &Access) {
        let (is_words, running) =
            (access.parts.iter().all(|part| !part.half), (!self.full).then_some(self.mask));
        self.usually(
            access,
            |stride| stride == 4 && is_words,
            |this, addresses| this.store_vectors(access, addresses, running),
            |this| this.store_any(access, is_words),
        );
    }

    fn store_any(&mut self, access: &Access, is_words: bool) {
        let active = self.active(access);
        let addresses = self.addresses(access, None);
        if addresses.stride == Some(4) && is_words {
            self.code().block(BlockType::Empty);
            if let Some(active) = active.filter(|_| access.when.is_some()) {
                self.any(active);
                self.code().i32_eqz().br_if(0);
            }
            self.store_vectors(access, addresses, active);
            self.code().end();
        } else if addresses.stride == Some(0)
            && access.when.is_none()
            && access.parts.iter().all(|part| self.shapes.shape(part.value).is_uniform())
        {
            access.parts.iter().for_each(|part| self.store_lane(addresses, 0, part));
        } else {
            self.scatter(access, addresses, active);
        }
        self.free(active.into_iter().chain([addresses.local]));
    }

    /// One core has the memory to itself, so lanes that are off may write back what is there.
    fn store_vectors(&mut self, access: &Access, addresses: Addresses, active: Option<Local>) {
        for (part, vector) in access
            .parts
            .iter()
            .flat_map(|part| self.vectors().map(move |vector| (part, vector)))
            .collect::<Vec<_>>()
        {
            let place = self.push_address(addresses, SUBGROUP_SIZE * vector, part);
            self.vector(part.value, vector);
            if let Some(active) = active {
                self.code()
                    .local_get(addresses.local)
                    .v128_load(place)
                    .local_get(active + vector)
                    .v128_bitselect();
            }
            self.code().v128_store(place);
        }
    }

    fn store_lane(&mut self, addresses: Addresses, lane: u32, part: &Part) {
        let place = self.push_address(addresses, lane, part);
        self.lane(part.value, lane);
        let mut code = self.code();
        _ = if part.half { code.i32_store16(place) } else { code.i32_store(place) };
    }

    fn scatter(&mut self, access: &Access, addresses: Addresses, active: Option<Local>) {
        let runs: Vec<_> =
            runs(&access.parts, if addresses.scale == 1 { 4 } else { usize::MAX }).collect();
        for vector in self.vectors() {
            let transposed = runs.iter().map(|run| {
                let rows = run.first_chunk::<4>()?.map(|part| {
                    self.vector(part.value, vector);
                    self.keep(ValType::V128)
                });
                self.transpose(rows);
                Some(rows)
            });
            let transposed: Vec<_> = transposed.collect();
            self.for_each_lane(vector, active, |this, lane| {
                for (run, rows) in runs.iter().zip(&transposed) {
                    let Some(rows) = rows else {
                        this.store_lane(addresses, lane, &run[0]);
                        continue;
                    };
                    let place = this.push_address(addresses, lane, &run[0]);
                    this.code().local_get(rows[(lane % SUBGROUP_SIZE) as usize]).v128_store(place);
                }
            });
            self.free(transposed.into_iter().flatten().flatten());
        }
    }

    /// Writes code for each lane of a vector, which runs if that lane is `active`.
    fn for_each_lane(
        &mut self,
        vector: u32,
        active: Option<Local>,
        mut write: impl FnMut(&mut Self, u32),
    ) {
        let bits = active.map(|active| {
            self.code().local_get(active + vector).i32x4_bitmask();
            self.keep(ValType::I32)
        });
        for lane in 0..SUBGROUP_SIZE {
            bits.into_iter().for_each(|bits| {
                _ = self.code().local_get(bits).i32_const(1 << lane).i32_and().if_(BlockType::Empty)
            });
            write(self, SUBGROUP_SIZE * vector + lane);
            bits.into_iter().for_each(|_| _ = self.code().end());
        }
        self.free(bits);
    }

    fn atomic(
        &mut self,
        access: &Access,
        op: Option<Binary>,
        compare: Option<Value>,
        result: Value,
    ) {
        let (active, home, part) = (self.active(access), self.home(result), &access.parts[0]);
        let addresses = self.addresses(access, None);
        let [address, old, operand] = [ValType::I32; 3].map(|ty| self.local(ty));
        for vector in self.vectors() {
            self.code().v128_const(0).local_set(home + vector);
            self.for_each_lane(vector, active, |this, lane| {
                let place = this.push_address(addresses, lane, part);
                this.code().local_tee(address).local_get(address).i32_load(place).local_set(old);
                this.lane(part.value, lane);
                if let Some(op) = op {
                    ops::scalar_binary(this.code().local_set(operand), op, Kind::Int, old, operand);
                } else if let Some(compare) = compare {
                    this.code().local_get(old).local_get(old);
                    this.lane(compare, lane);
                    this.code().i32_eq().select();
                }
                this.code().i32_store(place);
                this.code()
                    .local_get(home + vector)
                    .local_get(old)
                    .i32x4_replace_lane((lane % SUBGROUP_SIZE) as u8)
                    .local_set(home + vector);
            });
        }
        self.free(active.into_iter().chain([addresses.local, address, old, operand]));
    }
}
