//! What a failed assertion's own words say about the input that was wrong.

use super::checks::{self, Family};

/// A family of checks, and parts of the conditions that its kernels assert, without spaces.
const KNOWN: [(&str, &[&str]); 6] = [
    ("loss", &["<n_classes", "<num_classes"]),
    (
        "binary cross-entropy",
        &[
            "input_val>=zero",
            "target_val>=zero",
            "input>=0.&&input<=1.",
        ],
    ),
    ("embedding", &["<srcSelectDimSize", "<ind_dim_size"]),
    (
        "gather or scatter",
        &["idx_dim<index_size", "scattergatherkernel"],
    ),
    (
        "sampling",
        &["probabilit", "multinomial", "cumdist[", "sum>accZero"],
    ),
    (
        "indexing",
        &[
            "index<sizes[i]",
            "<dstAddDimSize",
            "<dstCopyDimSize",
            "<dstFillDimSize",
        ],
    ),
];

/// `by_kernel` is the advice that the kernel's name gives. It stands only where the condition is
/// about an index and does not say which.
pub fn advice(condition: &str, by_kernel: Option<String>) -> String {
    let packed = condition.replace(' ', "");
    let known = KNOWN
        .iter()
        .find(|(_, marks)| marks.iter().any(|mark| packed.contains(mark)));
    let fix = |family: &Family| String::from(family.fix);
    let lower = packed.to_lowercase();
    let mentions = |words: &[&str]| words.iter().any(|word| lower.contains(word));
    let chosen = match known {
        Some((part, _)) => checks::family(part).map(fix),
        None if mentions(&["isnan", "isinf", "isfinite"]) => Some(
            "find where a NaN or an infinity first appears: often overflow in half precision, \
             or a division by zero"
                .into(),
        ),
        None if mentions(&["outofbounds", "outofrange", "index", "idx"]) => {
            by_kernel.or_else(|| checks::family("indexing").map(fix))
        }
        None => None,
    };
    chosen.unwrap_or_else(|| "find the input that makes the failed condition false".into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_condition_outranks_the_kernels_name_unless_it_says_less() {
        for (condition, hint) in [
            ("t >= 0 && t < n_classes", "number of classes"),
            ("input_val >= zero && input_val <= one", "between 0 and 1"),
            ("srcIndex < srcSelectDimSize", "size of the table"),
            (
                "idx_dim >= 0 && idx_dim < index_size && \"index out of bounds\"",
                "scattered",
            ),
            (
                "probability tensor contains either `inf`, `nan` or element < 0",
                "sampling",
            ),
            (
                "-sizes[i] <= index && index < sizes[i]",
                "indexed dimension",
            ),
            ("!isnan(scale)", "NaN or an infinity"),
            ("index out of bounds: 0 <= tmp4 < 32", "by the name"),
            ("blockDim.x == 128", "makes the failed condition false"),
        ] {
            let fix = advice(condition, Some("by the name".into()));
            assert!(fix.contains(hint), "{condition}: {fix}");
        }
        assert!(advice("idx < n", None).contains("indexed dimension"));
    }
}
