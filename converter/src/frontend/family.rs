//! How a front end groups its tables of operators.

/// Related operators, which the manual lists together.
pub struct Family<Lowering: 'static> {
    #[cfg_attr(not(test), expect(dead_code))]
    pub title: &'static str,
    pub tables: &'static [&'static [Lowering]],
}

impl<Lowering> Family<Lowering> {
    pub fn lowerings(&self) -> impl Iterator<Item = &'static Lowering> {
        self.tables.iter().copied().flatten()
    }
}
