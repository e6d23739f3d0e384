//! The function under the attribute, and whether it can be memoized.

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::ToTokens;
use syn::{Error, FnArg, GenericParam, Ident, ItemFn, Pat, Result, ReturnType, Signature, Type};

pub struct Function {
    pub item: ItemFn,
    pub arguments: Vec<Argument>,
    pub returned: Type,
}

pub struct Argument {
    /// Made up, if the function has a pattern in its place.
    pub name: Ident,
    pub ty: Type,
    pub role: Role,
}

#[derive(PartialEq)]
pub enum Role {
    Key,
    Skipped,
}

const NO_METHODS: &str = "#[memoize] needs a free function; move the work into one that takes \
                          what it needs as arguments, and call that from the method";

fn refuse<T>(place: impl ToTokens, advice: &str) -> Result<T> {
    Err(Error::new_spanned(place, advice))
}

fn mentions(tokens: TokenStream, word: &str) -> bool {
    tokens.into_iter().any(|token| match token {
        TokenTree::Ident(ident) => ident == word,
        TokenTree::Group(group) => mentions(group.stream(), word),
        _ => false,
    })
}

impl Function {
    pub fn parse(item: TokenStream, skipped: &[Ident]) -> Result<Self> {
        let item: ItemFn = syn::parse2(item).map_err(|error| {
            Error::new(error.span(), "#[memoize] goes on a function with a body")
        })?;
        check_kind(&item.sig)?;
        let arguments = item.sig.inputs.iter().enumerate();
        let arguments: Vec<_> =
            arguments.map(|(place, it)| argument(place, it, skipped)).collect::<Result<_>>()?;
        if let Some(unknown) =
            skipped.iter().find(|name| arguments.iter().all(|it| it.name != **name))
        {
            return refuse(unknown, &format!("the function has no argument called `{unknown}`"));
        }
        Ok(Self { returned: returned(&item.sig)?, item, arguments })
    }
}

fn check_kind(signature: &Signature) -> Result<()> {
    let mut parameters = signature.generics.params.iter();
    if let Some(parameter) = parameters.find(|it| !matches!(it, GenericParam::Lifetime(_))) {
        let advice = "a memoized function has one cache, so it cannot be generic; name the type, \
                      or for a skipped argument, write `impl Trait`";
        return refuse(parameter, advice);
    }
    if signature.asyncness.is_some() {
        let advice = "#[memoize] blocks while another caller runs the function, so it cannot be \
                      async; use `Cache::peek` and `Cache::try_begin_load` in async code";
        return refuse(signature.asyncness, advice);
    }
    if signature.constness.is_some() {
        return refuse(signature.constness, "a memoized function does I/O; remove `const`");
    }
    if mentions(signature.to_token_stream(), "Self") {
        return refuse(&signature.ident, NO_METHODS);
    }
    Ok(())
}

fn argument(place: usize, argument: &FnArg, skipped: &[Ident]) -> Result<Argument> {
    let FnArg::Typed(typed) = argument else { return refuse(argument, NO_METHODS) };
    let name = match &*typed.pat {
        Pat::Ident(pattern) => pattern.ident.clone(),
        _ => Ident::new(&format!("argument_{place}"), Span::mixed_site()),
    };
    let role = if skipped.contains(&name) { Role::Skipped } else { Role::Key };
    match &*typed.ty {
        _ if role == Role::Skipped => {}
        Type::Reference(reference) if reference.mutability.is_some() => {
            let advice = "a cached call would not change this argument; take it by `&`, or if that \
                          does not matter, leave it out of the key with `skip(name)`";
            return refuse(argument, advice);
        }
        ty if mentions(ty.to_token_stream(), "impl") => {
            let advice = "a key needs one type; name it, or leave this out with `skip(name)`";
            return refuse(ty, advice);
        }
        _ => {}
    }
    Ok(Argument { name, ty: (*typed.ty).clone(), role })
}

fn returned(signature: &Signature) -> Result<Type> {
    let ReturnType::Type(_, ty) = &signature.output else {
        return refuse(&signature.ident, "this function returns nothing to cache");
    };
    if matches!(**ty, Type::Reference(_)) || mentions(ty.to_token_stream(), "impl") {
        return refuse(ty, "a result may come from another process; return a named, owned type");
    }
    Ok((**ty).clone())
}
