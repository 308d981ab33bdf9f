//! Bounds what decoding may cost. One byte of a message can stand for a hundred of memory, or for a
//! level of the stack, so the size of the message bounds neither.

use std::{cell::Cell, fmt};

use serde::de::{
    Deserialize, DeserializeSeed, Deserializer, EnumAccess, Error, MapAccess, SeqAccess,
    VariantAccess, Visitor,
};

use crate::limits::DECODED_BYTES;

/// The enums that may lie inside one another. Only an enum can end a recursive type.
const DEPTH: u32 = 96;
/// The entries that a map makes room for at a time.
const MAP_NODE: usize = 12;

/// What a decoder has spent.
#[derive(Default)]
pub(crate) struct Meter {
    bytes: Cell<usize>,
    depth: Cell<u32>,
}

/// Any part of a decoder, which hands on the meter to the parts that it makes.
struct Metered<'m, T>(T, &'m Meter);

/// A visitor, or its elements, for a list or a map that lives on the heap.
struct Heap<'m, T>(T, &'m Meter);

impl Meter {
    pub(crate) fn decode<'de, T: Deserialize<'de>, D: Deserializer<'de>>(
        &self,
        decoder: D,
    ) -> Result<T, D::Error> {
        T::deserialize(Metered(decoder, self))
    }

    /// About the memory of the lists and maps so far, without their texts and blobs.
    pub(crate) fn bytes(&self) -> usize {
        self.bytes.get()
    }

    pub(crate) fn is_spent(&self) -> bool {
        self.bytes() as u64 > DECODED_BYTES || self.depth.get() > DEPTH
    }

    fn spend<E: Error>(&self, bytes: usize, depth: u32) -> Result<(), E> {
        self.bytes.set(self.bytes() + bytes);
        self.depth.set(self.depth.get() + depth);
        if self.is_spent() { Err(E::custom("the meter is spent")) } else { Ok(()) }
    }
}

macro_rules! decode_with {
    ($wrap:ident: $($method:ident($($argument:ident: $ty:ty),*))+) => {$(
        fn $method<V: Visitor<'de>>(self, $($argument: $ty,)* visitor: V) -> Result<V::Value, Self::Error> {
            self.0.$method($($argument,)* $wrap(visitor, self.1))
        }
    )+};
}

/// What has no parts needs no meter.
fn plain<V>(visitor: V, _: &Meter) -> V {
    visitor
}

type Name = &'static str;
type Names = &'static [Name];

impl<'de, D: Deserializer<'de>> Deserializer<'de> for Metered<'_, D> {
    type Error = D::Error;

    decode_with! { plain:
        deserialize_any() deserialize_ignored_any() deserialize_identifier() deserialize_bool()
        deserialize_i8() deserialize_i16() deserialize_i32() deserialize_i64()
        deserialize_u8() deserialize_u16() deserialize_u32() deserialize_u64()
        deserialize_f32() deserialize_f64() deserialize_char()
        deserialize_str() deserialize_string() deserialize_bytes() deserialize_byte_buf()
        deserialize_unit() deserialize_unit_struct(name: Name)
    }
    decode_with! { Metered:
        deserialize_option() deserialize_newtype_struct(name: Name) deserialize_tuple(len: usize)
        deserialize_tuple_struct(name: Name, len: usize) deserialize_struct(name: Name, fields: Names)
        deserialize_enum(name: Name, variants: Names)
    }
    decode_with! { Heap: deserialize_seq() deserialize_map() }

    fn is_human_readable(&self) -> bool {
        self.0.is_human_readable()
    }
}

impl<'de, S: DeserializeSeed<'de>> DeserializeSeed<'de> for Metered<'_, S> {
    type Value = S::Value;

    fn deserialize<D: Deserializer<'de>>(self, decoder: D) -> Result<S::Value, D::Error> {
        self.0.deserialize(Metered(decoder, self.1))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Metered<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_none<E: Error>(self) -> Result<V::Value, E> {
        self.0.visit_none()
    }

