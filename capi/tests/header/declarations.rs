//! Reads the declarations of a C header that a program has written: cbindgen, or gfortran.

use std::collections::BTreeMap;

/// A type, reduced to what both writers say of it: `int`, `long`, `double`, `char`, `void` or a struct's name; then a `*` for
/// each pointer, and an array's length. A pointer to a function is `void*`.
pub(crate) type Type = String;

#[derive(Debug, Default)]
pub(crate) struct Declarations {
    /// The result's type, and then each parameter's.
    pub(crate) functions: BTreeMap<String, Vec<Type>>,
    /// The type of each field.
    pub(crate) structs: BTreeMap<String, Vec<Type>>,
    /// The types that stand for pointers to functions.
    callbacks: Vec<String>,
}

/// Splits `text` at each `separator` that is in no brackets.
fn split_outside_brackets(text: &str, separator: char) -> Vec<&str> {
    let mut depth = 0;
    let is_separator = |letter| {
        depth += i32::from("({".contains(letter)) - i32::from(")}".contains(letter));
        letter == separator && depth == 0
    };
    text.split(is_separator).map(str::trim).filter(|part| !part.is_empty()).collect()
}

fn last_word(text: &str) -> &str {
    text.trim().rsplit([' ', '*']).next().unwrap_or_default()
}

impl Declarations {
    pub(crate) fn of(header: &str) -> Self {
        let is_code = |line: &&str| {
            !["#", "//", "/*", " *", "extern \"C\"", "}  //"]
                .iter()
                .any(|start| line.starts_with(start))
        };
        let lines =
            header.lines().filter(|line| is_code(&line.trim_start_matches("    ")) && *line != "}");
        let code = lines.collect::<Vec<_>>().join(" ");
        let mut found = Self::default();
        for declaration in split_outside_brackets(&code, ';') {
            found.add(declaration);
        }
        found
    }

    fn add(&mut self, declaration: &str) {
        if let Some((_, rest)) = declaration.split_once('{') {
            let (fields, name) = rest.rsplit_once('}').expect("a struct is closed");
            let fields = split_outside_brackets(fields, ';')
                .into_iter()
                .map(|field| self.type_of(field))
                .collect();
            self.structs.insert(self.type_of(name), fields);
        } else if let Some(definition) = declaration.strip_prefix("typedef ") {
            let name = definition.split_once("(*").and_then(|(_, rest)| rest.split_once(')'));
            self.callbacks.extend(name.map(|(name, _)| name.to_owned()));
        } else if let Some((head, parameters)) = declaration.split_once('(') {
            let parameters = split_outside_brackets(
                parameters.strip_suffix(')').expect("a function is closed"),
                ',',
            );
            let types = [head]
                .into_iter()
                .chain(parameters)
                .filter(|&part| part != "void")
                .map(|part| self.type_of(part));
            self.functions.insert(last_word(head).into(), types.collect());
        }
    }

    /// The type of a declarator that has a name.
    fn type_of(&self, declarator: &str) -> Type {
        if declarator.contains("(*") {
            return "void*".into();
        }
        let (declarator, length) =
            declarator.split_at(declarator.find('[').unwrap_or(declarator.len()));
        let mut words =
            declarator.split([' ', '*']).filter(|word| !["", "const", "struct"].contains(word));
        let base = match words.next().expect("a declarator has a type") {
            // Fortran has no unsigned types, and gfortran writes whichever name of a size it finds first.
            "size_t" | "uint64_t" | "int64_t" => "long",
            "neardag_scope" | "neardag_runtime" | "neardag_packer" => "void",
            "neardag_matrix_view" => "neardag_matrix",
            name if self.callbacks.iter().any(|callback| callback == name) => "void*",
            name => name,
        };
        format!("{base}{}{length}", "*".repeat(declarator.matches('*').count()))
    }
}
