//! One ALTER that takes a table from its own `SHOW CREATE TABLE` to another's. No I/O.
//!
//! The server prints each column, key and constraint on a line of its own, in the form that ALTER takes. So lines are compared
//! and moved whole, and only their first words are read.

use strait_databases::mysql::{quote_name, sql};
use strait_databases::tokenizer::{Token, Tokenizer};

const BETWEEN_LINES: &str = ",\n  ";

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Line<'a>(pub &'a str);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Column,
    Key,
    ForeignKey,
    /// A check or a period.
    Other,
}

impl Line<'_> {
    fn tokens(self) -> impl Iterator<Item = Token> {
        Tokenizer::new(self.0, sql::Dialect::default().syntax(), false).map(|(token, _)| token)
    }

    fn has_word(self, word: &str) -> bool {
        self.tokens().any(|token| matches!(token, Token::Word(own) if own == word))
    }

    fn names(self, name: &str) -> bool {
        self.tokens().any(|token| matches!(token, Token::Name(own) if own == name))
    }

    fn kind(self) -> Kind {
        match self.tokens().next() {
            Some(Token::Name(_)) => Kind::Column,
            _ if self.has_word("FOREIGN") => Kind::ForeignKey,
            _ if self.has_word("KEY") => Kind::Key,
            _ => Kind::Other,
        }
    }

    pub fn name(self) -> String {
        let quoted = self.tokens().find_map(|token| if let Token::Name(name) = token { Some(name) } else { None });
        quoted.filter(|_| !self.0.starts_with("PRIMARY KEY")).unwrap_or_else(|| "PRIMARY".into())
    }
}

/// MySQL prints a column's character set before its collation or leaves it out, depending on how the column was written. The
/// collation says it all.
pub fn without_implied_charsets(text: &str) -> String {
    let mut tokenizer = Tokenizer::new(text, sql::Dialect::default().syntax(), false);
    let mut tokens = Vec::new();
    while let Some((_, spelt)) = tokenizer.next() {
        tokens.push((spelt, text.len() - tokenizer.rest().len() - spelt.len()));
    }
    let mut kept = text.to_owned();
    for window in tokens.windows(4).rev() {
        if let [("CHARACTER", start), ("SET", _), _, ("COLLATE", end)] = window {
            kept.replace_range(start..end, "");
        }
    }
    kept
}

pub struct Definition<'a> {
    /// All before the first line.
    head: &'a str,
    lines: Vec<Line<'a>>,
    /// Without the counter's next value, which is no part of a definition.
    options: String,
    partitioning: &'a str,
}

