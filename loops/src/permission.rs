//! Whether this process may run code that it generates.

use std::sync::LazyLock;

use abaca_scalar::Backend;

use crate::{Error, Result};

const SETTING: &str = "ABACA_MACHINE_CODE";

/// Whether the CPU's active back end has it, and the user and the system both allow it.
///
/// # Errors
/// If `ABACA_MACHINE_CODE` is neither on nor off.
pub fn allows_machine_code() -> Result<bool> {
    static ALLOWS: LazyLock<Result<bool>> = LazyLock::new(|| {
        Ok(is_on(&std::env::var_os(SETTING).unwrap_or_default().to_string_lossy())? && system_allows())
    });
    Ok(ALLOWS.clone()? && cfg!(target_arch = "x86_64") && Backend::active() != Backend::Portable)
}

fn is_on(setting: &str) -> Result<bool> {
    match &*setting.trim().to_ascii_lowercase() {
        "" | "on" | "1" | "true" | "yes" => Ok(true),
        "off" | "0" | "false" | "no" => Ok(false),
        _ => Err(Error::Setting { value: setting.into() }),
    }
}

/// Under its hardened runtime, macOS lets `mprotect` make a page executable and then kills the process that
/// runs it. The same runtime refuses a mapping that is both writable and executable, unless the program is
/// entitled to run unsigned code. So such a mapping, which is never touched, tells the two cases apart.
#[cfg(target_vendor = "apple")]
fn system_allows() -> bool {
    let access = libc::PROT_READ | libc::PROT_WRITE | libc::PROT_EXEC;
    // SAFETY: a new anonymous mapping overlaps nothing, and only that mapping is removed.
    cfg!(target_os = "macos")
        && unsafe {
            let page = libc::mmap(std::ptr::null_mut(), 1, access, libc::MAP_PRIVATE | libc::MAP_ANON, -1, 0);
            page != libc::MAP_FAILED && libc::munmap(page, 1) == 0
        }
}

/// Other systems refuse to make the page executable, and the interpreter then runs.
#[cfg(not(target_vendor = "apple"))]
fn system_allows() -> bool {
    true
}

#[cfg(test)]
mod tests {
    use super::is_on;

    #[test]
    fn the_setting_is_on_off_or_an_error() {
        assert_eq!(["", "on", "1", "True"].map(is_on), [const { Ok(true) }; 4]);
        assert_eq!(["0", "OFF", "false", " no "].map(is_on), [const { Ok(false) }; 4]);
        assert_eq!(
            is_on("of").unwrap_err().to_string(),
            r#"ABACA_MACHINE_CODE is "of", but must be on or off"#
        );
    }
}
