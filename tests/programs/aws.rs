//! boto3, in a jail and with only a dummy key, uses a mock of AWS that verifies every signature.

use std::collections::BTreeMap;
use std::sync::Mutex;

use aws_lc_rs::{digest, hmac};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::harness::*;
use crate::jail_runner::JailRunner;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');

const CLIENT: &str = r#"
import io, os, sys, boto3
from boto3.s3.transfer import TransferConfig
session = boto3.Session(region_name="eu-west-1")
s3 = session.client("s3", endpoint_url=sys.argv[1])
odd = "a b+c/../é//~*'(%41)=&?.txt"
s3.put_object(Bucket="b", Key=odd, Body=b"small", Metadata={"note": "two  spaces"})
assert s3.get_object(Bucket="b", Key=odd)["Body"].read() == b"small"

big, parts = os.urandom(11 << 20), TransferConfig(multipart_threshold=5 << 20, multipart_chunksize=5 << 20)
s3.upload_fileobj(io.BytesIO(big), "b", "big", Config=parts)
copy = io.BytesIO()
s3.download_fileobj("b", "big", copy, Config=parts)
assert copy.getvalue() == big

listed = s3.list_objects_v2(Bucket="b", Prefix="a b+", ContinuationToken="x/y=")["Contents"]
assert [item["Key"] for item in listed] == [odd], listed
session.client("lambda", endpoint_url=sys.argv[1]).invoke(FunctionName="arn:f", Payload=b"{}")
print(os.environ["AWS_SECRET_ACCESS_KEY"])
"#;

fn sha256(bytes: &[u8]) -> String {
    const_hex::encode(digest::digest(&digest::SHA256, bytes))
}

fn decode(text: &str) -> String {
    percent_decode_str(text).decode_utf8().unwrap().into_owned()
}

fn parameters(request: &Message) -> BTreeMap<String, String> {
    form_urlencoded::parse(request.url().split_once('?').unwrap_or_default().1.as_bytes())
        .into_owned()
        .collect()
}

/// Follows AWS's description of the algorithm, and shares no code with the proxy.
fn has_valid_signature(request: &Message) -> Option<bool> {
    let field = |name| {
        request.header("authorization")?.split([' ', ',']).find_map(|f| f.strip_prefix(name))
    };
    let (scope, signed) = (field("Credential=AKIDREALKEY/")?, field("SignedHeaders=")?);
    let encode = |text: &str| utf8_percent_encode(text, RESERVED).to_string();
    let segment = |segment| {
        encode(&if scope.contains("/s3/") { decode(segment) } else { segment.to_owned() })
    };
    let query = parameters(request)
        .into_iter()
        .map(|(name, value)| format!("{}={}", encode(&name), encode(&value)));
    let header = |name| {
        Some(format!(
            "{name}:{}\n",
            Vec::from_iter(request.header(name)?.split_whitespace()).join(" ")
        ))
    };
    let canonical = [
        request.method(),
        &Vec::from_iter(request.path().split('/').map(segment)).join("/"),
        &Vec::from_iter(query).join("&"),
        &signed.split(';').map(header).collect::<Option<String>>()?,
        signed,
        request.header("x-amz-content-sha256").unwrap_or(&sha256(&request.bytes)),
    ]
    .join("\n");
    let text = format!(
        "AWS4-HMAC-SHA256\n{}\n{scope}\n{}",
        request.header("x-amz-date")?,
        sha256(canonical.as_bytes())
    );
    let signature =
        scope.split('/').chain([&*text]).fold(format!("AWS4{SECRET}").into_bytes(), |key, part| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().to_vec()
        });
    let mut names = request.headers.iter().map(|(name, _)| name.to_lowercase());
    let is_covered = names.all(|name| {
        !name.starts_with("x-amz-") && name != "host" || signed.split(';').any(|own| own == name)
    });
    Some(
        is_covered
            && request.header("x-amz-security-token")? == "real-session"
            && field("Signature=")? == const_hex::encode(signature),
    )
}

/// The object in a body, without the `aws-chunked` framing that boto3 may add.
fn content(request: &Message) -> Vec<u8> {
    if request.header("content-encoding") != Some("aws-chunked") {
        return request.bytes.clone();
    }
    let framing = Message {
        headers: vec![("transfer-encoding".into(), "chunked".into())],
        ..Message::default()
    };
    RawConn(std::io::BufReader::new(std::io::Cursor::new(request.bytes.clone())))
        .try_body(framing)
        .unwrap()
        .bytes
}

fn respond(objects: &mut BTreeMap<(String, Option<String>), Vec<u8>>, request: &Message) -> Reply {
    let (query, key) = (parameters(request), decode(request.path()));
    match request.method() {
        _ if has_valid_signature(request) != Some(true) => {
            Reply::new(403, "<Error><Code>SignatureDoesNotMatch</Code></Error>")
        }
        "PUT" => {
            objects.insert((key, query.get("partNumber").cloned()), content(request));
            Reply::new(200, "").with("ETag", "\"1\"")
        }
        "POST" => Reply::new(200, "<Result><UploadId>a/b+c</UploadId></Result>"),
        _ if query.contains_key("list-type") => {
            let keys = objects
                .keys()
                .map(|(key, _)| &key["/b/".len()..])
                .filter(|key| key.starts_with(&query["prefix"]));
            let items: String = keys
                .map(|key| format!("<Contents><Key>{}</Key></Contents>", key.replace('&', "&amp;")))
                .collect();
            Reply::new(200, format!("<ListBucketResult>{items}</ListBucketResult>"))
        }
        _ => {
            let parts =
                objects.iter().filter(|((own, _), _)| *own == key).map(|(_, part)| &part[..]);
            Reply::range_of(&Vec::from_iter(parts).concat(), request).with("ETag", "\"1\"")
        }
    }
}

#[test]
fn boto3_uploads_downloads_and_lists_with_a_dummy_key() {
    let aws = json!({ "services": ["s3", "lambda"], "regions": ["eu-west-1"] });
    let secrets = json!({ "secrets": { "AWS": { "from": { "file": "key" }, "domains": ["ok.test"], "aws": aws } } });
    let runner =
        JailRunner::new(merged(secrets, tools(json!({ "network": { "secrets": ["AWS"] } }))));
    let key = json!({ "Version": 1, "AccessKeyId": "AKIDREALKEY", "SecretAccessKey": SECRET, "SessionToken": "real-session" });
    runner.testbed.dir.write("key", format!("{key:#}"));
    runner.testbed.dir.write("client.py", CLIENT);
    let objects = Mutex::default();
    let (url, received) =
        runner.testbed.mock(move |request| respond(&mut objects.lock().unwrap(), request));

    let run = runner.run(&format!("python3 client.py {url}")).succeeded();
    assert_eq!(run.stdout, "placeholder-replaced-by-egret\n");
    assert!(received.contains("partNumber=3") && received.contains("continuation-token="));
    assert_eq!(
        has_valid_signature(&Message { bytes: b"other".into(), ..received.last() }),
        Some(false)
    );
}
