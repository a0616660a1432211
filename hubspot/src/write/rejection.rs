//! Why HubSpot refused a write.

use serde::Deserialize;

use crate::{ApiError, Refusal};

const MESSAGE_BYTES: usize = 500;

/// It may quote CRM values, so it must not be logged.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Rejection {
    /// HubSpot's most precise code, in lower case: `invalid_option`, `conflict`, `object_not_found`.
    pub code: String,
    pub message: String,
    pub property: Option<String>,
    /// The ids or key values that the error lists.
    pub(super) ids: Vec<String>,
}

/// An entry of the array inside a validation error's message, which may be the only place that has the code.
#[derive(Deserialize)]
struct Embedded {
    message: String,
    error: String,
    name: Option<String>,
}

impl Rejection {
    const CONFLICT: &str = "conflict";
    const NOT_FOUND: &str = "object_not_found";

    pub fn conflict() -> Self {
        Self { code: Self::CONFLICT.to_owned(), message: "the record exists".to_owned(), ..Self::default() }
    }

    pub fn not_found() -> Self {
        Self { code: Self::NOT_FOUND.to_owned(), message: "the record does not exist".to_owned(), ..Self::default() }
    }

    pub fn is_conflict(&self) -> bool {
        self.code == Self::CONFLICT || self.code == "object_already_exists"
    }

    pub fn is_not_found(&self) -> bool {
        self.code == Self::NOT_FOUND
    }

    pub(super) fn of_call(refusal: &Refusal) -> Self {
        let mut rejection = Self::from(&refusal.body);
        if refusal.status == 409 {
            rejection.code = Self::CONFLICT.to_owned();
        }
        if rejection.message.is_empty() {
            rejection.message = format!("HubSpot answered {}", refusal.status);
        }
        rejection
    }
}

impl From<&ApiError> for Rejection {
    fn from(error: &ApiError) -> Self {
        let detail = error.errors.first().unwrap_or(error);
        let (code, message, property) = match embedded(&error.message) {
            Some(entry) => (Some(entry.error), entry.message, entry.name),
            None => {
                let code = detail.code.clone().or_else(|| error.category.clone());
                (code, detail.message.clone(), detail.values("propertyName").first().cloned())
            }
        };
        // A unique value held by another record has no code of its own, only these words.
        let taken =
            [&error.message, &message].iter().any(|text| text.starts_with("Cannot set PropertyValueCoordinates"));
        let code = if taken { Self::CONFLICT.to_owned() } else { code.as_deref().unwrap_or("refused").to_lowercase() };
        Self {
            code,
            message: message[..message.floor_char_boundary(MESSAGE_BYTES)].to_owned(),
            property,
            ids: error.values("ids").to_vec(),
        }
    }
}

fn embedded(message: &str) -> Option<Embedded> {
    let array = &message[message.find("[{")?..];
    serde_json::Deserializer::from_str(array).into_iter::<Vec<Embedded>>().next()?.ok()?.into_iter().next()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rejection(body: serde_json::Value) -> Rejection {
        Rejection::from(&serde_json::from_value::<ApiError>(body).unwrap())
    }

    #[test]
    fn finds_the_code_wherever_it_is() {
        let inside = r#"Property values were not valid: [{"message":"No","error":"INVALID_LONG","name":"at"}]"#;
        let found = rejection(json!({ "message": inside, "category": "VALIDATION_ERROR" }));
        assert_eq!((&*found.code, &*found.message, found.property.as_deref()), ("invalid_long", "No", Some("at")));
        let listed = json!({ "errors": [{ "code": "INVALID_OPTION", "context": { "propertyName": ["tier"] } }] });
        assert_eq!(rejection(listed).property.as_deref(), Some("tier"));
        let taken = rejection(json!({ "message": "Contact already exists. Existing ID: 17.", "category": "CONFLICT" }));
        assert!(taken.is_conflict());
        assert_eq!(rejection(json!({})).code, "refused");
    }
}
