//! Moves rows of the shared log in bulk, which the portable queries are too slow for.

use std::time::Duration;

use bytes::{BufMut, BytesMut};
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use super::Postgres;
use crate::store::records::SharedRecord;
use crate::store::sql::Bind;

/// A search of a large log may take far longer than any other statement.
const SCAN_TIMEOUT: Duration = Duration::from_secs(120);

/// The planner favours a sequential scan when it expects an early match, and a search for something
/// rare then reads the whole table. Compiling a query takes longer than most of them run.
const SCAN_SETTINGS: &str =
    "SET LOCAL enable_seqscan = off; SET LOCAL jit = off; SET LOCAL work_mem = '32MB'";

/// The signature, the flags and the empty extension of COPY's binary format.
const COPY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";

impl Postgres {
    /// Runs one statement on `records`, in a transaction of its own.
    pub(in crate::store) fn scan(
        &self,
        sql: &str,
        params: &[&dyn Bind],
    ) -> anyhow::Result<Vec<Row>> {
        let (begin, limit) = (self.route.begin(), SCAN_TIMEOUT.as_millis());
        let begin = format!("{begin}; {SCAN_SETTINGS}; SET LOCAL statement_timeout = {limit}");
        self.connection.rows_in_transaction(begin, &sql.replace('?', "$"), params, SCAN_TIMEOUT)
    }

    /// The rows go in one message. The driver's own encoder sends one for every 4 KiB.
    pub(in crate::store) fn copy_records(&self, records: &[SharedRecord]) -> anyhow::Result<()> {
        let mut data = BytesMut::with_capacity(records.iter().map(|r| r.line.len() + 256).sum());
        data.put_slice(COPY_HEADER);
        for SharedRecord { time, seq, instance, terms, line } in records {
            data.put_i16(5);
            put_field(&mut data, &time.to_be_bytes());
            put_field(&mut data, &seq.to_be_bytes());
            put_field(&mut data, instance.as_bytes());
            // The array's size, dimensions, null flag, type, length and first index.
            let count = terms.len() as u32;
            for word in [20 + 12 * count, 1, 0, Type::INT8.oid(), count, 1] {
                data.put_u32(word);
            }
            terms.iter().for_each(|term| put_field(&mut data, &term.to_be_bytes()));
            put_field(&mut data, line);
        }
        data.put_i16(-1);
        let sql = "COPY records (time, seq, instance, terms, line) FROM STDIN (FORMAT binary)";
        self.connection.copy_in(sql, data.freeze())
    }
}

fn put_field(data: &mut BytesMut, value: &[u8]) {
    data.put_u32(value.len() as u32);
    data.put_slice(value);
}
