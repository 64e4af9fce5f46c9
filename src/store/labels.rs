//! The labels that name the job of a token or a launch.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::sys::text::truncate_str;

/// Every decision record repeats the labels, so they are bounded.
const MAX_LABELS: usize = 16;
const MAX_KEY: usize = 63;
const MAX_VALUE: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub key: String,
    pub value: String,
}

impl Label {
    fn new(key: String, value: String) -> Result<Self, String> {
        let is_key_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"._-/".contains(&byte);
        if key.is_empty() || key.len() > MAX_KEY || !key.bytes().all(is_key_byte) {
            return Err(format!(
                "the label key {:?} must be 1 to {MAX_KEY} letters, digits, dots, dashes, slashes or underscores",
                truncate_str(&key, 100)
            ));
        }
        if value.len() > MAX_VALUE || value.contains(char::is_control) {
            return Err(format!(
                "the value of the label {key} must have at most {MAX_VALUE} bytes, and no control characters"
            ));
        }
        Ok(Self { key, value })
    }
}

impl FromStr for Label {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (key, value) = text.split_once('=').ok_or("write a label as KEY=VALUE")?;
        Self::new(key.trim().to_owned(), value.trim().to_owned())
    }
}

/// The names of a job, as an object of strings.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "BTreeMap<String, String>")]
#[schema(value_type = BTreeMap<String, String>)]
pub(crate) struct Labels(Arc<BTreeMap<String, String>>);

impl Labels {
    /// These labels and `more`. A key cannot get a second value, so a sub-agent cannot leave its job.
    pub(crate) fn with(&self, more: impl IntoIterator<Item = Label>) -> Result<Self, String> {
        let mut labels = BTreeMap::clone(&self.0);
        for Label { key, value } in more {
            if let Some(own) = labels.insert(key.clone(), value.clone()).filter(|own| *own != value)
            {
                return Err(format!("the label {key} already has the value {own:?}"));
            }
            if labels.len() > MAX_LABELS {
                return Err(format!("there are more than {MAX_LABELS} labels"));
            }
        }
        Ok(Self(labels.into()))
    }

    /// Takes valid keys, and makes each value fit.
    pub(crate) fn fitted(labels: impl Iterator<Item = (String, String)>) -> Self {
        let fit = |value: &str| truncate_str(value, MAX_VALUE).replace(char::is_control, " ");
        Self(Arc::new(labels.map(|(key, value)| (key, fit(&value))).collect()))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = Label> {
        self.0.iter().map(|(key, value)| Label { key: key.clone(), value: value.clone() })
    }

    /// For each key in `wanted`, whether the label has one of the values that are wanted for that key.
    pub(crate) fn matches(&self, wanted: &[Label]) -> bool {
        let is_wanted = |key: &String, own: &String| {
            wanted.iter().any(|label| label.key == *key && label.value == *own)
        };
        wanted
            .iter()
            .all(|Label { key, .. }| self.0.get(key).is_some_and(|own| is_wanted(key, own)))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `None` if there are no labels, so that a record leaves the field out.
    pub(crate) fn if_any(&self) -> Option<&Self> {
        Some(self).filter(|labels| !labels.is_empty())
    }
}

impl TryFrom<BTreeMap<String, String>> for Labels {
    type Error = String;

    fn try_from(map: BTreeMap<String, String>) -> Result<Self, String> {
        let labels = map.into_iter().map(|(key, value)| Label::new(key, value));
        Self::default().with(labels.collect::<Result<Vec<_>, _>>()?)
    }
}

impl fmt::Display for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let pairs: Vec<_> = self.0.iter().map(|(key, value)| format!("{key}={value}")).collect();
        f.write_str(&pairs.join(", "))
    }
}
