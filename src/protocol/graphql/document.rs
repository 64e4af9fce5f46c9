//! An executable GraphQL document, reduced to its operations, fragments and fields.

use apollo_parser::{Parser, cst};
use foldhash::{HashMap, HashSet};

use super::value::{Arguments, read_arguments, read_variables};
use crate::policy::{Detail, OperationType};
use crate::steps;

const MAX_TOKENS: usize = 30_000;
const MAX_DEPTH: usize = 100;

/// An upper bound on the memory that it takes to parse a document of `length` bytes.
pub(crate) fn memory_cost(length: usize) -> usize {
    const TOKEN: usize = 200;
    length + TOKEN * length.min(MAX_TOKENS)
}

pub(crate) struct GraphqlDocument {
    pub operations: Vec<Operation>,
    fragments: HashMap<String, Vec<Selection>>,
}

pub(crate) struct Operation {
    pub kind: OperationType,
    /// Each variable that the operation declares, with its default.
    pub(super) variables: Arguments,
    selections: Vec<Selection>,
}

enum Selection {
    Field(Field),
    Spread(String),
}

pub(crate) struct Field {
    /// The name in the schema, and never the alias.
    pub name: String,
    pub(super) arguments: Arguments,
    selections: Vec<Selection>,
}

impl Field {
    /// Whether the field selects only fields that select nothing themselves.
    pub(crate) fn has_only_leaves(&self) -> bool {
        self.selections
            .iter()
            .all(|own| matches!(own, Selection::Field(field) if field.selections.is_empty()))
    }
}

impl GraphqlDocument {
    pub(super) fn parse(text: &str) -> Result<Self, Detail> {
        steps::count(text.len());
        if lexers_may_disagree(text) {
            return Err(Detail::InvalidGraphql);
        }
        let tree = Parser::new(text).token_limit(MAX_TOKENS).recursion_limit(MAX_DEPTH).parse();
        match tree.errors().map(|error| error.is_limit()).max() {
            Some(true) => Err(Detail::BodyTooComplex),
            Some(false) => Err(Detail::InvalidGraphql),
            None => {
                let document = Self::from_tree(&tree.document()).filter(Self::has_sound_spreads);
                document.ok_or(Detail::InvalidGraphql)
            }
        }
    }

    fn from_tree(tree: &cst::Document) -> Option<Self> {
        let mut document = Self { operations: Vec::new(), fragments: HashMap::default() };
        for definition in tree.definitions() {
            match definition {
                cst::Definition::OperationDefinition(operation) => {
                    let kind = match operation.operation_type() {
                        Some(kind) if kind.mutation_token().is_some() => OperationType::Mutation,
                        Some(kind) if kind.query_token().is_none() => OperationType::Subscription,
                        _ => OperationType::Query,
                    };
                    let variables = read_variables(operation.variable_definitions())?;
                    let selections = selections(&operation.selection_set()?)?;
                    document.operations.push(Operation { kind, variables, selections });
                }
                cst::Definition::FragmentDefinition(fragment) => {
                    let name = fragment.fragment_name()?.name()?.text().to_string();
                    let selections = selections(&fragment.selection_set()?)?;
                    document.fragments.insert(name, selections).is_none().then_some(())?;
                }
                _ => return None,
            }
        }
        (!document.operations.is_empty()).then_some(document)
    }

    /// Whether every spread names a fragment, and no fragment leads back to itself.
    fn has_sound_spreads(&self) -> bool {
        let mut uses: HashMap<&str, usize> = self.fragments.keys().map(|n| (&**n, 0)).collect();
        let operations = self.operations.iter().map(|operation| &operation.selections);
        if !operations.flat_map(|own| spreads(own)).all(|name| uses.contains_key(name)) {
            return false;
        }
        for name in self.fragments.values().flat_map(|own| spreads(own)) {
            let Some(count) = uses.get_mut(name) else { return false };
            *count += 1;
        }
        // Fragments that no other fragment uses are removed, until only cycles remain.
        let mut unused: Vec<_> =
            uses.iter().filter(|(_, n)| **n == 0).map(|(name, _)| *name).collect();
        while let Some(removed) = unused.pop() {
            for name in spreads(&self.fragments[removed]) {
                if *uses.entry(name).and_modify(|count| *count -= 1).or_default() == 0 {
                    unused.push(name);
                }
            }
        }
        uses.values().all(|&count| count == 0)
    }

    /// The root fields of all operations of one type, whichever operation the request names.
    pub(crate) fn root_fields(&self, kind: OperationType) -> Vec<&Field> {
        self.fields_of(self.operations.iter().filter(|operation| operation.kind == kind))
    }

    /// The root fields of `operations`, with fragments expanded.
    pub(crate) fn fields_of<'a>(
        &'a self,
        operations: impl IntoIterator<Item = &'a Operation>,
    ) -> Vec<&'a Field> {
        let mut pending: Vec<_> =
            operations.into_iter().flat_map(|operation| &operation.selections).collect();
        let (mut fields, mut expanded) = (Vec::new(), HashSet::default());
        while let Some(selection) = pending.pop() {
            match selection {
                Selection::Field(field) => fields.push(field),
                Selection::Spread(name) if expanded.insert(name) => {
                    pending.extend(&self.fragments[name]);
                }
                Selection::Spread(_) => {}
            }
        }
        fields
    }
}

