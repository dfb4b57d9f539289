//! What Strait must know of triggers: who may see them, and whether one stands aside for a sink.

use super::tokens::{Cursor, Dialect, Token, tokenize};

/// A line of SHOW GRANTS that gives or takes the TRIGGER right. No name stands for all.
#[derive(Debug, PartialEq, Eq)]
pub struct TriggerGrant {
    pub is_revoked: bool,
    /// With no table, it is a pattern for LIKE.
    pub schema: Option<String>,
    pub table: Option<String>,
}

impl TriggerGrant {
    pub fn read(line: &str) -> Option<Self> {
        let tokens = tokenize(line, Dialect::default());
        let mut cursor = Cursor(&tokens);
        let is_revoked = cursor.eat("REVOKE");
        let mut has_right = false;
        while !cursor.eat("ON") {
            if cursor.eat_any(&["TRIGGER", "ALL PRIVILEGES"]) {
                has_right = true;
            } else {
                cursor.take()?;
            }
        }
        let part = |cursor: &mut Cursor<'_>| if cursor.symbol('*') { Some(None) } else { cursor.name().map(Some) };
        let schema = part(&mut cursor).filter(|_| has_right && cursor.symbol('.'))?;
        Some(Self { is_revoked, schema, table: part(&mut cursor)? })
    }
}

/// Whether a trigger's whole body is `IF @variable IS NULL THEN ... END IF`, so that it does nothing in a session that
/// has set the variable. The mode that it was written in is not known, so it must read that way in each.
pub fn is_guarded(body: &str, variable: &str) -> bool {
    [0, Dialect::NO_BACKSLASH_ESCAPES].into_iter().all(|sql_mode| {
        let tokens = tokenize(body, Dialect { is_mariadb: true, sql_mode });
        let mut cursor = Cursor(&tokens);
        let is_block = cursor.eat("BEGIN");
        let is_test =
            |mut test: Cursor<'_>| test.symbol('@') && test.eat(variable) && test.eat("IS NULL") && test.is_done();
        let opens = cursor.eat("IF")
            && match cursor.group() {
                Some(test) => is_test(test),
                None => cursor.0.split_off(..4.min(cursor.0.len())).is_some_and(|test| is_test(Cursor(test))),
            }
            && cursor.eat("THEN");
        opens
            && pass_branch(&mut cursor).is_some()
            && (!is_block || (cursor.symbol(';') && cursor.eat("END")))
            && cursor.is_done()
    })
}

/// Takes the rest of an IF statement. None if it has another branch, or its blocks do not add up.
fn pass_branch(cursor: &mut Cursor<'_>) -> Option<()> {
    let mut open = vec!["IF"];
    while let Some(innermost) = open.last().copied() {
        if cursor.symbol('.') {
            cursor.take();
        } else if cursor.eat_any(&["END LOOP", "END WHILE", "END REPEAT", "END FOR"]) {
        } else if cursor.eat("END IF") {
            open.pop().filter(|_| innermost == "IF")?;
        } else if cursor.eat_any(&["END CASE", "END"]) {
            open.pop().filter(|_| innermost != "IF")?;
        } else if cursor.eat_any(&["CASE", "BEGIN"]) {
            open.push("BLOCK");
        } else if cursor.eat_any(&["ELSE", "ELSEIF", "ELSIF"]) {
            (open.len() > 1).then_some(())?;
        } else if cursor.eat("IF") {
            // The function of that name takes three arguments.
            let is_function = { *cursor }.group().is_some_and(|arguments| arguments.items().count() == 3);
            open.extend((!is_function).then_some("IF"));
        } else if matches!(cursor.take()?, Token::Symbol('@')) {
            cursor.take();
        }
    }
    Some(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_body_that_is_wholly_inside_the_guard_is_guarded() {
        let inner = "IF NEW.a THEN SET @b = IF(1, 2, 3); ELSE SET NEW.end = CASE 1 WHEN 1 THEN 2 ELSE 3 END; END IF;";
        for body in
            [format!("IF @v IS NULL THEN {inner} END IF"), format!("begin if (@V is null) then {inner} end if; end")]
        {
            assert!(is_guarded(&body, "v"), "{body}");
        }
        for body in [
            "SET @rate = 2, NEW.total = NEW.total * @rate",
            "SET NEW.note = '@v'",
            "/* IF @v IS NULL THEN */ SET NEW.a = 1",
            "IF @v IS NOT NULL THEN SET NEW.a = 1; END IF",
            "IF @v IS NULL OR 1 THEN SET NEW.a = 1; END IF",
            "IF @v IS NULL THEN DO 1; ELSE SET NEW.a = 1; END IF",
            "BEGIN IF @v IS NULL THEN DO 1; END IF; IF 1 THEN SET NEW.a = 1; END IF; END",
        ] {
            assert!(!is_guarded(body, "v"), "{body}");
        }
    }

    #[test]
    fn a_grant_gives_its_scope() {
        let scope = |line| TriggerGrant::read(line).map(|grant| (grant.schema, grant.table));
        assert_eq!(scope("GRANT ALL PRIVILEGES ON *.* TO `a`@`%`"), Some((None, None)));
        assert_eq!(scope("GRANT SELECT, TRIGGER ON `a\\_b`.* TO `a`@`%`"), Some((Some("a\\_b".into()), None)));
        assert_eq!(scope("GRANT SELECT (`trigger`) ON `a`.`b` TO `a`@`%`"), None);
        assert_eq!(scope("GRANT `role` TO `a`@`%`"), None);
    }
}
