//! `sal doctor`.

use std::io::{Write, stdout};

use anyhow::{Result, ensure};
use sal_doctor::Finding;

use super::{Common, NoSettings};

pub fn run(common: &Common) -> Result<()> {
    common.overrides.apply(NoSettings {})?;
    let backend = common.device.open()?;
    let mut failed = Vec::new();
    for finding in sal_doctor::all(&backend).chain(std::iter::once_with(|| sal_doctor::learning(&backend))) {
        let Finding { name, passed, detail } = finding?;
        writeln!(stdout(), "{} {name:<14} {detail}", if passed { "ok    " } else { "FAILED" })?;
        failed.extend((!passed).then_some(name));
    }
    ensure!(failed.is_empty(), "{backend} failed these checks: {}", failed.join(", "));
    Ok(())
}
