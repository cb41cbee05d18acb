"""Writes the same four questions in every format that sal-data reads, with the real writers.

    pip install numpy lmdb pyarrow pillow
    python tests/oracle/formats.py write --python2 PYTHON --numpy1 PYTHON
    python tests/oracle/formats.py read DIR    # prints what NumPy reads in DIR's real feature files

`--python2` is a Python 2.7 with NumPy, and `--numpy1` a Python 3 with NumPy 1. expected.json holds the records that
every format must give.
"""

import argparse
import io
import json
import os
import pickle
import shutil
import subprocess
from collections import OrderedDict
from pathlib import Path
from typing import Any

import numpy as np

Row = dict[str, Any]

OUT = Path(__file__).parents[2] / "crates/sal-data/tests/data/fixtures/formats"
WIDTH = 6
LABELS = ["car", "stop sign", "café"]

# Boxes are in pixels. The first id reads as a float and the last as an integer, if either is parsed.
IMAGES: dict[str, Row] = {
    "929914233691e992": {
        "size": [640, 480],
        "words": [["STOP", [0, 48, 160, 96]], ["Café☕", [320, 0, 400, 120]], ["66", [-8, 440, 64, 500]]],
        "objects": [[1, [0, 24, 320, 240]], [0, [100, 200, 640, 480]]],
    },
    "blank": {"size": [32, 32], "words": [], "objects": []},
    "007": {"size": [200, 400], "words": [["1.50", [20, 40, 100, 80]]], "objects": [[2, [10, 10, 190, 390]]]},
}
QUESTIONS: list[Row] = [
    {"question_id": 1, "image_id": "929914233691e992", "question": "What does it say?", "answers": ["stop", "Stop"]},
    {"question_id": 2, "image_id": "blank", "question": "Any text?", "answers": ["no"]},
    {"question_id": 30000000000, "image_id": "007", "question": "Qué precio?", "answers": ["1.50", "€1.50"]},
    {"question_id": 4, "image_id": "929914233691e992", "question": "Which route?", "answers": ["66"]},
]

# Runs under other interpreters: reads imdb rows and a features record as JSON, and saves them as they would.
OLDER = """
import json, sys, numpy as np
def native(value):
    if isinstance(value, dict):
        return {native(key): native(item) for key, item in value.items()}
    if isinstance(value, list):
        return [native(item) for item in value]
    return value.encode("utf-8") if sys.version_info[0] == 2 and isinstance(value, type(u"")) else value
rows, records = native(json.load(sys.stdin))
for row in rows[1:]:
    row["ocr_normalized_boxes"] = np.array(row["ocr_normalized_boxes"], np.float32)
np.save(sys.argv[1], np.array(rows, dtype=object))
for name, record in records.items():
    record.update(features=np.array(record["features"], np.float32), bbox=np.array(record["bbox"], np.float32))
    np.save(sys.argv[2] + "/" + name, record)
"""


def texts(name: str) -> list[str]:
    return [text for text, _ in IMAGES[name]["words"]]


def pixels(name: str, kind: str) -> Any:
    return np.array([box for _, box in IMAGES[name][kind]], np.float64).reshape(-1, 4)


def fractions(name: str, kind: str) -> Any:
    return pixels(name, kind) / (IMAGES[name]["size"] * 2)


def features(name: str, kind: str) -> Any:
    """Eighths, which half precision holds exactly."""
    draw = np.random.default_rng([list(IMAGES).index(name), len(kind)])
    return (draw.integers(-400, 400, (len(IMAGES[name][kind]), WIDTH)) / 8).astype(np.float32)


def size(name: str) -> Row:
    return dict(zip(["image_width", "image_height"], IMAGES[name]["size"]))


def path(name: str) -> Path:
    (OUT / name).parent.mkdir(parents=True, exist_ok=True)
    return OUT / name


def save_json(name: str, value: Any) -> None:
    path(name).write_text(json.dumps(value) + "\n", encoding="utf-8")


def save_npy(name: str, value: Any) -> None:
    np.save(path(name), value)


