//! Keeps passwords out of messages.

/// Oracle's users write `user/password`.
pub fn ends_user(scheme: &str) -> &'static [char] {
    if scheme.eq_ignore_ascii_case("oracle") { &[':', '/'] } else { &[':'] }
}

/// Masks passwords in text that repeats what a user typed, such as a URL given where a name belongs.
pub fn scrub(text: &str) -> String {
    let words = text.split_inclusive(char::is_whitespace).map(|word| {
        let end = word.trim_end().len();
        let mut word = word.to_owned();
        let lower = word.to_ascii_lowercase();
        if let Some(start) = ["password=", "token=", "secret="].iter().find_map(|n| Some(lower.find(n)? + n.len())) {
            word.replace_range(start..end, "***");
        }
        // In `('HH:MI',@DATENOW())` the @ starts a function.
        let is_login = |at: &usize| word.contains("://") || !word[..*at].ends_with(['(', ',', '=']);
        if let Some(at) = word.rfind('@').filter(is_login) {
            let oracle = word[..at].to_ascii_lowercase().find("oracle://").map(|scheme| scheme + "oracle://".len());
            let start = oracle.or(word[..at].find(":/").map(|scheme_end| scheme_end + 2)).unwrap_or(0);
            let ends = ends_user(if oracle.is_some() { "oracle" } else { "" });
            if let Some(colon) = word[start..at].find(ends).filter(|colon| &word[start + colon..at] != ":password") {
                word.replace_range(start + colon + 1..at, "***");
            }
        }
        word
    });
    words.collect()
}
