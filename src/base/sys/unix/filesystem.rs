//! What kind of filesystem a directory is on.

use std::io;

use super::Handle;
use crate::Filesystem;

#[cfg(target_os = "linux")]
pub(crate) fn filesystem(directory: &Handle) -> io::Result<Filesystem> {
    let magic = rustix::fs::fstatfs(directory.file())?.f_type as u32;
    let (local, network) = (
        |name: &str| Filesystem::Local(name.into()),
        |name: &str| Filesystem::Network(name.into()),
    );
    Ok(match magic {
        0xef53 => local("ext4"),
        0x5846_5342 => local("xfs"),
        0x9123_683e => local("btrfs"),
        0x2fc1_2fc1 => local("zfs"),
        0xf2f5_2010 => local("f2fs"),
        0x0102_1994 => local("tmpfs"),
        0x794c_7630 => local("overlay"),
        0x6969 => network("nfs"),
        0x517b | 0xfe53_4d42 | 0xff53_4d42 => network("smb"),
        0x00c3_6400 => network("ceph"),
        0x5346_414f | 0x6b41_4653 => network("afs"),
        0x0102_1997 => network("9p"),
        0x6573_5546 => Filesystem::Unknown("fuse".into()),
        other => Filesystem::Unknown(format!("{other:#x}")),
    })
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn filesystem(directory: &Handle) -> io::Result<Filesystem> {
    let found = rustix::fs::fstatfs(directory.file())?;
    let name = found
        .f_fstypename
        .iter()
        .map(|unit| char::from(*unit as u8))
        .take_while(|letter| *letter != '\0')
        .collect();
    let is_local = found.f_flags & libc::MNT_LOCAL as u32 != 0;
    Ok(if is_local { Filesystem::Local(name) } else { Filesystem::Network(name) })
}