def save_pickled(name: str, value: Any, protocol: int) -> None:
    """As `np.save` does, which fixes the protocol."""
    array = np.array(value, dtype=object)
    with path(name).open("wb") as file:
        np.lib.format.write_array_header_1_0(file, np.lib.format.header_data_from_array_1_0(array))
        pickle.dump(array, file, protocol)


def write_expected() -> None:
    def record(row: Row) -> Row:
        name = row["image_id"]
        labels = [LABELS[label] for label, _ in IMAGES[name]["objects"]]
        return {
            **row,
            "words": list(zip(texts(name), fractions(name, "words").clip(0, 1).tolist())),
            "objects": list(zip(labels, fractions(name, "objects").tolist())),
            "ocr_features": features(name, "words").ravel().tolist(),
            "object_features": features(name, "objects").ravel().tolist(),
        }

    save_json("expected.json", [record(row) for row in QUESTIONS])


def rosetta(name: str, x: str = "top_left_x", y: str = "top_left_y") -> Row:
    boxes = [{x: a, y: b, "width": c - a, "height": d - b, "rotation": 0} for a, b, c, d in fractions(name, "words")]
    return {"ocr_tokens": texts(name), "ocr_info": [{"word": t, "bounding_box": b} for t, b in zip(texts(name), boxes)]}


def imdb_rows() -> list[Row]:
    def row(question: Row) -> Row:
        name = question["image_id"]
        paths = {"image_path": f"train/{name}.jpg", "feature_path": f"{name}.npy"}
        boxes = {
            "ocr_normalized_boxes": fractions(name, "words").astype(np.float32),
            "obj_normalized_boxes": fractions(name, "objects").astype(np.float32),
        }
        return {**question, **size(name), **paths, **rosetta(name), **boxes}

    return [{"creation_time": 1.5e9, "version": 0.5, "has_answer": True}, *map(row, QUESTIONS)]


def write_questions() -> None:
    import pyarrow as pa
    import pyarrow.parquet as pq

    sized = [{**row, **size(row["image_id"])} for row in QUESTIONS]
    save_json("questions/textvqa.json", {"dataset_name": "textvqa", "data": sized, "dataset_version": "0.5.1"})
    inline = [{**row, **rosetta(row["image_id"], "topLeftX", "topLeftY")} for row in sized]
    save_json("questions/textvqa_inline.json", {"data": inline})
    path("questions/textvqa.jsonl").write_text("".join(json.dumps(row) + "\n" for row in sized), encoding="utf-8")
    unnamed = [{key: value for key, value in row.items() if key != "image_id"} for row in QUESTIONS]
    stvqa = [{**row, "file_path": f"train/{named['image_id']}.jpg"} for row, named in zip(unnamed, QUESTIONS)]
    save_json("questions/stvqa.json", {"data": stvqa})

    for protocol in (2, 3, 4, 5):
        save_pickled(f"imdb/protocol{protocol}.npy", imdb_rows(), protocol)
    odd = []
    for row in imdb_rows()[1:]:
        unread: dict[Any, Any] = {
            0: "a key that is a number",
            "tags": {1, 2},
            "big": 2**80,
            "day": np.datetime64(0, "D"),
        }
        row = OrderedDict(unread | row)
        row.update(
            question_id=np.int64(row["question_id"]),
            image_id=np.str_(row["image_id"]),
            image_width=np.float32(row["image_width"]),
            question_str=row.pop("question"),
            valid_answers=(*row.pop("answers"), "<copy>"),
            ocr_tokens=np.array(row["ocr_tokens"], ">U8"),
            ocr_normalized_boxes=np.asfortranarray(row["ocr_normalized_boxes"].astype(">f8")),
        )
        odd.append(row)
    save_npy("imdb/numpy_types.npy", np.array(odd, dtype=object))

    rows = [{**row, "ocr_tokens": texts(row["image_id"]), "image": {"bytes": b"PIXELS", "path": None}} for row in sized]
    table = pa.Table.from_pylist(rows)
    for codec in ("none", "snappy", "gzip", "zstd"):
        pq.write_table(table, path(f"parquet/{codec}.parquet"), compression=codec, store_schema=False)
    options = {"row_group_size": 3, "data_page_version": "2.0", "use_dictionary": False, "store_schema": False}
    pq.write_table(table, path("parquet/groups.parquet"), use_compliant_nested_type=False, **options)
    for shard in range(2):
        pq.write_table(table.slice(2 * shard, 2), path(f"parquet/shards/val-0000{shard}-of-00002.parquet"))
    test = [{**row, "answers": answers} for row, answers in zip(rows, [[""] * 10, None, [], [""]])]
    pq.write_table(pa.Table.from_pylist(test), path("test_set.parquet"), store_schema=False)


