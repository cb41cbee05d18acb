use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;

use sal_data::{
    MAX_FILE_BYTES, check_writable, may_be_json, read_appended_text, read_json, read_lines, read_text,
    write_atomic,
};

use crate::{Scratch, assert_error};

#[test]
fn a_byte_order_mark_picks_the_encoding() {
    let (scratch, text) = (Scratch::new(), "\u{feff}café 😀");
    for bytes in [
        text.as_bytes().to_vec(),
        text.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        text.encode_utf16().flat_map(u16::to_be_bytes).collect(),
    ] {
        assert_eq!(read_text(scratch.write("a.txt", bytes)).unwrap(), "café 😀");
    }
}

#[test]
fn other_encodings_are_refused() {
    let scratch = Scratch::new();
    assert_error(read_text(scratch.write("latin.txt", b"ok\ncaf\xe9\n")), &["latin.txt", "line 2", "UTF-8"]);
    assert_error(read_text(scratch.write("wide.txt", b"o\0k\0")), &["wide.txt", "line 1", "UTF-8"]);
    assert_eq!(read_text(scratch.write("mark.txt", "\u{fffd}")).unwrap(), "\u{fffd}");
}

#[test]
fn lines_keep_blanks_under_any_line_end() {
    let scratch = Scratch::new();
    for text in ["a\n\n b \n", "a\n\n b ", "a\r\n\r\n b \r\n", "a\r\r b \r", "\u{feff}a\r\n\n b "] {
        assert_eq!(read_lines(scratch.write("a.txt", text)).unwrap(), ["a", "", " b "], "{text:?}");
    }
    assert_eq!(read_lines(scratch.write("a.txt", "\n")).unwrap(), [""]);
    assert!(read_lines(scratch.write("a.txt", "")).unwrap().is_empty());
}

#[test]
fn unreadable_and_oversized_files_are_named() {
    let scratch = Scratch::new();
    assert_error(read_text(scratch.path("absent.txt")), &["cannot read", "absent.txt"]);
    assert_error(read_text(scratch.dir()), &["cannot read"]);
    File::create(scratch.path("sparse.txt")).unwrap().set_len(MAX_FILE_BYTES + 1).unwrap();
    assert_error(read_text(scratch.path("sparse.txt")), &["sparse.txt", "4 GiB"]);
    assert_error(read_lines(scratch.path("sparse.txt")), &["sparse.txt", "4 GiB"]);
    assert_error(read_appended_text(scratch.path("sparse.txt")), &["sparse.txt", "4 GiB"]);
}

#[test]
fn appended_text_ends_where_a_power_cut_left_zeros() {
    let scratch = Scratch::new();
    let text = "\u{feff}a\r\né\n";
    let wide: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for saved in [text.as_bytes(), &wide] {
        for tail in [&b""[..], b"\0\0\0", b"\0\0\xff\n"] {
            let path = scratch.write("log", [saved, tail].concat());
            assert_eq!(read_appended_text(path).unwrap(), "a\r\né\n");
        }
    }
    assert_error(read_appended_text(scratch.write("log", b"a\ncaf\xe9\n\0")), &["log", "line 2"]);
}

#[test]
fn only_a_file_of_no_other_known_format_may_be_json() {
    let scratch = Scratch::new();
    assert!(may_be_json(&scratch.write("a", "\u{feff}[]")));
    for start in [&b"PAR1"[..], b"\x93NUMPY", b"\x80\x04"] {
        assert!(!may_be_json(&scratch.write("a", start)), "{start:?}");
    }
    assert!(!may_be_json(scratch.dir()) && !may_be_json(&scratch.path("absent")));
}

