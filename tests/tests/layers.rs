//! Imports go one way: down the runtime's layers, and in no circle between the files of any crate.
//!
//! A file depends on each file that defines something which it names, by a `use` or by a path.
//! Re-exports are followed, and are no dependency by themselves. Test modules are left out.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use proc_macro2::{Delimiter, TokenStream, TokenTree};

/// The layers of `runtime/src`, from the bottom up.
const LAYERS: [&str; 8] =
    ["support", "kernel", "memory", "workers", "graph", "observers", "engines", "api"];
const CRATES: [&str; 15] = [
    "topology",
    "schedulers",
    "comm",
    "device",
    "support",
    "runtime",
    "formats",
    "linalg",
    "checkpoint",
    "lab",
    "capi",
    "drop-in",
    "cli",
    "python",
    "benches",
];

/// A module or an item, as the segments of its path.
type Segments = Vec<String>;

/// What one file says of other modules.
#[derive(Default)]
struct Module {
    /// The names that `use` brings in, and their paths.
    imports: BTreeMap<String, Segments>,
    /// Each path that the code names, and each private import.
    mentions: Vec<Segments>,
}

fn is_word(token: Option<&TokenTree>, word: &str) -> bool {
    matches!(token, Some(TokenTree::Ident(ident)) if ident == word)
}

fn is_mark(token: Option<&TokenTree>, mark: char) -> bool {
    matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == mark)
}

fn is_group(token: &TokenTree, delimiter: Delimiter) -> bool {
    matches!(token, TokenTree::Group(group) if group.delimiter() == delimiter)
}

impl Module {
    fn read(&mut self, stream: TokenStream) {
        let tokens: Vec<_> = stream.into_iter().collect();
        let mut at = 0;
        while let Some(token) = tokens.get(at) {
            let before = |distance| tokens.get(at.wrapping_sub(distance));
            let to_item_end = |ends: &dyn Fn(&TokenTree) -> bool| {
                tokens[at..].iter().position(|token| is_mark(Some(token), ';') || ends(token))
            };
            let mut length = 1;
            match token {
                TokenTree::Group(group) if group.to_string().replace(' ', "") == "[cfg(test)]" => {
                    length += to_item_end(&|token| is_group(token, Delimiter::Brace)).unwrap_or(0);
                }
                TokenTree::Group(group) if is_word(before(2), "mod") => {
                    self.read_inline_module(group.stream());
                }
                TokenTree::Group(group) => self.read(group.stream()),
                TokenTree::Ident(word) if word == "use" && !is_mark(tokens.get(at + 1), '<') => {
                    length = to_item_end(&|_| false).expect("a `use` ends with a semicolon");
                    let is_export = is_word(before(1), "pub") || is_word(before(2), "pub");
                    self.read_use(&tokens[at + 1..at + length], &[], is_export);
                }
                TokenTree::Ident(_) if !is_word(before(1), "mod") && !is_mark(before(1), '.') => {
                    let mut path = vec![token.to_string()];
                    while is_mark(tokens.get(at + length), ':')
                        && is_mark(tokens.get(at + length + 1), ':')
                        && let Some(TokenTree::Ident(next)) = tokens.get(at + length + 2)
                    {
                        path.push(next.to_string());
                        length += 3;
                    }
                    self.mentions.push(path);
                }
                _ => {}
            }
            at += length;
        }
    }

    /// An inline module counts as part of its file, so its `super` is the file itself.
    fn read_inline_module(&mut self, body: TokenStream) {
        let mut inner = Self::default();
        inner.read(body);
        let from_file = |path: Segments| match path.split_first() {
            Some((first, rest)) if first == "super" && !rest.is_empty() => rest.to_vec(),
            _ => path,
        };
        self.mentions.extend(inner.mentions.into_iter().map(from_file));
        for (name, path) in inner.imports {
            self.imports.entry(name).or_insert(from_file(path));
        }
    }

    fn read_use(&mut self, tree: &[TokenTree], prefix: &[String], is_export: bool) {
        let mut path = prefix.to_vec();
        let mut alias = None;
        for (index, token) in tree.iter().enumerate() {
            match token {
                TokenTree::Group(list) => {
                    let members: Vec<_> = list.stream().into_iter().collect();
                    for member in members.split(|token| is_mark(Some(token), ',')) {
                        self.read_use(member, &path, is_export);
                    }
                    return;
                }
                TokenTree::Ident(word) if word == "as" => {
                    alias = Some(tree[index + 1].to_string());
                    break;
                }
                TokenTree::Ident(word) if word != "self" || path.is_empty() => {
                    path.push(word.to_string());
                }
                TokenTree::Punct(star) if star.as_char() == '*' => path.push("*".into()),
                _ => {}
            }
        }
        if let Some(name) = alias.or(path.last().cloned()).filter(|_| !tree.is_empty()) {
            if !is_export {
                self.mentions.push(path.clone());
            }
            self.imports.insert(name, path);
        }
    }
}

/// A crate's files, by their module paths.
#[derive(Default)]
struct Crate(BTreeMap<Segments, Module>);

impl Crate {
    fn add(&mut self, module: Segments, source: &str) {
        self.0.entry(module).or_default().read(source.parse().expect("the source is Rust"));
    }