def write_ocr() -> None:
    def amazon(name: str) -> Row:
        def detection(text: str, kind: str, box: Any) -> Row:
            sides = {"Width": box[2] - box[0], "Height": box[3] - box[1], "Left": box[0], "Top": box[1]}
            return {"DetectedText": text, "Type": kind, "Confidence": 99.5, "Geometry": {"BoundingBox": sides}}

        lines = [detection(" ".join(texts(name)), "LINE", [0, 0, 1, 1])] if texts(name) else []
        words = [detection(text, "WORD", box) for text, box in zip(texts(name), fractions(name, "words"))]
        return {"TextDetections": lines + words, "TextModelVersion": "3.0"}

    def google(name: str) -> Row:
        def annotation(text: str, box: list[int]) -> Row:
            corners = [(box[x], box[y]) for x, y in ((2, 1), (2, 3), (0, 3), (0, 1))]
            vertices = [{key: value for key, value in zip("xy", corner) if value} for corner in corners]
            return {"description": text, "boundingPoly": {"vertices": vertices}}

        whole = annotation("\n".join(texts(name)), [0, 0, *IMAGES[name]["size"]])
        return (
            {"textAnnotations": [whole, *(annotation(*word) for word in IMAGES[name]["words"])]} if texts(name) else {}
        )

    save_json("ocr/rosetta.json", {"data": [{"image_id": name, **rosetta(name)} for name in IMAGES]})
    save_json("ocr/amazon.json", {name: amazon(name) for name in IMAGES})
    save_json("ocr/amazon_by_path.json", {f"train/{name}.jpg": amazon(name) for name in IMAGES})
    save_json("ocr/google.json", {name: google(name) for name in IMAGES})
    for name in IMAGES:
        save_json(f"ocr/amazon/{name}.json", amazon(name))
        save_json(f"ocr/google/{name}.jpg.json", {"responses": [google(name)]})
        save_npy(f"ocr/tap/train/{name}.npy", features(name, "words"))
        save_npy(f"ocr/tap/train/{name}_info.npy", {"ocr_tokens": texts(name), "ocr_boxes": pixels(name, "words")})


def object_record(name: str) -> Row:
    """Classes count from 1, after the background."""
    classes = np.array([label + 1 for label, _ in IMAGES[name]["objects"]], np.int64)
    scores = np.eye(len(LABELS) + 1, dtype=np.float32)[classes]
    return {"bbox": pixels(name, "objects").astype(np.float32), "objects": classes, "cls_prob": scores, **size(name)}


def save_lmdb(name: str, records: dict[str, Row], subdir: bool, version: int) -> None:
    import lmdb

    with lmdb.open(str(path(name)), subdir=subdir, lock=False, lib_version=version) as database:
        # The second transaction replaces the first's values, so only the later tree is right.
        for values in ([None] * len(records), records.values()):
            with database.begin(write=True) as transaction:
                for index, (key, value) in enumerate(zip(records, values)):
                    transaction.put(key.encode(), pickle.dumps(value, 2 + index % 4))
                transaction.put(b"keys", pickle.dumps([key.encode() for key in records]))