    fn visit_some<D: Deserializer<'de>>(self, decoder: D) -> Result<V::Value, D::Error> {
        self.0.visit_some(Metered(decoder, self.1))
    }

    fn visit_newtype_struct<D: Deserializer<'de>>(self, decoder: D) -> Result<V::Value, D::Error> {
        self.0.visit_newtype_struct(Metered(decoder, self.1))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, fields: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Metered(fields, self.1))
    }

    fn visit_enum<A: EnumAccess<'de>>(self, variant: A) -> Result<V::Value, A::Error> {
        self.1.spend(0, 1)?;
        let value = self.0.visit_enum(Metered(variant, self.1))?;
        self.1.depth.update(|depth| depth - 1);
        Ok(value)
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        self.0.next_element_seed(Metered(seed, self.1))
    }
}

impl<'de, 'm, A: EnumAccess<'de>> EnumAccess<'de> for Metered<'m, A> {
    type Error = A::Error;
    type Variant = Metered<'m, A::Variant>;

    fn variant_seed<S: DeserializeSeed<'de>>(
        self,
        seed: S,
    ) -> Result<(S::Value, Self::Variant), A::Error> {
        self.0.variant_seed(seed).map(|(tag, variant)| (tag, Metered(variant, self.1)))
    }
}

impl<'de, A: VariantAccess<'de>> VariantAccess<'de> for Metered<'_, A> {
    type Error = A::Error;

    decode_with! { Metered: tuple_variant(len: usize) struct_variant(fields: Names) }

    fn unit_variant(self) -> Result<(), A::Error> {
        self.0.unit_variant()
    }

    fn newtype_variant_seed<S: DeserializeSeed<'de>>(self, seed: S) -> Result<S::Value, A::Error> {
        self.0.newtype_variant_seed(Metered(seed, self.1))
    }
}

impl<'de, V: Visitor<'de>> Visitor<'de> for Heap<'_, V> {
    type Value = V::Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.expecting(f)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, elements: A) -> Result<V::Value, A::Error> {
        self.0.visit_seq(Heap(elements, self.1))
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<V::Value, A::Error> {
        if entries.size_hint() != Some(0) {
            self.1.spend(MAP_NODE * 2 * size_of::<String>(), 0)?;
        }
        self.0.visit_map(Heap(entries, self.1))
    }
}

impl<'de, A: SeqAccess<'de>> SeqAccess<'de> for Heap<'_, A> {
    type Error = A::Error;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let element = self.0.next_element_seed(Metered(seed, self.1))?;
        self.1.spend(element.as_ref().map_or(0, size_of_val), 0).map(|()| element)
    }

    fn size_hint(&self) -> Option<usize> {
        self.0.size_hint()
    }
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for Heap<'_, A> {
    type Error = A::Error;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, A::Error> {
        let key = self.0.next_key_seed(Metered(seed, self.1))?;
        self.1.spend(key.as_ref().map_or(0, size_of_val), 0).map(|()| key)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, A::Error> {
        self.1.spend(size_of::<S::Value>(), 0)?;
        self.0.next_value_seed(Metered(seed, self.1))
    }
}

#[cfg(test)]
mod tests {
    use crate::{
        id::LeaseId,
        layout::{Scalar, Type},
        wire::{self, Delivery, FromWorker, Malformed},
    };

    #[test]
    fn small_elements_cannot_add_up_to_much_memory() {
        let steps = |count| {
            wire::encode(&FromWorker::Deliver(LeaseId(1), vec![Delivery::Finished(None); count]))
        };
        let (_, bytes) = wire::decode_weighed::<FromWorker>(&steps(1000)).unwrap();
        assert!(bytes >= 1000 * size_of::<Delivery>());
        assert!(matches!(wire::decode::<FromWorker>(&steps(1 << 20)), Err(Malformed::Costly)));
    }

    #[test]
    fn a_type_cannot_nest_until_the_stack_overflows() {
        let nested = |depth| [vec![3; depth], vec![0, 0], [0, 4].repeat(depth)].concat();
        let element = Box::new(Type::Scalar(Scalar::U32));
        assert_eq!(
            wire::decode(&nested(1)).ok(),
            Some(Type::Array { element, len: None, stride: 4 })
        );
        assert!(wire::decode::<Type>(&nested(64)).is_ok());
        assert!(matches!(wire::decode::<Type>(&nested(1 << 20)), Err(Malformed::Costly)));
    }
}
