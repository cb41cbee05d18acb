//! Binary files that are hostile, cut off or damaged give errors, quickly.

use std::fs::{self, File};

use sal_data::{Images, Record, Result, Sources, read_questions};

use crate::{Scratch, assert_error, fixture};

fn questions(bytes: &[u8]) -> Result<usize> {
    read_questions(Scratch::new().write("imdb.npy", bytes)).map(|questions| questions.len())
}

/// A pickled list of one question, whose `answers` are made by these opcodes.
fn answers(opcodes: &[u8]) -> Result<usize> {
    let start =
        b"\x80\x04]}(\x8c\x0bquestion_idK\x01\x8c\x08image_idK\x01\x8c\x08question\x8c\x01?\x8c\x07answers";
    questions(&[start, opcodes, b"ua."].concat())
}

fn with_objects(store: std::path::PathBuf) -> Result<Vec<Record>> {
    let sources =
        Sources { objects: vec![store], object_labels: Some(fixture("labels.txt")), ..Sources::default() };
    let records = Images::open(&sources)?.survey(fixture("imdb/protocol5.npy"))?.records;
    records
        .iter()
        .flat_map(|record| &record.visual.objects)
        .try_for_each(|features| features.read().map(drop))?;
    Ok(records)
}

#[test]
fn python_2s_ordered_dict_is_read() {
    let pairs = b"]](U\x0bquestion_idK\x01ea](U\x08image_idK\x07ea](U\x08questionU\x01?ea";
    let pickle = [b"\x80\x02]ccollections\nOrderedDict\n", &pairs[..], b"\x85Ra."].concat();
    assert_eq!(questions(&pickle).unwrap(), 1);
}

#[test]
fn nothing_in_a_pickle_is_run() {
    assert_eq!(answers(b"]\x8c\x01xa").unwrap(), 1);
    assert_error(answers(b"cos\nsystem\n\x8c\x02ls\x85R"), &["imdb.npy", "`os.system`", "not plain data"]);
    assert_error(answers(b"\x8c\x08builtins\x8c\x04eval\x93"), &["`builtins.eval`"]);
    assert_error(answers(b"(isubprocess\nPopen\n"), &["`subprocess.Popen`"]);
    assert_error(answers(b"cnumpy\nndarray\n)\x81"), &["opcode 0x81"]);
    assert_error(answers(b"\x82\x01"), &["opcode 0x82"]);
}

#[test]
fn a_pickle_cannot_claim_more_than_it_holds() {
    assert_error(answers(b"\x8d\xff\xff\xff\xff\xff\xff\xff\xff"), &["cut off"]);
    assert_error(answers(b"]r\xff\xff\xff\x7f"), &["damaged"]);
    assert_error(answers(&vec![b'('; 2 << 20]), &["limit of 1048576 values"]);
    // One string of 60,000 bytes, used 100,000 times.
    let shared = [&b"](X\x60\xea\0\0"[..], &[b'x'; 60_000], b"q\0", &b"h\0".repeat(100_000), b"e"].concat();
    assert_error(answers(&shared), &["row 0", "more than 64 times its size"]);
    assert_error(answers(b"]q\0h\0a"), &["answers[0]", "expected a string"]);

    let header = |shape: &str| {
        let text = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': ({shape}), }}");
        questions(&[&b"\x93NUMPY\x01\0"[..], &[text.len() as u8, 0], text.as_bytes()].concat())
    };
    assert_error(header("1000000000, 2048"), &["cut off"]);
    assert_error(header("4294967296, 4294967296"), &["too large"]);
    assert_error(questions(b"\x93NUMPY\x02\0\xff\xff\xff\xff"), &["limit of 64 KiB"]);
}

#[test]
fn an_oversized_record_is_refused_unread() {
    let scratch = Scratch::new();
    let path = scratch.write("007.npy", b"\x80\x04");
    File::options().write(true).open(&path).unwrap().set_len(5 << 30).unwrap();
    assert_error(with_objects(path), &["007.npy", "limit of 4 GiB"]);
}

