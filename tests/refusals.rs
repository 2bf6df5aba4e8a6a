//! Releases that must not get in, and ones that must not be made.

mod common;

use std::{io::Write, net::TcpListener, thread};

use common::*;

/// Each harms release N in the folder `new`, which is then published.
const HARMS: [(&str, &str); 12] = [
    ("rm new/*.minisig", "no signature"),
    ("minisign -S -s stranger/release.key -m new/manifest.json", "does not trust"),
    ("sed -i s/other/othar/ new/manifest.json", "has been changed"),
    ("printf x | dd of=new/detector.onnx bs=1 seek=99999 conv=notrunc", "SHA-256"),
    ("cp site/releases/1/* new", "replay of release 1"),
    ("edit 's,\"files\": {,&\"../../escaped\": {\"size\": 0\\, \"sha256\": \"\"}\\,,'", "stay in the release's folder"),
    ("edit 's/\"format_version\": 1/\"format_version\": 2/'", "format version is 2"),
    ("edit s/stable/beta/", "for the channel"),
    ("swap known.json s/person/animal/", "fails its known picture"),
    ("swap detector.onnx 's/format_version\\x12\\x011/format_version\\x12\\x012/'", "format version is 2"),
    ("rm new/detector.onnx; touch new/endless", "past its signed size"),
    ("rm new/detector.onnx; touch new/stalled", "stalled"),
];

/// The real `minisign` signs, so that its files and ours are shown to be one format.
const TOOLS: &str = r#"edit() { sed -i "$1" new/manifest.json; minisign -S -s keys/release.key -m new/manifest.json; }
    sum() { sha256sum new/$1 | cut -c-64; }
    swap() { old=$(sum $1); LC_ALL=C sed -i "$2" new/$1; edit s/$old/$(sum $1)/; }"#;

/// Answers each request with bytes for ever, or with nothing after the headers. Returns its port.
fn bad_server(endless: bool) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let answer = move |mut client: std::net::TcpStream| {
        let _ = client.write_all(b"HTTP/1.0 200 OK\r\n\r\n");
        while endless && client.write_all(&[7; 1 << 16]).is_ok() {}
        client
    };
    thread::spawn(move || listener.incoming().flatten().map(answer).collect::<Vec<_>>());
    port
}

#[test]
fn each_bad_release_is_refused_with_its_reason_and_the_old_model_runs_on() {
    let (scratch, port) = (Scratch::with_keys(), free_port());
    let divert = |mark: &str| {
        format!("if (-f $document_root$1/{mark}) {{ proxy_pass http://127.0.0.1:{}; }}", bad_server(mark == "endless"))
    };
    let _server = scratch.nginx(
        port,
        &format!(
            "; proxy_buffering off; location ~ (.*)/detector.onnx {{ {} {} }}",
            divert("endless"),
            divert("stalled")
        ),
    );
    scratch.variant("other");
    scratch.release("other");
    scratch.release("small");
    scratch.shell(
        "hiproto-export keygen --out stranger; minisign -V -p keys/release.pub -m site/releases/1/manifest.json",
    );
    let _daemon = scratch.daemon_with(&follower(&format!("http://127.0.0.1:{port}")));
    scratch.wait_for_release(2);

    let assert_refused = |release: usize, reason: &str| {
        scratch.shell(&format!("echo '{{\"newest\": {release}}}' >pointer; mv pointer site/stable.json"));
        let is_it = |refusal: &serde_json::Value| {
            refusal["release"] == release && refusal["reason"].as_str().unwrap().contains(reason)
        };
        wait_for(reason, || is_it(&scratch.model_status()["last_refusal"]).then_some(()));
        assert_eq!(scratch.next_frame()["release"], 2);
    };
    assert_refused(1, "older than release 2");
    for (release, (harm, reason)) in (3..).zip(HARMS) {
        let renumber = format!("cp -r site/releases/1 new; edit 's/\\(sequence\\|rollout\\)\": 1/\\1\": {release}/'");
        scratch.shell(&format!("{TOOLS}\n{renumber}; {harm}; mv new site/releases/{release}"));
        assert_refused(release, reason);
    }
    assert_eq!(scratch.shell("find . -name escaped"), "");
    assert!(scratch.events_so_far().iter().all(|event| event["release"].is_null() || event["release"] == 2));
}

#[test]
fn the_private_key_is_private_and_a_blind_or_worse_model_is_not_released() {
    let scratch = Scratch::with_keys();
    let refusal = |line: &str| scratch.shell(&format!("! hiproto-export {line} 2>&1"));
    let key = scratch.read("keys/release.key");
    assert!(refusal("keygen --out keys").contains("never overwritten") && key == scratch.read("keys/release.key"));
    assert_eq!(scratch.shell("stat -c %a keys/release.key"), "600\n");
    assert!(refusal("release small --key keys/release.key --out .").contains("inside the site"));

    scratch.shell("convert -size 64x64 xc:gray grey.png; hiproto-export onnx $PROJECT/models/road --size 64x64 --picture grey.png --out blind");
    assert!(refusal("release blind --key keys/release.key --out site").contains("finds nothing"));

    scratch.shell(
        "mkdir pictures; cp known.jpg pictures; hiproto-export label pictures --model $PROJECT/models/road --out data",
    );
    scratch.release("$PROJECT/models/road");
    assert!(
        refusal("release $PROJECT/tests/stored/site/releases/1 --key keys/release.key --out site --data data")
            .contains("release 1 scores")
    );
    assert_eq!(scratch.release("$PROJECT/models/road --data data"), 2);
}
