//! The backplane alone: one process publishes, and another hears it.

use std::process::Command;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use hostcache::{Access, Action, Backplane, Directory, FileBackplane, Notification};

const CHANGES: [(Action, &str); 3] =
    [(Action::Set, "42"), (Action::Expire, "7"), (Action::Remove, "42")];

fn main() -> Result<()> {
    match std::env::args_os().nth(1) {
        Some(path) => publish(&Directory::open(path, Access::Owner)?),
        None => listen(&Directory::open(tempfile::tempdir()?.path(), Access::Owner)?),
    }
}

fn publish(dir: &Directory) -> Result<()> {
    let backplane = FileBackplane::new(dir, "products")?;
    for (action, key) in CHANGES {
        println!("process {} publishes {action:?} {key}", std::process::id());
        backplane.publish(action, key)?;
    }
    Ok(())
}

fn listen(dir: &Directory) -> Result<()> {
    let subscription = FileBackplane::new(dir, "products")?.subscribe()?;
    let mut publisher = Command::new(std::env::current_exe()?).arg(dir.path()).spawn()?;
    for _ in CHANGES {
        match subscription.receiver().recv_timeout(Duration::from_secs(10))? {
            Notification::Message(message) => {
                let (action, key) = (message.action(), message.key());
                println!("process {} hears {action:?} {key}", std::process::id());
            }
            Notification::Gap => bail!("messages were lost"),
        }
    }
    ensure!(publisher.wait()?.success(), "the publisher failed");
    Ok(())
}