#[test]
fn every_cut_of_a_binary_file_is_an_error() {
    let scratch = Scratch::new();
    for name in ["imdb/protocol2.npy", "imdb/protocol5.npy", "parquet/snappy.parquet"] {
        let bytes = fs::read(fixture(name)).unwrap();
        for end in (8..bytes.len()).step_by(7) {
            assert_error(read_questions(scratch.write("cut", &bytes[..end])), &["cut: ", "cut off"]);
        }
    }
    for name in ["objects/folder.lmdb/data.mdb", "objects/file_v1.lmdb"] {
        let bytes = fs::read(fixture(name)).unwrap();
        let whole = with_objects(scratch.write("db/data.mdb", &bytes)).unwrap();
        for end in (100..bytes.len()).step_by(997) {
            scratch.write("db/data.mdb", &bytes[..end]);
            // The last pages hold only LMDB's list of free pages.
            match with_objects(scratch.path("db")) {
                Ok(records) => assert!(records == whole && end > bytes.len() - 3 * 4096, "{name} at {end}"),
                error => assert_error(error, &["data.mdb", "cut off"]),
            }
        }
    }
}

#[test]
fn a_damaged_byte_is_survived() {
    let scratch = Scratch::new();
    for name in
        ["imdb/numpy_types.npy", "parquet/none.parquet", "parquet/groups.parquet", "objects/dicts/007.npy"]
    {
        let (bytes, mut errors) = (fs::read(fixture(name)).unwrap(), 0);
        for at in (0..bytes.len()).step_by(3) {
            let mut damaged = bytes.clone();
            damaged[at] ^= [0x01, 0x10, 0x80, 0xff][at % 4];
            let path = scratch.write("007.npy", damaged);
            let result = if name.starts_with("objects") {
                with_objects(path).map(drop)
            } else {
                read_questions(path).map(drop)
            };
            if let Err(error) = result {
                assert!(error.to_string().contains("007.npy"), "{error}");
                errors += 1;
            }
        }
        assert!(errors > 50, "{name}: {errors}");
    }
}

#[test]
fn a_parquet_schema_may_nest_deeply() {
    let (depth, scratch) = (30_000u32, Scratch::new());
    let count = [0x80 | (depth + 1) as u8, 0x80 | ((depth + 1) >> 7) as u8, ((depth + 1) >> 14) as u8];
    // In Thrift: a version, then a list of groups that each hold the next, then no rows.
    let groups = b"\x35\x00\x18\x00\x15\x02\x00".repeat(depth as usize);
    let footer =
        [b"\x15\x02\x19\xfc", &count[..], &groups, b"\x15\x02\x25\x00\x18\x00\x00\x16\x00\x19\x0c\x00"]
            .concat();
    let file = [b"PAR1", &footer[..], &(footer.len() as u32).to_le_bytes(), b"PAR1"].concat();
    assert_error(
        read_questions(scratch.write("deep.parquet", file)),
        &["deep.parquet", "no column `question_id`"],
    );
    assert_error(
        read_questions(scratch.write("big.parquet", b"PAR1\xff\xff\xff\x7fPAR1")),
        &["limit of 16 MiB"],
    );
}

#[test]
fn a_parquet_files_images_are_not_read() {
    let mut bytes = fs::read(fixture("parquet/none.parquet")).unwrap();
    // This wipes the header of the images' first page, and its content.
    let pixels = bytes.windows(6).position(|window| window == b"PIXELS").unwrap();
    bytes[pixels - 14..pixels + 6].fill(0xff);
    assert_eq!(questions(&bytes).unwrap(), 4);
}

#[test]
fn features_are_checked_when_they_are_read() {
    let scratch = Scratch::new();
    let sound = fs::read(fixture("ocr/tap/train/007.npy")).unwrap();
    let path = scratch.write("007.npy", [&sound[..sound.len() - 4], &f32::NAN.to_le_bytes()].concat());
    let images = Images::open(&Sources { ocr_features: vec![path.clone()], ..Sources::default() }).unwrap();
    let features =
        images.survey(fixture("imdb/protocol5.npy")).unwrap().records[2].visual.ocr.clone().unwrap();
    assert_error(features.read(), &["007.npy", "not finite, in row 0"]);
    fs::copy(fixture("ocr/tap/train/929914233691e992.npy"), &path).unwrap();
    assert_error(features.read(), &["007.npy", "(3, 6), not (1, 6)"]);
    fs::write(&path, sound).unwrap();
    assert_eq!(features.read().unwrap().values.len(), 6);
}