impl<'a> Definition<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let (head, rest) = text.trim_end().trim_end_matches(';').split_once(" (\n  ")?;
        let (lines, tail) = rest.split_once("\n)")?;
        let (options, partitioning) = tail.split_once('\n').unwrap_or((tail, ""));
        let (plain, comment) = options.split_at(options.find(" COMMENT=").unwrap_or(options.len()));
        let plain: Vec<_> = plain.split(' ').filter(|option| !option.starts_with("AUTO_INCREMENT=")).collect();
        Some(Self {
            head,
            lines: lines.split(BETWEEN_LINES).map(Line).collect(),
            options: plain.join(" ") + comment,
            partitioning,
        })
    }

    pub fn take_foreign_keys(&mut self) -> Vec<Line<'a>> {
        self.lines.extract_if(.., |line| line.kind() == Kind::ForeignKey).collect()
    }

    /// Definitions are printed in a character set of three bytes, with `?` for what a column's own set has beyond that.
    pub fn may_be_misprinted(&self) -> bool {
        let has_question_mark = |line: &Line<'_>| {
            let mut values = line.tokens().take_while(|token| !matches!(token, Token::Word(word) if word == "COMMENT"));
            values.any(|token| matches!(token, Token::Text(text) if text.contains('?')))
        };
        self.of_kind(Kind::Column).iter().any(has_question_mark)
    }

    /// The line of a column.
    pub fn column(&self, name: &str) -> Option<Line<'a>> {
        self.of_kind(Kind::Column).into_iter().find(|line| line.name() == name)
    }

    pub fn self_updating_columns(&self) -> Vec<String> {
        self.of_kind(Kind::Column).into_iter().filter(|line| line.has_word("UPDATE")).map(Line::name).collect()
    }

    /// The label and the text of each key that `is_plain` does not know by its name, and of the partitioning.
    pub fn special_parts(&self, is_plain: impl Fn(&str) -> bool) -> Vec<(String, String)> {
        let keys = self.of_kind(Kind::Key).into_iter().filter(|key| !is_plain(&key.name()));
        let partitioning = Some(("the partitioning".into(), self.partitioning)).filter(|(_, text)| !text.is_empty());
        let parts = keys.map(|key| (format!("index {}", key.name()), key.0)).chain(partitioning);
        parts.map(|(label, text)| (label, format!("{text}\n"))).collect()
    }

    pub fn keeps_history(&self) -> bool {
        Line(&self.options).has_word("VERSIONING")
    }

    pub fn sql(&self) -> String {
        let Self { head, options, partitioning, .. } = self;
        let lines = self.lines.iter().map(|line| line.0).collect::<Vec<_>>().join(BETWEEN_LINES);
        format!("{head} (\n  {lines}\n){options}{}{partitioning};\n", if partitioning.is_empty() { "" } else { "\n" })
    }

    fn of_kind(&self, kind: Kind) -> Vec<Line<'a>> {
        self.lines.iter().copied().filter(|line| line.kind() == kind).collect()
    }

    /// A sink needs a table that can roll back, so the target keeps its engine.
    fn other_options(&self) -> String {
        let (before, rest) = self.options.split_once(" ENGINE=").unwrap_or((&self.options, ""));
        format!("{before} {}", rest.split_once(' ').unwrap_or_default().1).trim().into()
    }

    /// The generated columns that `present` has as plain ones. No MODIFY makes a column virtual, so they are made anew.
    fn newly_generated(&self, present: &Self) -> Vec<Line<'a>> {
        let is_plain = |name: &str| {
            present.of_kind(Kind::Column).iter().any(|own| own.name() == name && !own.has_word("GENERATED"))
        };
        self.of_kind(Kind::Column)
            .into_iter()
            .filter(|line| line.has_word("GENERATED") && is_plain(&line.name()))
            .collect()
    }

    fn column_clauses(&self, present: &Self, new: &[Line<'_>]) -> Vec<String> {
        let columns = present.of_kind(Kind::Column);
        // A line with no collation has the table's.
        let is_recollated = self.other_options() != present.other_options();
        let mut clauses = Vec::new();
        let mut place = "FIRST".to_owned();
        for (at, line) in self.of_kind(Kind::Column).into_iter().enumerate() {
            let name = quote_name(&line.name());
            if new.contains(&line) {
                clauses.push(format!("DROP COLUMN {name}, ADD COLUMN {} {place}", line.0));
            } else if is_recollated || columns.get(at) != Some(&line) {
                clauses.push(format!("MODIFY {} {place}", line.0));
            }
            place = format!("AFTER {name}");
        }
        clauses
    }

    /// What makes `present` the same as this, or the reason why it is to stay. The two must have the same columns. A key that
    /// only `present` has stays, unless `is_stand_in` says that a sink has made it.
    pub fn alteration(&self, present: &Self, is_stand_in: impl Fn(&str) -> bool) -> Result<String, &'static str> {
        let keys = self.of_kind(Kind::Key);
        let is_superseded =
            |old: &Line<'_>| is_stand_in(&old.name()) || keys.iter().any(|key| key.name() == old.name());
        let (old_keys, own_keys): (Vec<_>, Vec<_>) = present.of_kind(Kind::Key).into_iter().partition(is_superseded);
        let new = self.newly_generated(present);
        let is_of_instant = |line: &Line<'_>| {
            self.of_kind(Kind::Column).iter().any(|input| input.has_word("timestamp") && line.names(&input.name()))
        };
        if new.iter().any(|line| line.has_word("STORED") && is_of_instant(line)) {
            return Err(
                "a stored column is computed from a TIMESTAMP, and could come out otherwise in another time zone",
            );
        }
        if new.iter().any(|line| own_keys.iter().any(|key| key.names(&line.name()))) {
            return Err("the target has a key of its own on a generated column, which would go with that column");
        }
        let mut clauses = self.column_clauses(present, &new);
        // The keys' order is part of the definition, and a column that is made anew leaves its keys.
        let kept = keys.iter().zip(&old_keys).take_while(|(key, old)| key == old && new.is_empty()).count();
        clauses.extend(old_keys[kept..].iter().map(|key| format!("DROP KEY {}", quote_name(&key.name()))));
        let mut others = self.of_kind(Kind::Other);
        others.retain(|line| !present.lines.contains(line));
        let changed = present.of_kind(Kind::Other).into_iter().map(Line::name);
        let changed = changed.filter(|name| others.iter().any(|line| line.name() == *name));
        clauses.extend(changed.map(|name| format!("DROP CONSTRAINT {}", quote_name(&name))));
        clauses.extend(keys[kept..].iter().chain(&others).map(|line| format!("ADD {}", line.0)));
        clauses.extend((self.other_options() != present.other_options()).then(|| self.other_options()));
        let partitioning = match self.partitioning {
            own if own == present.partitioning => "",
            "" => "REMOVE PARTITIONING",
            own => own,
        };
        let head = self.head.replacen("CREATE TABLE", "ALTER TABLE", 1);
        Ok(format!("{head}\n  {}\n{partitioning};\n", clauses.join(BETWEEN_LINES)))
    }
}

