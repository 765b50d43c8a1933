//! The manual agrees with the source, and with itself.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

fn files(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let paths = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files(path) } else { vec![path] }).collect()
}

fn read(path: impl AsRef<Path>) -> String {
    fs::read_to_string(&path).unwrap_or_else(|error| panic!("{:?}: {error}", path.as_ref()))
}

fn pages() -> impl Iterator<Item = PathBuf> {
    files("docs").into_iter().filter(|path| path.extension().is_some_and(|it| it == "md"))
}

fn source() -> String {
    source_in(&["src", "build", "crates/liburma/src"]) + &read("build.rs")
}

/// Without comments or unit tests, and with each string on one line.
fn source_in(folders: &[&str]) -> String {
    let mut source = String::new();
    for text in folders.iter().flat_map(files).map(read) {
        let lines = text.split("#[cfg(test)]\nmod tests {").next().unwrap().lines().map(str::trim);
        for line in lines.filter(|line| !line.starts_with("//")) {
            source += &line.strip_suffix('\\').map_or_else(|| format!("{line}\n"), String::from);
        }
    }
    source
}

/// What is between backquotes in the first column of each table.
fn quoted_first(page: &str) -> Vec<&str> {
    let cells = page.lines().filter_map(|line| line.strip_prefix('|')?.split('|').next());
    cells.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect()
}

#[test]
fn each_text_in_troubleshooting_is_one_that_an_error_has() {
    let of_the_system = (1..134).map(|code| io::Error::from_raw_os_error(code).to_string());
    let (texts, page) =
        (source() + &String::from_iter(of_the_system), read("docs/troubleshooting.md"));
    let is_said = |quote: &str| {
        texts.lines().any(|line| quote.split(" … ").all(|words| line.contains(words)))
    };
    let quotes = quoted_first(&page);
    let unknown = Vec::from_iter(quotes.iter().filter(|quote| !is_said(quote)));
    assert!(quotes.len() > 40 && unknown.is_empty(), "no error says {unknown:?}");
}

#[test]
fn the_environment_variables_are_those_that_the_source_reads() {
    let (source, page) = (source(), read("docs/limits.md"));
    let listed = quoted_first(&page);
    for name in &listed {
        assert!(source.contains(&format!("\"{name}\"")), "nothing reads {name}");
    }
    // `option_env!` reads what the build script hands to the library.
    let library = source_in(&["src"]).replace("option_env!(\"", "");
    for rest in library.split("\"WHARFAGE_").skip(1) {
        let name = rest.split(|it: char| !it.is_ascii_uppercase() && it != '_').next().unwrap();
        assert!(listed.contains(&&*format!("WHARFAGE_{name}")), "WHARFAGE_{name} is not listed");
    }
}

#[test]
fn each_page_is_in_the_readme_and_its_rust_is_compiled() {
    let (readme, source) = (read("README.md"), source());
    for path in pages() {
        let name = path.display();
        assert!(readme.contains(&format!("({name})")), "the README lacks {name}");
        assert!(source.contains(&format!("/{name}\"")), "no doctest includes {name}");
        assert!(!read(&path).contains("```rust,ignore"), "{name} has code that is not compiled");
    }
}

#[test]
fn the_c_in_the_manual_compiles() {
    let page = read("docs/from-c.md");
    let code = page.split_once("```c\n").unwrap().1.split_once("```").unwrap().0;
    let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
    fs::write(&file, code).unwrap();
    let mut compiler = Command::new(std::env::var_os("CC").unwrap_or("cc".into()));
    compiler.args(["-fsyntax-only", "-Wall", "-Werror", "-Iinclude"]).arg(file.path());
    assert!(compiler.status().unwrap().success());
}

#[test]
fn each_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let kept = heading.chars().filter(|it| it.is_alphanumeric() || " -_".contains(*it));
        String::from_iter(kept).trim().replace(' ', "-").to_lowercase()
    };
    let mut broken = Vec::new();
    for path in pages().chain(["README.md".into()]) {
        let page = read(&path);
        let prose = String::from_iter(page.split("```").step_by(2));
        let links = prose.split("](").skip(1).map(|rest| rest.split_once(')').unwrap().0);
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_heading = || {
                read(&target).lines().any(|line| line.starts_with('#') && anchor(line) == heading)
            };
            if !target.exists() || !(heading.is_empty() || has_heading()) {
                broken.push(format!("{}: {link}", path.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}
