//! `$(VAR)` in a variable's value, a command, its arguments or a `subPathExpr`.

/// No program can be started with more arguments and environment than this, and no path is as long.
pub const LONGEST_USABLE: usize = 6 << 20;

/// Of two variables with one name, the later counts. A reference to an unknown one stays as it is, and `$$` is `$`.
pub fn expand(text: &str, variables: &[(String, String)]) -> String {
    expand_with(text, |name| variables.iter().rfind(|(known, _)| known == name).map(|(_, value)| value.as_str()))
}

/// As [`expand`], for a caller that looks the names up itself. It stops replacing past [`LONGEST_USABLE`], or a small pod
/// could use up the node's memory.
pub fn expand_with<'a>(text: &str, value_of: impl Fn(&str) -> Option<&'a str>) -> String {
    let mut expanded = String::with_capacity(text.len());
    // Without this, each unclosed reference would search the rest of the text again.
    let mut may_close = true;
    let mut rest = text;
    while let Some((before, after)) = rest.split_once('$') {
        expanded.push_str(before);
        if may_close && let Some(opened) = after.strip_prefix('(') {
            if let Some((name, after)) = opened.split_once(')') {
                match value_of(name) {
                    Some(value) if expanded.len() <= LONGEST_USABLE => expanded.push_str(value),
                    _ => expanded.extend(["$(", name, ")"]),
                }
                rest = after;
                continue;
            }
            may_close = false;
        }
        expanded.push('$');
        rest = after.strip_prefix('$').unwrap_or(after);
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn references_are_replaced_once_and_unknown_ones_stay() {
        let variables = [("A", "old"), ("A", "1"), ("B", "$(A)"), ("EMPTY", "")];
        let variables = variables.map(|(name, value)| (name.to_owned(), value.to_owned()));
        for (text, expanded) in [
            ("x$(A)y$(A)", "x1y1"),
            ("$(B)", "$(A)"),
            ("[$(EMPTY)]", "[]"),
            ("$(MISSING) $() $A ${A}", "$(MISSING) $() $A ${A}"),
            ("$$(A) $$$(A) $$$$(A)", "$(A) $1 $$(A)"),
            ("$(A$(A))", "$(A$(A))"),
            ("$(A $$ $(A", "$(A $ $(A"),
            ("$é ends in $", "$é ends in $"),
        ] {
            assert_eq!(expand(text, &variables), expanded, "{text}");
        }
    }

    #[test]
    fn a_result_too_long_to_use_stops_growing() {
        let expanded = expand(&"$(A)".repeat(100), &[("A".to_owned(), "x".repeat(1 << 20))]);
        assert_eq!(expanded.len(), (7 << 20) + 93 * "$(A)".len());
    }
}
