#![doc = include_str!("../README.md")]
#![forbid(unsafe_code)]

mod field;

use proc_macro2::TokenStream;
use quote::quote;
use syn::{Data, DeriveInput, Error, Fields, Result, parse_macro_input, parse_quote};

use crate::field::Field;

/// Implements `abaca_autograd::Parameters` for a struct or an enum, field by field.
#[proc_macro_derive(Parameters, attributes(abaca))]
pub fn derive_parameters(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input as DeriveInput), quote!(::abaca_autograd))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// Implements `abaca::Parameters` for a struct or an enum, field by field.
#[proc_macro_derive(AbacaParameters, attributes(abaca))]
pub fn derive_abaca_parameters(input: proc_macro::TokenStream) -> proc_macro::TokenStream {
    expand(parse_macro_input!(input as DeriveInput), quote!(::abaca))
        .unwrap_or_else(Error::into_compile_error)
        .into()
}

/// A program can name only the crates that it depends on, so `root` is the one that it took the macro from.
fn expand(input: DeriveInput, root: TokenStream) -> Result<TokenStream> {
    let variants: Vec<(TokenStream, &Fields)> = match &input.data {
        Data::Struct(data) => vec![(quote!(Self), &data.fields)],
        Data::Enum(data) => data
            .variants
            .iter()
            .map(|variant| (&variant.ident, &variant.fields))
            .map(|(name, fields)| (quote!(Self::#name), fields))
            .collect(),
        Data::Union(_) => return Err(Error::new_spanned(&input.ident, "a union cannot hold parameters")),
    };
    let mut generics = input.generics.clone();
    let (mut visits, mut visits_mut) = (Vec::new(), Vec::new());
    for (tag, (path, fields)) in (0u64..).zip(&variants) {
        let fields = Field::all(fields)?;
        if input.generics.type_params().next().is_some() {
            let predicates = &mut generics.make_where_clause().predicates;
            predicates.extend(fields.iter().filter_map(Field::bound));
            predicates.push(parse_quote!(Self: ::core::clone::Clone));
        }
        let bindings = fields.iter().map(Field::binding);
        let pattern = quote!(#path { #(#bindings),* });
        let tag = (variants.len() > 1).then(|| quote!(visit(place, __abaca::parameters::Part::Word(#tag));));
        let (visit, visit_mut) = (fields.iter().map(Field::visit), fields.iter().map(Field::visit_mut));
        let ties = fields.iter().map(|field| field.tie(&fields)).collect::<Result<Vec<_>>>()?;
        visits.push(quote!(#pattern => { #tag #(#visit)* }));
        visits_mut.push(quote!(#pattern => { #(#visit_mut)* #(#ties)* }));
    }
    let (name, (parameters, arguments, bounds)) = (&input.ident, generics.split_for_impl());
    Ok(quote! {
        const _: () = {
            use #root as __abaca;

            #[automatically_derived]
            #[allow(unused_variables)]
            impl #parameters __abaca::Parameters for #name #arguments #bounds {
                fn visit(&self, place: __abaca::parameters::Place<'_>, visit: __abaca::parameters::Visit<'_>) {
                    match self { #(#visits)* }
                }

                fn visit_mut(&mut self, place: __abaca::parameters::Place<'_>, visit: __abaca::parameters::VisitMut<'_>) {
                    match self { #(#visits_mut)* }
                }
            }
        };
    })
}
