//! The parameters of a GraphQL request, from a JSON body or from a query.

use super::document::GraphqlDocument;
use crate::policy::Detail;
use crate::protocol::json::{Json, Object};
use crate::protocol::query;
use crate::sys::digest::Digest;

/// The parameters of the specification, and then those with which servers name a stored document.
pub(crate) const PARAMETERS: [&str; 10] = [
    "query",
    "operationName",
    "variables",
    "extensions",
    "id",
    "docId",
    "documentId",
    "queryId",
    "queryHash",
    "operationId",
];
const STANDARD_PARAMETERS: usize = 4;

/// The most requests in a batch.
const MAX_BATCH: usize = 50;

pub(crate) struct GraphqlRequest {
    pub document: GraphqlDocument,
}

impl GraphqlRequest {
    /// Reads one request, or each request of a batch in turn.
    pub(crate) fn all_in(
        body: Json<'_>,
    ) -> Result<impl Iterator<Item = Result<Self, Detail>>, Detail> {
        let batch: Vec<_> = match body.items() {
            Some(items) => items.take(MAX_BATCH + 1).collect(),
            None => vec![body],
        };
        match batch.len() {
            0 => Err(Detail::InvalidGraphql),
            1..=MAX_BATCH => Ok(batch.into_iter().map(Self::from_json)),
            _ => Err(Detail::BodyTooComplex),
        }
    }

    pub(crate) fn from_json(request: Json<'_>) -> Result<Self, Detail> {
        let request = request.object().ok_or(Detail::InvalidGraphql)?;
        let is_standard = |name| PARAMETERS[..STANDARD_PARAMETERS].contains(&name);
        if request.members().any(|(name, value)| !is_standard(name) && !value.is_null()) {
            return Err(Detail::StoredGraphql);
        }
        let text = request.get("query")?.and_then(Json::text);
        Self::new(text.as_deref(), request.get("extensions")?)
    }

    pub(crate) fn from_query(query: &[u8]) -> Result<Self, Detail> {
        if query.contains(&b';') {
            return Err(Detail::AmbiguousQuery);
        }
        let mut values: [Option<_>; STANDARD_PARAMETERS] = Default::default();
        for (name, value) in query::parameters(query) {
            match PARAMETERS[..STANDARD_PARAMETERS].iter().position(|known| *known == name) {
                Some(position) if values[position].is_none() => values[position] = Some(value),
                Some(_) => return Err(Detail::AmbiguousQuery),
                None if query::may_have_any(name.as_bytes(), &PARAMETERS) => {
                    return Err(Detail::StoredGraphql);
                }
                None => {}
            }
        }
        let [text, _, _, extensions] = &values;
        if text.as_ref().is_some_and(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(Detail::InvalidGraphql);
        }
        let extensions = extensions.as_ref().map(|text| Json::parse(text.as_bytes()));
        Self::new(text.as_deref(), extensions.transpose()?)
    }

    /// Reads a body of the type `application/graphql`.
    pub(crate) fn from_text(body: &[u8]) -> Result<Self, Detail> {
        Self::new(Some(str::from_utf8(body).or(Err(Detail::InvalidGraphql))?), None)
    }

    fn new(text: Option<&str>, extensions: Option<Json<'_>>) -> Result<Self, Detail> {
        if let Some(extensions) = extensions.filter(|extensions| !extensions.is_null()) {
            check_stored_document(&extensions.object().ok_or(Detail::InvalidGraphql)?, text)?;
        }
        Ok(Self { document: GraphqlDocument::parse(text.ok_or(Detail::InvalidGraphql)?)? })
    }
}

/// A server may run the document that a hash names in place of the text, so the two must agree.
fn check_stored_document(extensions: &Object<'_>, text: Option<&str>) -> Result<(), Detail> {
    for name in &PARAMETERS[STANDARD_PARAMETERS..] {
        if extensions.get(name)?.is_some() {
            return Err(Detail::StoredGraphql);
        }
    }
    let Some(stored) = extensions.get("persistedQuery")? else { return Ok(()) };
    let hash = stored.object().ok_or(Detail::StoredGraphql)?.get("sha256Hash")?;
    let hash = hash.and_then(Json::text).and_then(|hash| hash.parse::<Digest>().ok());
    match (hash, text) {
        (Some(hash), Some(text)) if hash == Digest::of(&[text.as_bytes()]) => Ok(()),
        _ => Err(Detail::StoredGraphql),
    }
}