def write_features() -> None:
    path("labels.txt").write_text("".join(f"{label}\n" for label in LABELS), encoding="utf-8")
    whole = {name: {"features": features(name, "objects"), **object_record(name)} for name in IMAGES}
    for (name, record), dtype in zip(whole.items(), [">f8", "<f4", "<f2"]):
        save_npy(f"objects/pairs/{name}.npy", np.asfortranarray(record["features"].astype(dtype)))
        save_npy(f"objects/pairs/{name}_info.npy", object_record(name))
        save_npy(f"objects/dicts/{name}.npy", record)
        save_pickled(f"objects/pythia/{name}.npy", {**record, "objects": record["objects"][1:]}, 5)

    # The padding takes pages of its own, and the further keys give the tree a second level.
    padded = {f"train/{name}": {"padding": bytes(9000 * (name == "007")), **whole[name]} for name in IMAGES}
    further: dict[str, Row] = {f"other/{index:0120d}": {} for index in range(32)}
    save_lmdb("objects/folder.lmdb", padded | further, subdir=True, version=0)
    save_lmdb("objects/file_v1.lmdb", padded | further, subdir=False, version=1)
    absent = dict.fromkeys(["image_height", "image_width", "num_boxes", "objects", "cls_prob", "bbox"])
    for kind in ("words", "objects"):
        records = {f"train/{name}": {"features": features(name, kind), **absent} for name in IMAGES}
        save_lmdb(f"bare_{kind}.lmdb", records, subdir=False, version=0)


def write_older(interpreters: dict[str, str]) -> None:
    records = {name: {"features": features(name, "objects"), **object_record(name)} for name in IMAGES}
    for record in records.values():
        record["object_tokens"] = [LABELS[label - 1] for label in record.pop("objects")]
    data = json.dumps([imdb_rows(), records], default=np.ndarray.tolist).encode()
    for name, python in interpreters.items():
        os.makedirs(OUT / "objects" / name)
        subprocess.run([python, "-c", OLDER, OUT / f"imdb/{name}.npy", OUT / "objects" / name], input=data, check=True)


def write_images() -> None:
    from PIL import Image

    for name, image in IMAGES.items():
        # The last is stored on its side, and one is a PNG file with the wrong extension.
        turned, exif, data = name == "007", Image.Exif(), io.BytesIO()
        exif[0x0112] = 6 if turned else 1
        stored = Image.new("L", tuple(image["size"][:: -1 if turned else 1]))
        stored.save(data, "JPEG" if turned else "PNG", exif=exif, optimize=True)
        path(f"images/train/{name}.jpg").write_bytes(data.getvalue())


def write_predictions() -> None:
    answers = [{"question_id": row["question_id"], "answer": row["answers"][0]} for row in QUESTIONS]
    save_json("predictions/evalai.json", answers)
    hint = "\nReference OCR token: a, b\nAnswer the question using a single word or phrase."
    rows = [
        {"question_id": q["image_id"], "prompt": q["question"].upper() + hint, "text": q["answers"][0]}
        for q in QUESTIONS
    ]
    path("predictions/llava.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows[::-1]), encoding="utf-8")


def read(folder: Path) -> None:
    record = np.load(folder / "features_pickled_dict.npy", allow_pickle=True).item()
    sides = [record["image_width"], record["image_height"]] * 2
    values = {
        "plain": np.load(folder / "features_plain.npy").ravel().tolist(),
        "features": record["features"].ravel().tolist(),
        "boxes": (record["bbox"] / sides).clip(0, 1).tolist(),
        "classes": record["cls_prob"].argmax(axis=1).tolist(),
    }
    print(json.dumps(values))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    commands = parser.add_subparsers(dest="command", required=True)
    writing = commands.add_parser("write")
    writing.add_argument("--python2", required=True)
    writing.add_argument("--numpy1", required=True)
    commands.add_parser("read").add_argument("folder", type=Path)
    args = parser.parse_args()
    if args.command == "read":
        return read(args.folder)
    shutil.rmtree(OUT, ignore_errors=True)
    for write in (write_expected, write_questions, write_ocr, write_features, write_images, write_predictions):
        write()
    write_older({"python2": args.python2, "numpy1": args.numpy1})


if __name__ == "__main__":
    main()
