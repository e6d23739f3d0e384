//! A slow database that counts its queries, made of files so that every process sees it.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

const QUERY_TIME: Duration = Duration::from_millis(100);

#[derive(Clone, Serialize, Deserialize)]
pub struct Product {
    pub price: u64,
}

pub struct Source {
    folder: PathBuf,
    /// Grows by one byte for each load.
    tally: File,
}

impl Source {
    pub fn open(root: &Path) -> Result<Self> {
        let folder = root.join("source");
        fs::create_dir_all(&folder)?;
        let tally = File::options().create(true).append(true).open(root.join("loads"))?;
        Ok(Self { folder, tally })
    }

    pub fn load(&self, id: &str) -> Result<Product> {
        (&self.tally).write_all(b".")?;
        let price = fs::read_to_string(self.folder.join(id))?.parse()?;
        std::thread::sleep(QUERY_TIME);
        Ok(Product { price })
    }

    pub fn write(&self, id: &str, price: u64) -> Result<Product> {
        fs::write(self.folder.join(id), price.to_string())?;
        Ok(Product { price })
    }

    /// How many loads have begun, in all processes.
    pub fn loads(&self) -> Result<u64> {
        Ok(self.tally.metadata()?.len())
    }
}