#[cfg(test)]
mod tests {
    use super::Definition;

    const PRESENT: &str = "CREATE TABLE `t` (\n  `id` int NOT NULL,\n  `n` int,\n  PRIMARY KEY (`id`),\n  KEY `n` (`n`),\n  \
        KEY `mine` (`n`,`id`)\n) ENGINE=InnoDB AUTO_INCREMENT=7 DEFAULT CHARSET=latin1 COMMENT='AUTO_INCREMENT=1 x'";

    #[test]
    fn a_counter_is_no_part_of_a_definition() {
        assert_eq!(Definition::parse(PRESENT).unwrap().sql(), PRESENT.replace("AUTO_INCREMENT=7 ", "") + ";\n");
    }

    #[test]
    fn a_character_set_that_its_collation_implies_is_left_out() {
        let line = "`a` text CHARACTER SET latin1 COLLATE latin1_bin COMMENT 'CHARACTER SET x COLLATE y', `b` text CHARACTER SET ascii";
        assert_eq!(super::without_implied_charsets(line), line.replace("CHARACTER SET latin1 ", ""));
    }

    #[test]
    fn only_what_differs_is_altered_and_a_key_of_the_targets_own_stays() {
        let wanted = PRESENT.replace("`n` int", "`n` int COMMENT 'a KEY'").replace(
            "KEY `n` (`n`),\n  KEY `mine` (`n`,`id`)",
            "KEY `by_n` (`n` DESC),\n  CONSTRAINT `c` CHECK (`n` > 0)",
        );
        let [wanted, present] = [&*wanted, PRESENT].map(|text| Definition::parse(text).unwrap());
        let expected = "ALTER TABLE `t`\n  MODIFY `n` int COMMENT 'a KEY' AFTER `id`,\n  DROP KEY `n`,\n  \
            ADD KEY `by_n` (`n` DESC),\n  ADD CONSTRAINT `c` CHECK (`n` > 0)\n;\n";
        assert_eq!(wanted.alteration(&present, |name| name != "mine").unwrap(), expected);
    }

    #[test]
    fn no_stored_value_is_computed_anew_in_another_time_zone() {
        let alter = |input: &str| {
            let present = PRESENT.replace("`id` int", &format!("`id` {input}"));
            let wanted = present.replace("`n` int", "`n` int GENERATED ALWAYS AS (hour(`id`)) STORED");
            Definition::parse(&wanted).unwrap().alteration(&Definition::parse(&present).unwrap(), |_| true)
        };
        assert!(alter("datetime").is_ok() && alter("timestamp").is_err());
    }
}
