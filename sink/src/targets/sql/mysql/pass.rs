//! Deletes many rows of a table with no key in two passes over it, where each would take one of its own. No I/O.
//!
//! MySQL cannot name a row that has no key, so one statement can only delete all of a row's equals. The first pass counts
//! them, and the second deletes those of which none is to stay.

use strait_schemas::Row;

struct Sought<'r> {
    row: &'r Row,
    count: u64,
    /// In the column that sifts the table, so that few of its rows meet the conditions.
    value: String,
    condition: String,
}

pub struct Pass<'r> {
    /// The SQL up to the list of values.
    from: String,
    rows: Vec<Sought<'r>>,
    pub bytes: usize,
}

impl<'r> Pass<'r> {
    pub fn new(from: String) -> Self {
        Self { from, rows: Vec::new(), bytes: 0 }
    }

    pub fn len(&self) -> usize {
        self.rows.len()
    }

    pub fn add(&mut self, (row, count): (&'r Row, u64), value: &str, condition: &str) {
        self.bytes += value.len() + condition.len() + " WHEN  THEN 999,".len();
        self.rows.push(Sought { row, count, value: value.into(), condition: condition.into() });
    }

    fn sifted<'s>(&self, rows: impl Iterator<Item = &'s Sought<'s>>) -> String {
        format!("{} ({})", self.from, rows.map(|sought| &*sought.value).collect::<Vec<_>>().join(","))
    }

    /// Gives each row's place in the pass, and how many equals the table has of it.
    pub fn count_sql(&self) -> String {
        let case = |(place, sought): (usize, &Sought)| format!(" WHEN {} THEN {place}", sought.condition);
        let cases: String = self.rows.iter().enumerate().map(case).collect();
        format!("SELECT CASE{cases} END, COUNT(*) {} GROUP BY 1", self.sifted(self.rows.iter()))
    }

    /// The statement for the rows whose equals all go, and the other rows. `counts` is the answer to [`Self::count_sql`].
    pub fn divide(&self, counts: &[(usize, u64)]) -> (Option<String>, Vec<(&'r Row, u64)>) {
        let counts: foldhash::HashMap<_, _> = counts.iter().copied().collect();
        let (whole, others): (Vec<_>, Vec<_>) =
            self.rows.iter().enumerate().partition(|(place, sought)| counts.get(place) == Some(&sought.count));
        let conditions: Vec<_> = whole.iter().map(|(_, sought)| &*sought.condition).collect();
        let sql = format!(
            "DELETE {} AND ({})",
            self.sifted(whole.iter().map(|(_, sought)| *sought)),
            conditions.join(" OR ")
        );
        ((!whole.is_empty()).then_some(sql), others.iter().map(|(_, sought)| (sought.row, sought.count)).collect())
    }
}
