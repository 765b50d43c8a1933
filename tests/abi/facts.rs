//! Flattens C declarations into named facts, such as `struct urma_sge.len: bit offset` = `64`.

use std::collections::BTreeMap;

use clang::{Entity, EntityKind, EvaluationResult, Linkage, Type, TypeKind};

/// The prefix of a variable that stands for the macro of the remaining name.
pub const PROBE: &str = "abi_probe_";

/// The properties of each item, by the item's path.
#[derive(Default)]
pub struct Facts {
    items: BTreeMap<String, BTreeMap<&'static str, String>>,
    /// Record and member, for each member that a definition of the record may not leave out.
    required: Vec<(String, String)>,
}

impl Facts {
    pub fn of<'tu>(entities: impl IntoIterator<Item = Entity<'tu>>) -> Self {
        let mut facts = Self::default();
        entities.into_iter().for_each(|entity| facts.declaration(entity));
        facts
    }

    pub fn len(&self) -> usize {
        self.items.values().map(BTreeMap::len).sum()
    }

    pub fn differences(&self, upstream: &Self) -> Vec<String> {
        let mut lines = Vec::new();
        for (item, ours) in &self.items {
            let Some(theirs) = upstream.items.get(item) else {
                lines.push(format!("{item}: not declared upstream"));
                continue;
            };
            for (property, ours) in ours {
                let theirs = theirs.get(property).map_or("none", String::as_str);
                if ours != theirs {
                    lines.push(format!("{item}: {property} is {ours}, upstream {theirs}"));
                }
            }
        }
        // A member that fits into our padding moves nothing else.
        for (record, member) in &upstream.required {
            if self.items.contains_key(record) && !self.items.contains_key(member) {
                lines.push(format!("{member}: declared only upstream"));
            }
        }
        lines
    }

    fn state(&mut self, item: &str, property: &'static str, value: impl ToString) {
        self.items.entry(item.to_owned()).or_default().insert(property, value.to_string());
    }

    fn declaration(&mut self, entity: Entity<'_>) {
        let name = name_of(entity).unwrap_or_default();
        match entity.get_kind() {
            EntityKind::StructDecl | EntityKind::UnionDecl | EntityKind::EnumDecl => {
                let ty = entity.get_type().unwrap();
                if entity.is_definition() && !name.is_empty() {
                    self.definition(&describe(ty), ty);
                }
                // Enumerators and nested definitions have file scope.
                entity.get_children().into_iter().for_each(|child| self.declaration(child));
            }
            EntityKind::EnumConstantDecl => {
                let parent = entity.get_semantic_parent().unwrap();
                let (signed, unsigned) = entity.get_enum_constant_value().unwrap();
                let is_signed = parent.get_enum_underlying_type().unwrap().is_signed_integer();
                let value = if is_signed { i128::from(signed) } else { i128::from(unsigned) };
                self.state(&name, "value", value);
                self.state(&name, "enum", describe(parent.get_type().unwrap()));
            }
            EntityKind::TypedefDecl => {
                self.typed(&name, entity.get_typedef_underlying_type().unwrap());
            }
            EntityKind::VarDecl if name.starts_with(PROBE) => {
                self.state(&name[PROBE.len()..], "value", value_of(entity));
            }
            EntityKind::FunctionDecl | EntityKind::VarDecl => {
                self.typed(&name, entity.get_type().unwrap());
                self.state(&name, "exported", entity.get_linkage() == Some(Linkage::External));
            }
            _ => {}
        }
    }

    /// States an item's type, and the layout too of a type that has no name to be found under.
    fn typed(&mut self, item: &str, ty: Type<'_>) {
        self.state(item, "type", describe(ty));
        let mut core = ty.get_canonical_type();
        while let Some(inner) = core.get_pointee_type().or_else(|| core.get_element_type()) {
            core = inner;
        }
        if core.get_declaration().is_some_and(|declaration| name_of(declaration).is_none()) {
            self.definition(item, core);
        }
    }

    fn definition(&mut self, item: &str, ty: Type<'_>) {
        self.state(item, "size", ty.get_sizeof().unwrap());
        self.state(item, "alignment", ty.get_alignof().unwrap());
        let declaration = ty.get_declaration().unwrap();
        if let Some(integer) = declaration.get_enum_underlying_type() {
            return self.state(item, "integer type", describe(integer));
        }
        let fields = ty.get_fields().unwrap();
        let mut anonymous = 0;
        for (index, &field) in fields.iter().enumerate() {
            let member = match name_of(field) {
                Some(name) => format!("{item}.{name}"),
                None if field.is_bit_field() => continue,
                None => {
                    anonymous += 1;
                    format!("{item}.<anonymous {anonymous}>")
                }
            };
            let width = field.get_bit_field_width();
            self.state(&member, "bit offset", field.get_offset_of_field().unwrap());
            self.state(&member, "bit width", width.map_or("whole".into(), |n| n.to_string()));
            self.typed(&member, field.get_type().unwrap());
            let trailing_bits = fields[index..].iter().all(Entity::is_bit_field);
            if declaration.get_kind() == EntityKind::StructDecl && !trailing_bits {
                self.required.push((item.to_owned(), member));
            }
        }
    }
}

