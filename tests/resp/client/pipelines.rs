//! Pipelines that are too large to send at once.

use hostcache::{Command, Executor, Outcome, Reply};

use super::mock::{Mock, OK, bulk};

#[test]
fn a_server_that_reads_nothing_while_its_replies_are_unread_answers_a_large_pipeline() {
    // The mock reads and writes on one thread.
    let mock = Mock::start(|request| bulk(&request.words[1]));
    let words: Vec<_> = (0..1000).map(|number| format!("{number:04}").repeat(8 << 10)).collect();
    let commands: Vec<_> = words.iter().map(|word| Command::new("ECHO").arg(word)).collect();
    let replies = mock.client().execute(&commands).unwrap();
    assert!(replies.into_iter().eq(words.iter().map(|word| Reply::Bulk(word.clone().into()))));
}

#[test]
fn a_failure_after_earlier_commands_were_answered_is_uncertain() {
    let mock = Mock::start(|request| {
        if request.words[1] == "last" {
            format!("-MOVED 1 :{}\r\n", PORT.wait())
        } else {
            OK.into()
        }
    });
    static PORT: std::sync::OnceLock<u16> = std::sync::OnceLock::new();
    PORT.set(mock.port()).unwrap();
    // Endless redirects alone apply nothing.
    let mut commands = vec![Command::new("DEL").key("first"); 1024];
    commands.push(Command::new("DEL").key("last"));
    assert_eq!(mock.client().execute(&commands).unwrap_err().outcome(), Outcome::Uncertain);
}