/// Lexers differ on which characters end a comment, and on where a block string ends.
fn lexers_may_disagree(text: &str) -> bool {
    let is_odd = |c: char| {
        c.is_control() && !matches!(c, '\t' | '\n' | '\r') || matches!(c, '\u{2028}' | '\u{2029}')
    };
    let has_lone_return = text.split('\r').skip(1).any(|rest| !rest.starts_with('\n'));
    text.contains(is_odd) || has_lone_return || text.contains(r#"\""""#) || text.contains(r#""""""#)
}

/// Inline fragments are flattened, and directives are ignored: a field that may be selected counts.
fn selections(set: &cst::SelectionSet) -> Option<Vec<Selection>> {
    let mut all = Vec::new();
    for selection in set.selections() {
        match selection {
            cst::Selection::Field(field) => all.push(Selection::Field(Field {
                name: field.name()?.text().to_string(),
                arguments: read_arguments(field.arguments())?,
                selections: field
                    .selection_set()
                    .map_or(Some(Vec::new()), |set| selections(&set))?,
            })),
            cst::Selection::FragmentSpread(spread) => {
                all.push(Selection::Spread(spread.fragment_name()?.name()?.text().to_string()));
            }
            cst::Selection::InlineFragment(inline) => {
                all.extend(selections(&inline.selection_set()?)?);
            }
        }
    }
    (!all.is_empty()).then_some(all)
}

/// The name of each spread in `selections`, at any depth.
fn spreads(selections: &[Selection]) -> Vec<&str> {
    let (mut pending, mut names) = (Vec::from_iter(selections), Vec::new());
    while let Some(selection) = pending.pop() {
        match selection {
            Selection::Field(field) => pending.extend(&field.selections),
            Selection::Spread(name) => names.push(&**name),
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    fn roots(text: &str) -> Result<String, Detail> {
        let document = GraphqlDocument::parse(text)?;
        let mut names = Vec::new();
        for &kind in OperationType::VARIANTS {
            names.extend(document.root_fields(kind).iter().map(|f| format!("{kind}.{}", f.name)));
        }
        names.sort();
        Ok(names.join(" "))
    }

    #[test]
    fn every_root_field_of_every_operation_is_found_by_its_name() {
        for (text, expected) in [
            ("{ a { b } }", "query.a"),
            ("query Q { a } mutation M { harmless: b @skip(if: true) }", "mutation.b query.a"),
            (
                "mutation { ...F } fragment F on M { ... { ...G } a } fragment G on M { b }",
                "mutation.a mutation.b",
            ),
            ("subscription { ... on S { a } }", "subscription.a"),
            (
                "{ a(s: \"} mutation { b\", t: \"\"\"\n} mutation { c \"\"\") } # mutation { d }\r\n",
                "query.a",
            ),
        ] {
            assert_eq!(roots(text).as_deref(), Ok(expected), "{text}");
        }
    }

    #[test]
    fn a_document_that_is_unsound_or_has_two_readings_is_refused() {
        for text in [
            "",
            "{ a",
            "{ }",
            "{ a } }",
            "{ a(b: 1, b: 2) }",
            "{ a(b: { c: 1, c: 2 }) }",
            "query($a: Int, $a: Int) { a }",
            "fragment F on Q { a }",
            "{ a } type T { b: Int }",
            "{ ...F }",
            "{ ...F } fragment F on Q { a { ...G } } fragment G on Q { ...F }",
            "{ ...F } fragment F on Q { a } fragment F on Q { b }",
            "{ a } #\rmutation { b }",
            "{ a } #\u{2028}mutation { b }",
            "{ a }\0mutation { b }",
            r#"{ a(s: """\\""") } mutation { b(s: """) }"#,
        ] {
            assert_eq!(roots(text), Err(Detail::InvalidGraphql), "{text:?}");
        }
    }

    #[test]
    fn the_work_is_bounded() {
        for text in [
            "{ a ".repeat(5000),
            format!("{{ a(b: {}) }}", "[".repeat(5000)),
            format!("{{ a(b: {}) }}", "{c:".repeat(5000)),
            format!("query($a: {}) {{ a }}", "[".repeat(5000)),
            format!("{{ {} }}", "a ".repeat(MAX_TOKENS)),
        ] {
            assert_eq!(roots(&text), Err(Detail::BodyTooComplex), "{text:.20}");
        }
        let doubling = (0..500).map(|n| format!("fragment F{n} on Q {{ ...F{0} ...F{0} }}", n + 1));
        let text =
            format!("{{ ...F0 }} {} fragment F500 on Q {{ a }}", String::from_iter(doubling));
        assert_eq!(roots(&text).unwrap(), "query.a");
    }
}
