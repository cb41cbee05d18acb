//! Which weights learn more slowly than the rest.

/// How many times the base learning rate the [feature projections](FEATURE_PROJECTIONS) should get.
pub const FEATURE_LEARNING_RATE_FACTOR: f64 = 0.1;

/// The weights of the OCR and object feature projections, named from the `VarBuilder` that
/// [`Fusion::new`](crate::Fusion::new) was given. Their norms are not included.
pub const FEATURE_PROJECTIONS: [&str; 4] = [
    "ocr.feature.linear.weight",
    "ocr.feature.linear.bias",
    "object.feature.linear.weight",
    "object.feature.linear.bias",
];

/// Whether `name` is one of [`FEATURE_PROJECTIONS`], under any prefix.
///
/// ```
/// assert!(sal_fusion::is_feature_projection("fusion.ocr.feature.linear.weight"));
/// assert!(!sal_fusion::is_feature_projection("fusion.ocr.box.linear.weight"));
/// ```
pub fn is_feature_projection(name: &str) -> bool {
    FEATURE_PROJECTIONS
        .iter()
        .filter_map(|projection| name.strip_suffix(projection))
        .any(|prefix| prefix.is_empty() || prefix.ends_with('.'))
}
