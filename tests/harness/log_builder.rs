//! Writes synthetic audit logs, with timestamps and contents that a live proxy would take too long
//! to produce.

use jiff::{SignedDuration, Timestamp};

use super::{TestDir, Value, json, merged};

/// Builds the log of one process. The records have no hashes, so they suit every command except
/// `verify`.
pub struct LogBuilder {
    folder: std::path::PathBuf,
    instance: String,
    seq: u64,
    pub now: Timestamp,
    segment: Option<(String, String)>,
}

impl LogBuilder {
    pub fn new(dir: &TestDir, instance: &str) -> Self {
        Self::in_folder(dir, ".egret/audit", instance)
    }

    pub fn in_folder(dir: &TestDir, folder: &str, instance: &str) -> Self {
        let (folder, instance) = (dir.path(folder), instance.to_owned());
        Self { folder, instance, seq: 0, now: Timestamp::now(), segment: None }.ago(10)
    }

    pub fn ago(mut self, minutes: i64) -> Self {
        self.now = Timestamp::now() - SignedDuration::from_mins(minutes);
        self
    }

    pub fn at(&mut self, time: &str) -> &mut Self {
        self.now = time.parse().unwrap();
        self
    }

    /// Appends a record, one millisecond after the previous record.
    pub fn record(&mut self, fields: Value) {
        self.seq += 1;
        let Self { instance, seq, now, .. } = self;
        let name = || format!("{}-{instance}-{seq:012}.jsonl", now.strftime("%Y%m%dT%H%M%SZ"));
        let (_, text) = self.segment.get_or_insert_with(|| (name(), String::new()));
        let start = json!({ "v": 1, "seq": seq, "ts": now, "instance": instance });
        *text += &format!("{}\n", merged(start, fields));
        *now += SignedDuration::from_millis(1);
    }

    /// Appends an allowed CONNECT decision without a close record, and returns the decision's id.
    pub fn open(&mut self, agent: &str, host: &str, changes: Value) -> String {
        let id = format!("{}{:x}", self.instance, self.seq);
        let decision = json!({
            "event": "decision", "id": id, "agent": agent, "via": "connect", "method": "CONNECT",
            "host": host, "port": 443, "decision": "allow", "reason": "domain_listed", "sandbox": "strict",
        });
        self.record(merged(decision, changes));
        id
    }

    pub fn close(&mut self, id: &str, up: u64) {
        self.record(json!({
            "event": "close", "id": id, "status": 200, "bytesUp": up, "bytesDown": 10 * up, "ms": 7,
            "outcome": "completed",
        }));
    }

    pub fn allow(&mut self, agent: &str, host: &str, up: u64) -> String {
        let id = self.open(agent, host, json!({}));
        self.close(&id, up);
        id
    }

    pub fn deny(&mut self, agent: &str, host: &str, changes: Value) -> String {
        let refusal = json!({ "decision": "deny", "reason": "domain_not_listed" });
        self.open(agent, host, merged(refusal, changes))
    }

    /// Writes the current segment to disk, and returns its path. Dropping the builder also writes
    /// it.
    pub fn rotate(&mut self) -> std::path::PathBuf {
        let Some((name, text)) = self.segment.take() else { return self.folder.clone() };
        std::fs::create_dir_all(&self.folder).unwrap();
        std::fs::write(self.folder.join(&name), text).unwrap();
        self.folder.join(name)
    }
}

impl Drop for LogBuilder {
    fn drop(&mut self) {
        self.rotate();
    }
}

/// Appends a correctly hash-chained record to a real segment, as an attacker without the signing
/// key could.
pub fn append_chained_record(file: &std::path::Path, changes: Value) {
    let text = std::fs::read_to_string(file).unwrap();
    let last: Value = serde_json::from_str(text.lines().last().unwrap()).unwrap();
    let seq = last["seq"].as_u64().unwrap() + 1;
    let record = json!({ "v": 1, "seq": seq, "ts": last["ts"], "instance": last["instance"], "event": "stop" });
    let mut body = merged(record, changes).to_string();
    body.pop();
    let hashed = format!("{}{body}", last["hash"].as_str().unwrap());
    let hash =
        const_hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, hashed.as_bytes()));
    std::fs::write(file, format!("{text}{body},\"hash\":\"{hash}\"}}\n")).unwrap();
}
