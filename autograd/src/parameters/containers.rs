//! The standard library's types as parameters.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use abaca_scalar::{Element, bf16, f16};

use super::{Parameters, Part, Place, Slot, Visit, VisitMut};
use crate::{AnyTensor, Tensor};

impl Parameters for AnyTensor {
    #[inline]
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        visit(place, Part::Tensor(self));
    }

    #[inline]
    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        visit(place, Slot { tensor: self });
    }
}

impl<T: Element> Parameters for Tensor<T> {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        self.any.visit(place, visit);
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        self.any.visit_mut(place, visit);
    }
}

macro_rules! without_tensors {
    ($($($t:ty),+: $part:ident |$x:ident| $words:expr;)*) => {$($(
        impl Parameters for $t {
            fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
                let $x = self;
                $words.into_iter().for_each(|word| visit(place, Part::$part(word)));
            }

            fn visit_mut(&mut self, _: Place<'_>, _: VisitMut<'_>) {}
        }
    )+)*};
}

without_tensors! {
    bool, i8, i16, i32, i64, u8, u16, u32, u64: Word |x| [x.to_word()];
    f16, bf16, f32, f64: Float |x| [x.to_word()];
    usize, isize, char: Word |x| [*x as u64];
    String, &str: Word |text| std::iter::once(text.len() as u64).chain(text.bytes().map(u64::from));
    (): Word |_unit| [];
}

impl<T> Parameters for PhantomData<T> {
    fn visit(&self, _: Place<'_>, _: Visit<'_>) {}

    fn visit_mut(&mut self, _: Place<'_>, _: VisitMut<'_>) {}
}

impl<P: Parameters> Parameters for Box<P> {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        P::visit(self, place, visit);
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        P::visit_mut(self, place, visit);
    }
}

impl<P: Parameters> Parameters for Option<P> {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        visit(place, Part::Word(self.is_some().into()));
        self.iter().for_each(|value| value.visit(place, visit));
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        self.iter_mut().for_each(|value| value.visit_mut(place, visit));
    }
}

macro_rules! sequences {
    ($([$($generics:tt)*] $t:ty;)*) => {$(
        impl<P: Parameters, $($generics)*> Parameters for $t {
            fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
                visit(place, Part::Word(self.len() as u64));
                self.iter().enumerate().for_each(|(index, item)| item.visit(place.index(index), visit));
            }

            fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
                self.iter_mut().enumerate().for_each(|(index, item)| item.visit_mut(place.index(index), visit));
            }
        }
    )*};
}

sequences! {
    [] Vec<P>;
    [const N: usize] [P; N];
}

impl<P: Parameters> Parameters for BTreeMap<String, P> {
    fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
        visit(place, Part::Word(self.len() as u64));
        for (name, item) in self {
            name.visit(place, visit);
            item.visit(place.field(name), visit);
        }
    }

    fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
        self.iter_mut().for_each(|(name, item)| item.visit_mut(place.field(name), visit));
    }
}

macro_rules! tuples {
    ($(($($item:ident $index:tt),+))*) => {$(
        impl<$($item: Parameters),+> Parameters for ($($item,)+) {
            fn visit(&self, place: Place<'_>, visit: Visit<'_>) {
                $(self.$index.visit(place.index($index), visit);)+
            }

            fn visit_mut(&mut self, place: Place<'_>, visit: VisitMut<'_>) {
                $(self.$index.visit_mut(place.index($index), visit);)+
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6)
    (A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7)
}
