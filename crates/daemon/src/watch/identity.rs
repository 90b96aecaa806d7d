//! Finds which object a piece of JSON is, without a second pass over all of it.
//!
//! The API server writes these fields near the start, and reading stops once they are known.

use std::{fmt, sync::Arc};

use lockstep_apis::meta::ObjectRef;
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeSeed, IgnoredAny, MapAccess, Visitor},
};

/// The identifying fields of `metadata`.
#[derive(Default)]
pub(super) struct Identity {
    namespace: Option<Arc<str>>,
    name: Option<Arc<str>>,
    uid: Option<Arc<str>>,
    pub resource_version: Option<String>,
}

impl Identity {
    /// `json` must be well formed.
    pub(super) fn of(json: &str) -> Self {
        let mut identity = Self::default();
        // serde_json calls it an error to stop before the end.
        _ = Reader { identity: &mut identity, is_in_metadata: false }
            .deserialize(&mut serde_json::Deserializer::from_str(json));
        identity
    }

    /// `None` if the object has no name.
    pub(super) fn into_reference(self) -> Option<ObjectRef> {
        Some(ObjectRef {
            namespace: self.namespace.unwrap_or_default(),
            name: self.name?,
            uid: self.uid.unwrap_or_default(),
        })
    }

    fn is_complete(&self) -> bool {
        self.namespace.is_some()
            && self.name.is_some()
            && self.uid.is_some()
            && self.resource_version.is_some()
    }
}

#[derive(Deserialize)]
#[serde(field_identifier, rename_all = "camelCase")]
enum Field {
    Metadata,
    Namespace,
    Name,
    Uid,
    ResourceVersion,
    #[serde(other)]
    Other,
}

struct Reader<'a> {
    identity: &'a mut Identity,
    is_in_metadata: bool,
}

impl<'de> DeserializeSeed<'de> for Reader<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        while !self.identity.is_complete()
            && let Some(field) = map.next_key()?
        {
            match (self.is_in_metadata, field) {
                (false, Field::Metadata) => {
                    return map.next_value_seed(Self { is_in_metadata: true, ..self });
                }
                (true, Field::Namespace) => self.identity.namespace = map.next_value()?,
                (true, Field::Name) => self.identity.name = map.next_value()?,
                (true, Field::Uid) => self.identity.uid = map.next_value()?,
                (true, Field::ResourceVersion) => self.identity.resource_version = map.next_value()?,
                (false, _) | (true, Field::Metadata | Field::Other) => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        Ok(())
    }
}

#[test]
fn the_identity_is_found_in_any_order_and_only_in_metadata() {
    for json in [
        r#"{"metadata": {"name": "n", "namespace": "ml", "uid": "u", "resourceVersion": "7", "labels": 1}}"#,
        r#"{"a\u003cb": {"metadata": {"name": "x"}}, "name": "x", "metadata": {"labels": {"name": "x"},
            "uid": "u", "resourceVersion": "7", "name": "n", "namespace": "ml"}, "uid": "x"}"#,
    ] {
        let identity = Identity::of(json);
        assert_eq!(identity.resource_version.as_deref(), Some("7"));
        let expected = ObjectRef { namespace: "ml".into(), name: "n".into(), uid: "u".into() };
        assert_eq!(identity.into_reference(), Some(expected));
    }
    assert_eq!(Identity::of(r#"{"name": "x", "metadata": {"uid": "u"}}"#).into_reference(), None);
}