#[test]
fn json_errors_give_the_field_and_the_position() {
    let scratch = Scratch::new();
    let read = |text| read_json::<BTreeMap<String, Vec<u8>>>(scratch.write("config.json", text));
    assert_eq!(read(r#"{"sizes": [1, 2]}"#).unwrap()["sizes"], [1, 2]);
    assert_error(read("{\"sizes\":\n[1, \"x\"]}"), &["config.json", "at sizes[1]", "expected u8", "line 2"]);
    assert_error(read(r#"{"sizes": [1, 2"#), &["config.json", "cut off", "sizes"]);
    assert_error(read("{} {}"), &["config.json", "invalid JSON", "trailing characters"]);
    assert_error(read(" \n"), &["config.json", "empty"]);
}

#[test]
fn deep_nesting_is_refused() {
    let scratch = Scratch::new();
    let path = scratch.write("deep.json", "[".repeat(100_000));
    assert_error(read_json::<serde_json::Value>(path), &["deep.json", "recursion limit"]);
}

#[test]
fn a_failed_write_leaves_the_earlier_file_and_no_litter() {
    let scratch = Scratch::new();
    let path = scratch.write("out.txt", "earlier");
    let result = write_atomic(&path, |out| {
        out.write_all(&[b'x'; 200_000])?;
        Err(io::Error::other("disk full"))
    });
    assert_error(result, &["out.txt", "disk full"]);
    assert_eq!((fs::read_to_string(&path).unwrap().as_str(), scratch.file_count()), ("earlier", 1));

    write_atomic(&path, |out| out.write_all(b"new")).unwrap();
    assert_eq!((fs::read_to_string(&path).unwrap().as_str(), scratch.file_count()), ("new", 1));
}

#[test]
fn hopeless_outputs_are_refused_without_a_trace() {
    let scratch = Scratch::new();
    check_writable(scratch.path("new.json")).unwrap();
    assert_eq!(scratch.file_count(), 0);

    assert_error(check_writable(scratch.dir()), &["names a folder"]);
    assert_error(check_writable(scratch.path("new/")), &["new/", "names a folder"]);
    assert_error(check_writable(scratch.path("absent/p.json")), &["p.json", "no folder"]);
    let locked = scratch.write("locked.json", "");
    assert_error(check_writable(locked.join("p.json")), &["locked.json", "p.json"]);
    let mut permissions = locked.metadata().unwrap().permissions();
    permissions.set_readonly(true);
    fs::set_permissions(&locked, permissions).unwrap();
    assert_error(check_writable(&locked), &["locked.json", "read-only"]);
}

#[cfg(unix)]
#[test]
fn permissions_and_links_are_as_after_a_plain_write() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let scratch = Scratch::new();
    let mode = |name| scratch.path(name).metadata().unwrap().permissions().mode() & 0o777;
    let plain = scratch.write("plain", "");
    write_atomic(scratch.path("atomic"), |_| Ok(())).unwrap();
    assert_eq!(mode("atomic"), mode("plain"));

    fs::set_permissions(&plain, fs::Permissions::from_mode(0o640)).unwrap();
    symlink(&plain, scratch.path("link")).unwrap();
    write_atomic(scratch.path("link"), |out| out.write_all(b"new")).unwrap();
    assert!(scratch.path("link").is_symlink());
    assert_eq!((fs::read_to_string(&plain).unwrap().as_str(), mode("plain")), ("new", 0o640));

    symlink("later", scratch.path("early")).unwrap();
    write_atomic(scratch.path("early"), |out| out.write_all(b"made")).unwrap();
    assert_eq!(fs::read_to_string(scratch.path("later")).unwrap(), "made");
}

#[cfg(unix)]
#[test]
fn a_descriptor_is_added_to_even_if_it_is_a_file() {
    use std::os::fd::AsRawFd;

    let scratch = Scratch::new();
    let log = scratch.write("log", "earlier ");
    let open = File::options().append(true).open(&log).unwrap();
    write_atomic(format!("/dev/fd/{}", open.as_raw_fd()), |out| out.write_all(b"new")).unwrap();
    assert_eq!(fs::read_to_string(log).unwrap(), "earlier new");
}

#[cfg(unix)]
#[test]
fn a_pipe_is_written_and_not_replaced() {
    let scratch = Scratch::new();
    let pipe = scratch.path("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let reader = std::thread::spawn({
        let pipe = pipe.clone();
        move || read_text(pipe).unwrap()
    });
    write_atomic(&pipe, |out| out.write_all(b"through")).unwrap();
    assert!(!pipe.is_file());
    assert_eq!(reader.join().unwrap(), "through");
}
