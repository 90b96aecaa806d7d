//! The last good version of each key of the ConfigMap.

use std::collections::BTreeMap;

use lockstep_apis::{
    colocation::{Layered, Section},
    meta::ObjectRef,
};

const MAX_WARNINGS: usize = 8;

#[derive(Debug, Clone)]
pub(crate) struct ConfigMap {
    pub object: ObjectRef,
    pub data: BTreeMap<String, String>,
}

/// Something that an administrator should hear of, as a Warning event.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Warning {
    pub reason: &'static str,
    pub text: String,
}

#[derive(Default)]
pub(crate) struct Settings {
    good: BTreeMap<Section, Layered>,
    /// The field at fault in each key that is invalid now.
    pub invalid: BTreeMap<Section, String>,
    pub warnings: Vec<Warning>,
}

impl Settings {
    /// `None` if the key has been invalid for as long as we have run. What was made from it is then left alone, since
    /// the defaults would withdraw every node's capacity and protection.
    pub(crate) fn get(&self, section: Section) -> Option<&Layered> {
        self.good.get(&section)
    }

    /// An absent key has the defaults, as all keys of an absent ConfigMap do.
    pub(crate) fn read(&mut self, config_map: Option<&ConfigMap>) {
        self.invalid.clear();
        self.warnings.clear();
        for &section in Section::ALL {
            let key = section.key();
            match section
                .parse(config_map.and_then(|config_map| config_map.data.get(key)).map_or("", String::as_str))
            {
                Ok((layered, warnings)) => {
                    self.good.insert(section, layered);
                    let ignored =
                        |warning| Warning { reason: "IgnoredConfig", text: format!("{key}: {warning}") };
                    self.warnings.extend(warnings.into_iter().take(MAX_WARNINGS).map(ignored));
                }
                Err(error) => {
                    let outcome = match self.get(section) {
                        Some(_) => "its last good version stays in force",
                        None => "what was made from it stays as it is",
                    };
                    self.warnings.push(Warning {
                        reason: "InvalidConfig",
                        text: format!("{key}: {error}; {outcome}"),
                    });
                    self.invalid.insert(section, error.path);
                }
            }
        }
        let is_unknown = |key: &&String| !Section::ALL.iter().any(|section| section.key() == *key);
        let unknown = config_map
            .into_iter()
            .flat_map(|config_map| config_map.data.keys())
            .filter(is_unknown)
            .take(MAX_WARNINGS);
        let ignored = |key| Warning {
            reason: "IgnoredConfig",
            text: format!("{key} has no effect: Lockstep does not read it"),
        };
        self.warnings.extend(unknown.map(ignored));
    }
}
