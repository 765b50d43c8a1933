//! Takes the types from the headers, and has the compiler hold each function to its declaration.

use std::error::Error;
use std::path::PathBuf;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    let mut headers = vec!["include/doca_stand_in_ring.h".to_owned()];
    for file in fs::read_dir("../../include/doca")? {
        headers.push(file?.path().display().to_string());
    }
    headers.sort();
    let mut code = bindgen::builder()
        .headers(headers)
        .parse_callbacks(Box::new(bindgen::CargoCallbacks::new()))
        .allowlist_item("doca_.*|DOCA_.*")
        .prepend_enum_name(false)
        .formatter(bindgen::Formatter::Prettyplease)
        .layout_tests(false)
        .generate()?
        .to_string();
    let names = code.split("pub fn ").skip(1).filter_map(|rest| rest.split('(').next());
    let checks: String = names
        .map(|name| format!("const _: () = {{ let _ = [{name}, crate::{name}]; }};\n"))
        .collect();
    code += &checks;
    Ok(fs::write(PathBuf::from(env::var("OUT_DIR")?).join("doca.rs"), code)?)
}
