//! Failing each URMA call of a scenario in turn.

use std::fmt::{Debug, Write};
use std::sync::Mutex;

use tracing::{Event, Level, Metadata, Subscriber, span};
use wharfage::urma::Device;

use super::{Ledger, Resources};

/// Calls whose number depends on timing or on the amount of data. Only the first ones are failed.
const REPEATED: [&str; 4] = ["urma_poll", "urma_post", "urma_rearm", "urma_wait"];
const REPEATS: usize = 12;

static ERRORS: Mutex<String> = Mutex::new(String::new());

struct ErrorLog;

impl Subscriber for ErrorLog {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() == Level::ERROR
    }

    fn event(&self, event: &Event<'_>) {
        let mut log = ERRORS.lock().unwrap();
        event.record(&mut |_: &_, value: &dyn Debug| write!(log, "{value:?} ").unwrap());
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

/// Runs `scenario` without a fault, and then once for each call that it made, failing that call.
/// Nothing may be left, unless the call was to destroy something: that leak must be logged, and be
/// no larger than it has to be. `judge` gets the failed call and the scenario's result.
///
/// Returns the calls that were failed. The caller must be [`alone`](super::alone).
pub fn fail_each_call<E: Debug>(
    inner: &Device,
    scenario: impl Fn(&Device) -> Result<(), E>,
    judge: impl Fn(&str, Result<(), E>),
) -> Vec<&'static str> {
    let _ = tracing::subscriber::set_global_default(ErrorLog);
    let ledger = Ledger::over(inner);
    scenario(&ledger.device).unwrap();
    ledger.assert_clean();
    let mut failed = Vec::new();
    for (call, count) in ledger.calls() {
        let is_repeated = REPEATED.iter().any(|prefix| call.starts_with(prefix));
        for index in 0..if is_repeated { count.min(REPEATS) } else { count } {
            let _case = NameOnPanic(call, index);
            let (before, ledger) = (Resources::now(), Ledger::over(inner));
            ledger.fail(call, index);
            let result = scenario(&ledger.device);
            ledger.assert_clean();
            let log = std::mem::take(&mut *ERRORS.lock().unwrap());
            if ledger.has_refused() {
                assert!(log.contains("leaking") && log.contains(call), "the log says {log:?}");
                let (left, freed) = (Resources::now().mappings, ledger.unregistered());
                assert!(
                    !freed.iter().any(|it| left.contains(it)),
                    "unregistered, but still mapped"
                );
            } else {
                assert!(!log.contains("leaking"), "the log says {log:?}");
                before.assert_restored();
            }
            if ledger.has_failed() {
                judge(call, result);
                failed.push(call);
            } else {
                result.unwrap();
            }
        }
    }
    failed.dedup();
    failed
}

struct NameOnPanic(&'static str, usize);

impl Drop for NameOnPanic {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("while failing {} number {}", self.0, self.1);
        }
    }
}
