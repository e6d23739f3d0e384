//! A loader may fail with any type, and `?` carries the failure on.

use std::error::Error;

use hostcache::{Access, Cache, Directory, ErrorKind, LoadError};

/// Not `Clone`.
#[derive(Debug, thiserror::Error)]
enum ShopError {
    #[error("sold out")]
    SoldOut,
    #[error(transparent)]
    Cache(#[from] hostcache::Error),
}

impl From<LoadError<Self>> for ShopError {
    fn from(error: LoadError<Self>) -> Self {
        match error {
            LoadError::Loader(error) => error,
            LoadError::Cache(error) => error.into(),
        }
    }
}

fn cache() -> Cache<u32> {
    Cache::builder("stock").build().unwrap()
}

/// The message that a loader's `$error` has once `?` has turned it into `$target`.
macro_rules! message_as {
    ($target:ty, $error:expr) => {{
        let call = || -> Result<u32, $target> { Ok(cache().get_or_load("k", || Err($error))?) };
        call().unwrap_err().to_string()
    }};
}

#[test]
fn errors_convert_into_anyhow() {
    type Sendable = Box<dyn Error + Send + Sync>;
    assert_eq!(message_as!(anyhow::Error, anyhow::anyhow!("sold out")), "sold out");
    assert_eq!(message_as!(anyhow::Error, Sendable::from("sold out")), "sold out");
    assert_eq!(message_as!(anyhow::Error, "sold out".to_owned()), "sold out");
    assert_eq!(message_as!(anyhow::Error, ShopError::SoldOut), "sold out");
}

#[test]
fn errors_convert_into_a_box() {
    assert_eq!(message_as!(Box<dyn Error>, anyhow::anyhow!("sold out")), "sold out");
    assert_eq!(message_as!(Box<dyn Error>, Box::<dyn Error>::from("sold out")), "sold out");
    assert_eq!(message_as!(Box<dyn Error>, "sold out".to_owned()), "sold out");
    assert_eq!(message_as!(Box<dyn Error + Send + Sync>, ShopError::SoldOut), "sold out");
}

#[test]
fn an_application_tells_its_own_error_from_the_caches() {
    let stock = |key: &str| -> Result<u32, ShopError> {
        Ok(cache().get_or_load(key, || Err(ShopError::SoldOut))?)
    };
    assert!(matches!(stock("k"), Err(ShopError::SoldOut)));
    let refused = stock(&"k".repeat(1 << 20));
    assert!(
        matches!(refused, Err(ShopError::Cache(error)) if error.kind() == ErrorKind::InvalidInput)
    );
}

#[test]
fn an_error_needs_no_trait_at_all() {
    struct Bare<'a>(&'a str);
    let reason = String::from("sold out");
    let result = cache().get_or_load("k", || Err(Bare(&reason)));
    assert!(matches!(result, Err(LoadError::Loader(Bare(told))) if told == reason));
}

#[test]
fn into_inner_keeps_the_causes_of_a_loaders_error() {
    let cause = std::io::Error::from(std::io::ErrorKind::NotFound);
    let failed = cache().get_or_load("k", || Err(anyhow::Error::from(cause).context("query")));
    let error = failed.unwrap_err().into_inner();
    assert_eq!(
        error.downcast_ref::<std::io::Error>().unwrap().kind(),
        std::io::ErrorKind::NotFound
    );
}

#[test]
fn the_message_of_a_loaders_error_has_its_causes() {
    let error = anyhow::anyhow!("connection refused").context("cannot query the stock");
    assert_eq!(message_as!(anyhow::Error, error), "cannot query the stock: connection refused");
}

#[test]
fn a_report_of_the_whole_chain_gives_each_cause_once() {
    let report = |error: hostcache::Error| format!("{:#}", anyhow::Error::from(error));
    let file = tempfile::NamedTempFile::new().unwrap();
    let error = Directory::open(file.path().join("below/it"), Access::Owner).unwrap_err();
    let cause = error.downcast_ref::<std::io::Error>().unwrap();
    let source = error.source().and_then(|it| it.downcast_ref::<std::io::Error>());
    assert_eq!(source.map(std::io::Error::kind), Some(cause.kind()));
    let cause = cause.to_string();
    let (description, _) = cause.split_once(" (os error").unwrap();
    assert!(error.to_string().contains(description), "{error}");
    let whole = report(error);
    assert_eq!([description, "os error"].map(|it| whole.matches(it).count()), [1, 1], "{whole}");

    let own = anyhow::anyhow!("connection refused").context("cannot reach the store");
    assert_eq!(report(hostcache::Error::other(own)), "cannot reach the store: connection refused");
}

#[test]
fn a_loaders_io_error_passes_through_a_question_mark() {
    use std::io;
    fn read(cache: &hostcache::Cache<String>, key: &str) -> io::Result<String> {
        Ok(cache.get_or_load(key, || Err(io::Error::from_raw_os_error(2)))?)
    }
    let cache = hostcache::Cache::builder("files").build().unwrap();
    assert_eq!(read(&cache, "key").unwrap_err().raw_os_error(), Some(2));
    let too_long = read(&cache, &"k".repeat(200_000)).unwrap_err();
    assert_eq!(too_long.kind(), io::ErrorKind::InvalidInput);
}
