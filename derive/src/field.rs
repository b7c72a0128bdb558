//! One field, and what its attribute says about it.

use proc_macro2::TokenStream;
use quote::{format_ident, quote, quote_spanned};
use syn::ext::IdentExt;
use syn::punctuated::Punctuated;
use syn::spanned::Spanned;
use syn::{Error, Fields, Ident, LitStr, Member, Result, Token, Type, WherePredicate, parse_quote};

pub struct Field<'a> {
    member: Member,
    /// The variable that a pattern binds it to.
    variable: Ident,
    ty: &'a Type,
    /// Its part of a tensor's name.
    name: String,
    role: Role,
}

enum Role {
    Trained,
    Frozen,
    Constant,
    /// A copy of what is at this path from another field.
    Tied(Punctuated<Member, Token![.]>),
}

impl<'a> Field<'a> {
    pub fn all(fields: &'a Fields) -> Result<Vec<Self>> {
        fields
            .iter()
            .zip(fields.members())
            .enumerate()
            .map(|(position, (field, member))| Self::new(position, field, member))
            .collect()
    }

    fn new(position: usize, field: &'a syn::Field, member: Member) -> Result<Self> {
        let mut name =
            field.ident.as_ref().map_or_else(|| position.to_string(), |name| name.unraw().to_string());
        let mut role = Role::Trained;
        for attribute in field.attrs.iter().filter(|attribute| attribute.path().is_ident("abaca")) {
            attribute.parse_nested_meta(|meta| {
                let given = match meta.path.require_ident()?.to_string().as_str() {
                    "rename" => return meta.value()?.parse::<LitStr>().map(|text| name = text.value()),
                    "frozen" => Role::Frozen,
                    "constant" => Role::Constant,
                    "tied" => Role::Tied(Punctuated::parse_separated_nonempty(meta.value()?)?),
                    _ => {
                        return Err(meta
                            .error("expected `frozen`, `constant`, `tied = field` or `rename = \"name\"`"));
                    }
                };
                match std::mem::replace(&mut role, given) {
                    Role::Trained => Ok(()),
                    _ => Err(meta.error("a field is only one of `frozen`, `constant` and `tied`")),
                }
            })?;
        }
        Ok(Self { member, variable: format_ident!("field_{position}"), ty: &field.ty, name, role })
    }

    pub fn binding(&self) -> TokenStream {
        let Self { member, variable, .. } = self;
        quote!(#member: #variable)
    }

    pub fn bound(&self) -> Option<WherePredicate> {
        let ty = self.ty;
        match self.role {
            Role::Trained | Role::Frozen => Some(parse_quote!(#ty: __abaca::Parameters)),
            Role::Constant => Some(parse_quote!(#ty: __abaca::parameters::Constant)),
            Role::Tied(_) => None,
        }
    }

    /// The call of a method of `Parameters`, if the field holds tensors of its own.
    fn walk(&self, method: TokenStream, of_constant: TokenStream) -> TokenStream {
        let Self { variable, name, ty, .. } = self;
        let place = match self.role {
            Role::Trained => quote!(place.field(#name)),
            Role::Frozen => quote!(place.field(#name).frozen()),
            Role::Constant => {
                return quote!({
                    use __abaca::parameters::VisitField as _;
                    (&&&&__abaca::parameters::Field::<#ty>(::core::marker::PhantomData)).#of_constant(#variable, place.field(#name), visit);
                });
            }
            Role::Tied(_) => return TokenStream::new(),
        };
        // A type that lacks the trait is reported at the field.
        let function = quote_spanned!(ty.span()=> <#ty as __abaca::Parameters>::#method);
        quote!(#function(#variable, #place, visit);)
    }

    pub fn visit(&self) -> TokenStream {
        self.walk(quote!(visit), quote!(visit_field))
    }

    pub fn visit_mut(&self) -> TokenStream {
        self.walk(quote!(visit_mut), quote!(visit_field_mut))
    }

    /// Makes a tied field a copy of its source again.
    pub fn tie(&self, fields: &[Self]) -> Result<TokenStream> {
        let Role::Tied(path) = &self.role else { return Ok(TokenStream::new()) };
        let owner = fields
            .iter()
            .find(|field| field.member == path[0] && matches!(field.role, Role::Trained | Role::Frozen));
        let owner = &owner
            .ok_or_else(|| Error::new_spanned(path, "expected a path from another field that holds tensors"))?
            .variable;
        let (variable, rest) = (&self.variable, path.iter().skip(1));
        Ok(quote!(*#variable = ::core::clone::Clone::clone(&(*#owner)#(.#rest)*);))
    }
}
