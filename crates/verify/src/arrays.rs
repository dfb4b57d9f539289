//! The text of a PostgreSQL array, as the server reads it. No I/O.

pub enum Item {
    /// A brace, or a character of the bounds before the first.
    Symbol(char),
    Null,
    Element(String),
}

/// None if it is no array's.
pub fn items(text: &str) -> Option<Vec<Item>> {
    let (bounds, rest) = text.split_at(text.find('{')?);
    let mut items: Vec<_> = bounds.chars().filter(|c| !c.is_ascii_whitespace()).map(Item::Symbol).collect();
    let mut chars = rest.chars();
    let mut element = String::new();
    // The length of the element up to its last character that was quoted or escaped, if any was.
    let mut protected = None;
    let mut is_quoted = false;
    while let Some(c) = chars.next() {
        match c {
            '\\' => element.push(chars.next()?),
            '"' => is_quoted = !is_quoted,
            '{' | '}' | ',' if !is_quoted => {
                let plain = element.trim_ascii_end().len();
                element.truncate(protected.unwrap_or(0).max(plain));
                let element = std::mem::take(&mut element);
                match protected.take() {
                    None if element.is_empty() => {}
                    None if element.eq_ignore_ascii_case("null") => items.push(Item::Null),
                    _ => items.push(Item::Element(element)),
                }
                items.extend((c != ',').then_some(Item::Symbol(c)));
            }
            _ if c.is_ascii_whitespace() && element.is_empty() && !is_quoted => {}
            _ => element.push(c),
        }
        if matches!(c, '\\' | '"') {
            protected = Some(element.len());
        }
    }
    (!is_quoted && element.is_empty()).then_some(items)
}
