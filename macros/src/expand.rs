//! Writes the memoized function, and the two that invalidate its results.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use syn::spanned::Spanned;
use syn::{FnArg, Ident, ItemFn, Result, parse_quote};

use crate::function::{Argument, Function, Role};
use crate::settings::Settings;

pub fn memoize(settings: TokenStream, item: TokenStream) -> Result<TokenStream> {
    let settings = Settings::parse(settings)?;
    let function = Function::parse(item, &settings.skipped)?;
    let ItemFn { attrs, vis, sig, block, .. } = &function.item;
    let (ident, generics, bounds) = (&sig.ident, &sig.generics, &sig.generics.where_clause);

    let (mut outer, mut inner) = (sig.clone(), sig.clone());
    inner.ident = Ident::new("__hostcache_uncached", Span::call_site());
    for (input, Argument { name, .. }) in outer.inputs.iter_mut().zip(&function.arguments) {
        if let FnArg::Typed(typed) = input {
            *typed.pat = parse_quote!(#name);
        }
    }
    let names = function.arguments.iter().map(|argument| &argument.name);
    let keyed: Vec<_> = function.arguments.iter().filter(|it| it.role == Role::Key).collect();
    let parameters = keyed.iter().map(|Argument { name, ty, .. }| quote!(#name: #ty));

    // Unlike `module_path!`, this tells apart functions that are declared inside others.
    let path = quote!(::core::any::type_name::<#ident>());
    let name = settings.name.as_ref().map_or(path, |name| quote!(#name));
    let (memoized, key) = (memoized(&function, &settings, &name), key(&keyed, &settings, &name));
    let forget_all = match settings.cache {
        Some(_) => quote!(remove_by_tag(#name)),
        None => quote!(clear()),
    };
    let about = format!("Invalidates the cached results of the function `{ident}`.");
    Ok(quote! {
        #(#attrs)*
        #vis #outer {
            #inner #block
            #memoized.call(#key, move || __hostcache_uncached(#(#names),*))
        }

        #[doc = #about]
        #[allow(non_camel_case_types, dead_code)]
        #[derive(Debug)]
        #vis enum #ident {}

        #[allow(dead_code, unused_lifetimes, clippy::all, clippy::pedantic)]
        impl #ident {
            /// Forgets the result for these arguments, in every process.
            #vis fn invalidate #generics(#(#parameters),*) -> ::hostcache::Result<()> #bounds {
                #memoized.invalidate(#key)
            }

            /// Forgets every result, in every process.
            #vis fn invalidate_all #generics() -> ::hostcache::Result<()> #bounds {
                #memoized.cache()?.#forget_all
            }

            fn state() -> &'static ::hostcache::__memo::State {
                static STATE: ::hostcache::__memo::State = ::hostcache::__memo::State::new();
                &STATE
            }
        }
    })
}

/// An expression for the library's handle to the function.
fn memoized(function: &Function, settings: &Settings, name: &TokenStream) -> TokenStream {
    let (ident, returned) = (&function.item.sig.ident, &function.returned);
    let given = Ident::new("name", Span::mixed_site());
    let ttl = settings.ttl.iter();
    let open = if let Some(cache) = &settings.cache {
        quote! {
            let options = ::hostcache::Options::new().tag(#given) #(.ttl(#ttl))*;
            ::core::result::Result::Ok(::hostcache::Cache::with(&#cache, options))
        }
    } else {
        let package = quote!(::core::env!("CARGO_PKG_NAME"));
        let directory = settings.directory.as_ref().map_or(package, |name| quote!(#name));
        let version = settings.version.iter();
        let builder = quote_spanned!(returned.span()=> ::hostcache::Cache::builder(#given));
        quote! {
            let directory = ::hostcache::Directory::user(#directory)?;
            #builder.directory(&directory) #(.ttl(#ttl))* #(.value_version(#version))* .build()
        }
    };
    let shape = quote_spanned! {returned.span()=>
        ::hostcache::__memo::Returns::<#returned>(::core::marker::PhantomData).shape()
    };
    quote!(({
        #[allow(unused_imports)]
        use ::hostcache::__memo::NoResult as _;
        ::hostcache::__memo::Function::new(#ident::state(), #name, #shape, |#given| { #open })
    }))
}

/// An expression for the key. A single part stands alone, so that the key of `f(42)` is `42`.
fn key(arguments: &[&Argument], settings: &Settings, name: &TokenStream) -> TokenStream {
    let part = |Argument { name, ty, .. }: &&Argument| quote_spanned!(ty.span()=> ::hostcache::__memo::InKey(&#name));
    let prefix = settings.cache.iter().map(|_| name.clone());
    match &prefix.chain(arguments.iter().map(part)).collect::<Vec<_>>()[..] {
        [only] => quote!(::hostcache::__memo::Key::of(#only)),
        parts => quote!(::hostcache::__memo::Key::of((#(#parts),*))),
    }
}

#[cfg(test)]
mod tests {
    use super::memoize;

    #[test]
    fn each_misuse_is_told_what_to_do() {
        let plain = "fn f(a: u8) -> u8 { a }";
        for (settings, item, advice) in [
            ("", "struct S;", "goes on a function"),
            ("", "fn f(&self) -> u8 { 1 }", "needs a free function"),
            ("", "fn new() -> Self { Self }", "needs a free function"),
            ("", "async fn f() -> u8 { 1 }", "try_begin_load"),
            ("", "const fn f() -> u8 { 1 }", "remove `const`"),
            ("", "fn f<T>(a: T) -> u8 { 1 }", "name the type"),
            ("", "fn f(a: impl Into<u8>) -> u8 { 1 }", "skip(name)"),
            ("", "fn f(a: &mut u8) -> u8 { 1 }", "take it by `&`"),
            ("", "fn f(a: u8) {}", "nothing to cache"),
            ("", "fn f(a: &str) -> &str { a }", "owned type"),
            ("skip(b)", plain, "no argument called `b`"),
            ("skip = a", plain, "in parentheses"),
            ("ttl = \"soon\"", plain, "such as"),
            ("ttl = 0", plain, "at least 1 ms"),
            ("ttl = 1, ttl = 2", plain, "given twice"),
            ("time = 60", plain, "called `ttl`"),
            ("ttl_secs = 60", plain, "called `ttl`"),
            ("max_size = 9", plain, "a `directory`"),
            ("ttl = \"60\"", plain, "with its unit"),
            ("colour = 1", plain, "the settings are"),
            ("cache = C, version = 2", plain, "value_version"),
            ("cache = C, directory = \"d\"", plain, "remove `directory`"),
        ] {
            let error = memoize(settings.parse().unwrap(), item.parse().unwrap()).unwrap_err();
            assert!(error.to_string().contains(advice), "{settings} {item}: {error}");
        }
    }
}
