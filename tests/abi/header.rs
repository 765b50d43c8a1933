//! Parses headers with libclang and compares their facts.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::Path;
use std::sync::{Mutex, PoisonError};

use clang::diagnostic::Severity;
use clang::{Clang, Entity, EntityKind, Index, Unsaved};

use crate::facts::{Facts, PROBE};

/// Everything that one of our headers declares.
pub struct Header {
    macros: BTreeSet<String>,
    facts: Facts,
}

impl Header {
    pub fn ours(path: &Path) -> Self {
        let macros = parse(path, "", |entities| {
            own(entities)
                .filter(|entity| entity.get_kind() == EntityKind::MacroDefinition)
                .filter(|entity| !entity.is_function_like_macro())
                .filter_map(|entity| entity.get_name())
                .collect()
        });
        let facts = parse(path, &probes(&macros), |entities| Facts::of(own(entities)));
        Self { macros, facts }
    }

    pub fn fact_count(&self) -> usize {
        self.facts.len()
    }

    /// One line for each thing on which `upstream` disagrees.
    pub fn differences(&self, upstream: &Path) -> Vec<String> {
        let theirs = parse(upstream, &probes(&self.macros), |entities| Facts::of(entities));
        self.facts.differences(&theirs)
    }
}

/// Leaves out what comes from the C library and the compiler.
fn own(entities: Vec<Entity<'_>>) -> impl Iterator<Item = Entity<'_>> {
    entities.into_iter().filter(|entity| {
        entity.get_location().is_some_and(|location| {
            location.get_expansion_location().file.is_some() && !location.is_in_system_header()
        })
    })
}

/// libclang evaluates variables but not macros, so each macro initialises one.
fn probes(macros: &BTreeSet<String>) -> String {
    macros.iter().fold(String::new(), |mut source, name| {
        writeln!(source, "#ifdef {name}\nconst __auto_type {PROBE}{name} = {name};\n#endif")
            .unwrap();
        source
    })
}

fn parse<T>(header: &Path, epilogue: &str, read: impl FnOnce(Vec<Entity<'_>>) -> T) -> T {
    // The clang crate allows one instance at a time.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    let clang = Clang::new().expect("libclang is needed");
    let index = Index::new(&clang, false, false);

    let header = header.canonicalize().unwrap_or_else(|error| panic!("{header:?}: {error}"));
    let source = format!("#include \"{}\"\n{epilogue}", header.display());
    let mut arguments = vec![format!("-I{}", header.parent().unwrap().display())];
    arguments.extend(system_arguments());
    let unit = index
        .parser("abi.c")
        .unsaved(&[Unsaved::new("abi.c", source)])
        .arguments(&arguments)
        .detailed_preprocessing_record(true)
        .parse()
        .unwrap();
    // libclang carries on after an error, with made-up types.
    for diagnostic in unit.get_diagnostics() {
        assert!(diagnostic.get_severity() < Severity::Error, "{diagnostic}");
    }
    read(unit.get_entity().get_children())
}

/// Follows bindgen's own setting, so that one variable points both at another architecture.
fn system_arguments() -> Vec<String> {
    let arguments = std::env::var("BINDGEN_EXTRA_CLANG_ARGS").unwrap_or_default();
    arguments.split_whitespace().map(str::to_owned).collect()
}