    fn add_folder(&mut self, folder: &Path, module: &[String]) {
        for entry in std::fs::read_dir(folder).unwrap() {
            let path = entry.unwrap().path();
            let name = path.file_stem().unwrap().to_string_lossy().into_owned();
            let is_parent = ["mod", "lib", "main"].contains(&name.as_str());
            let own = if is_parent { module.to_vec() } else { [module, &[name]].concat() };
            if path.is_dir() {
                self.add_folder(&path, &own);
            } else if path.extension().is_some_and(|extension| extension == "rs") {
                self.add(own, &std::fs::read_to_string(path).unwrap());
            }
        }
    }

    fn of_folder(name: &str) -> Self {
        let mut files = Self::default();
        files.add_folder(
            &Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name).join("src"),
            &[],
        );
        assert!(!files.0.is_empty(), "{name}");
        files
    }

    /// The file that defines what `path` names in `module`; `None` for a module, or another crate's item.
    fn resolve(&self, module: &[String], path: &[String]) -> Option<Segments> {
        let mut module = module.to_vec();
        for (index, segment) in path.iter().enumerate() {
            let child = [&module[..], std::slice::from_ref(segment)].concat();
            let import = self.0.get(&module)?.imports.get(segment);
            match segment.as_str() {
                "crate" => module.clear(),
                "super" => _ = module.pop(),
                "self" => {}
                _ if self.0.contains_key(&child) => module = child,
                _ => match import.filter(|target| target[0] != *segment) {
                    Some(target) => {
                        return self.resolve(&module, &[target, &path[index + 1..]].concat());
                    }
                    None => return (index > 0).then_some(module),
                },
            }
        }
        None
    }

    fn dependencies(&self) -> BTreeMap<&Segments, BTreeSet<Segments>> {
        let of_file = |(name, module): (_, &Module)| {
            let name: &Segments = name;
            let targets = module.mentions.iter().filter_map(|path| self.resolve(name, path));
            (name, targets.filter(|target| target != name).collect())
        };
        self.0.iter().map(of_file).collect()
    }

    /// One circle of files, if there is any.
    fn circle(&self) -> Option<String> {
        let mut left = self.dependencies();
        // Files that depend on nothing that is left are taken away, until only circles hold any.
        while let Some((&leaf, _)) =
            left.iter().find(|(_, targets)| targets.iter().all(|target| !left.contains_key(target)))
        {
            left.remove(leaf);
        }
        let mut walk = vec![*left.keys().next()?];
        loop {
            let next =
                left[walk[walk.len() - 1]].iter().find(|target| left.contains_key(target))?;
            let earlier = walk.iter().position(|&file| file == next);
            walk.push(next);
            if let Some(start) = earlier {
                let names: Vec<_> = walk[start..].iter().map(|file| file.join("::")).collect();
                return Some(names.join(" -> "));
            }
        }
    }

    /// The imports that go up a layer, or from one engine to another.
    fn imports_against_the_layers(&self) -> Vec<String> {
        let layer = |file: &Segments| match file.first() {
            Some(folder) => LAYERS.iter().position(|layer| layer == folder).expect(folder),
            None => LAYERS.len(),
        };
        let engine = |file: &Segments| file.get(1).filter(|_| file[0] == "engines").cloned();
        let mut faults = Vec::new();
        for (file, targets) in self.dependencies() {
            for target in &targets {
                let crosses = engine(file).zip(engine(target)).is_some_and(|(a, b)| a != b);
                if layer(target) > layer(file) || crosses {
                    faults.push(format!("{} -> {}", file.join("::"), target.join("::")));
                }
            }
        }
        faults
    }
}

#[test]
fn no_import_of_the_runtimes_goes_up_a_layer_or_to_another_engine() {
    assert_eq!(Crate::of_folder("runtime").imports_against_the_layers(), [""; 0]);
}

#[test]
fn no_crate_has_a_circle_of_imports() {
    let circle = |name| Some(format!("{name}: {}", Crate::of_folder(name).circle()?));
    assert_eq!(Vec::from_iter(CRATES.into_iter().filter_map(circle)), [""; 0]);
}

#[test]
fn both_faults_are_found_however_the_import_is_written() {
    let with_kernel = |source| {
        let mut files = Crate::default();
        files.add(vec![], "mod api; mod kernel; pub use api::{Scope as Public};");
        files.add(vec!["api".into()], "pub struct Scope(crate::kernel::Task);");
        files.add(vec!["kernel".into()], source);
        (files.circle(), files.imports_against_the_layers())
    };
    for source in [
        "use crate::api::Scope;",
        "use crate::{api::{self}}; type T = api::Scope;",
        "use super::api::*;",
        "fn f(_: &crate::Public) {}",
        "pub(crate) use crate::api::Scope; impl Scope {}",
        "macro_rules! m { () => { $crate::api::Scope::new() } }",
    ] {
        let faults = (Some("api -> kernel -> api".into()), vec!["kernel -> api".into()]);
        assert_eq!(with_kernel(source), faults, "{source}");
    }
    let harmless =
        "/// [`crate::Public`]\nstruct Task; #[cfg(test)] mod tests { use crate::Public; }";
    assert_eq!(with_kernel(harmless), (None, vec![]));
}