/// From version 16, libclang calls the nameless `(unnamed at FILE:LINE)`.
fn name_of(entity: Entity<'_>) -> Option<String> {
    entity.get_name().filter(|name| !name.contains('('))
}

fn value_of(variable: Entity<'_>) -> String {
    match variable.evaluate() {
        Some(EvaluationResult::SignedInteger(value)) => value.to_string(),
        Some(EvaluationResult::UnsignedInteger(value)) => value.to_string(),
        Some(EvaluationResult::Float(value)) => format!("{value:?}"),
        Some(EvaluationResult::String(value)) => format!("{value:?}"),
        _ => panic!("cannot evaluate {variable:?}"),
    }
}

/// Spells a type without typedefs, file names, or the qualifiers that bindgen drops.
fn describe(ty: Type<'_>) -> String {
    let ty = ty.get_canonical_type();
    match ty.get_kind() {
        TypeKind::Pointer => {
            let target = ty.get_pointee_type().unwrap();
            let access = if target.is_const_qualified() { "const" } else { "mut" };
            format!("*{access} {}", describe(target))
        }
        TypeKind::ConstantArray | TypeKind::IncompleteArray => {
            let length = ty.get_size().map_or("_".into(), |n| n.to_string());
            format!("[{}; {length}]", describe(ty.get_element_type().unwrap()))
        }
        TypeKind::FunctionPrototype => {
            let mut arguments: Vec<_> =
                ty.get_argument_types().unwrap().into_iter().map(describe).collect();
            arguments.extend(ty.is_variadic().then(|| "...".into()));
            format!("fn({}) -> {}", arguments.join(", "), describe(ty.get_result_type().unwrap()))
        }
        TypeKind::Record | TypeKind::Enum => {
            let declaration = ty.get_declaration().unwrap();
            let keyword = match declaration.get_kind() {
                EntityKind::StructDecl => "struct",
                EntityKind::UnionDecl => "union",
                _ => "enum",
            };
            // A typedef of a type with no tag lends it its name.
            let spelling = unqualified(ty);
            match spelling.rsplit(' ').next() {
                Some(name) if !spelling.contains('(') => format!("{keyword} {name}"),
                _ => keyword.to_owned(),
            }
        }
        _ => {
            let spelling = unqualified(ty);
            let atomic = spelling.strip_prefix("_Atomic(").and_then(|rest| rest.strip_suffix(')'));
            atomic.unwrap_or(&spelling).to_owned()
        }
    }
}

fn unqualified(ty: Type<'_>) -> String {
    let spelling = ty.get_display_name();
    spelling.trim_start_matches("const ").trim_start_matches("volatile ").to_owned()
}
