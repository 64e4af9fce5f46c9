//! The store's schema migrations. A released migration never changes: to change the schema, add a
//! migration.

use anyhow::Context;

/// "Egrt" in ASCII. This value marks a SQLite file as a store, and identifies an advisory lock in
/// PostgreSQL.
pub(super) const APPLICATION_ID: i64 = 0x4567_7274;

pub(super) struct Migration {
    /// Statements for both databases, in SQLite's dialect.
    pub tables: &'static str,
    pub sqlite: &'static str,
    pub postgres: &'static str,
}

pub(super) const MIGRATIONS: [Migration; 2] = [
    Migration {
        tables: include_str!("v1.sql"),
        sqlite: include_str!("sqlite/v1.sql"),
        postgres: include_str!("postgres/v1.sql"),
    },
    Migration {
        tables: include_str!("v2.sql"),
        sqlite: include_str!("sqlite/v2.sql"),
        postgres: concat!(
            include_str!("postgres/v2.sql"),
            include_str!("postgres/v2_shared_log.sql")
        ),
    },
];

/// The migrations that a store still needs. `format` is the number that have been applied.
pub(super) fn pending(migrations: &[Migration], format: i64) -> anyhow::Result<&[Migration]> {
    let known = migrations.len();
    usize::try_from(format).ok().and_then(|done| migrations.get(done..)).with_context(|| {
        format!("the store has format {format}, and this Egret reads formats up to {known}: upgrade Egret")
    })
}
