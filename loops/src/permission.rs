//! Whether this process may run code that it generates.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::{Error, Result, Target, machine};

const SETTING: &str = "ABACA_MACHINE_CODE";

static IS_FORBIDDEN: AtomicBool = AtomicBool::new(false);

/// Whether the CPU's active back end has it, and the user and the system both allow it.
///
/// # Errors
/// If `ABACA_MACHINE_CODE` is neither on nor off.
pub fn allows_machine_code() -> Result<bool> {
    static IS_ON: LazyLock<Result<bool>> =
        LazyLock::new(|| is_on(&std::env::var_os(SETTING).unwrap_or_default().to_string_lossy()));
    static IS_GRANTED: LazyLock<bool> = LazyLock::new(machine::is_granted);
    Ok(IS_ON.clone()? && !IS_FORBIDDEN.load(Ordering::Relaxed) && Target::active().is_some() && *IS_GRANTED)
}

/// From now on no memory is made executable, as with `ABACA_MACHINE_CODE=off`. Results keep their bits.
pub fn forbid_machine_code() {
    IS_FORBIDDEN.store(true, Ordering::Relaxed);
}

fn is_on(setting: &str) -> Result<bool> {
    match &*setting.trim().to_ascii_lowercase() {
        "" | "on" | "1" | "true" | "yes" => Ok(true),
        "off" | "0" | "false" | "no" => Ok(false),
        _ => Err(Error::Setting { value: setting.into() }),
    }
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
