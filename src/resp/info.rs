//! The reply to `INFO`, which has a `name:value` on each line.

use std::borrow::Cow;

use super::Reply;

/// What a server says about itself.
#[derive(Debug)]
pub struct Info<'a>(Cow<'a, str>);

impl<'a> Info<'a> {
    /// A refusal has no fields.
    pub fn new(reply: &'a Reply) -> Self {
        // The paths in it need not be UTF-8.
        Self(String::from_utf8_lossy(if let Reply::Bulk(bytes) = reply { bytes } else { &[] }))
    }

    /// The value of the field called `name`.
    pub fn field(&self, name: &str) -> Option<&str> {
        self.0.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_is_found_by_its_whole_name_beside_bytes_that_are_not_text() {
        let reply =
            Reply::Bulk(b"# Server\r\nexecutable:/\xff\r\nrun_id2:b\r\nrun_id:a\r\n".into());
        let info = Info::new(&reply);
        assert_eq!((info.field("run_id"), info.field("run")), (Some("a"), None));
        assert_eq!(Info::new(&Reply::Error("run_id:a".into())).field("run_id"), None);
    }
}
