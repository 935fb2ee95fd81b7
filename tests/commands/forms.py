"""Writers for each file format, built on nothing of rowmill's."""

import csv
import io
import json
import struct

from tensorboard.compat.tensorflow_stub.pywrap_tensorflow import masked_crc32c


def varint(value):
    value %= 1 << 64
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def field(number, contents):
    return varint(number << 3 | 2) + varint(len(contents)) + contents


def feature(value, packed):
    values = value if isinstance(value, list) else [] if value is None else [value]
    if any(isinstance(item, str) for item in values):
        return field(1, b"".join(field(1, item.encode()) for item in values))
    floats = any(isinstance(item, float) for item in values)
    parts = [struct.pack("<f", item) if floats else varint(item) for item in values]
    loose = b"".join((b"\x0d" if floats else b"\x08") + part for part in parts)
    return field(2 if floats else 3, field(1, b"".join(parts)) if packed else loose)


def tfrecord(rows, packed=True):
    def checked(data):
        return data + struct.pack("<I", masked_crc32c(data))

    frames = []
    for row in rows:
        entries = [field(1, k.encode()) + field(2, feature(v, packed)) for k, v in row.items()]
        example = field(1, b"".join(field(1, entry) for entry in reversed(entries)))
        frames.append(checked(struct.pack("<Q", len(example))) + checked(example))
    return b"".join(frames)


def jsonl(rows, **options):
    return "".join(json.dumps(row, **options) + "\n" for row in rows).encode()


def delimited(rows, cell=str, encoding="utf-8", **options):
    text = io.StringIO()
    writer = csv.writer(text, **options)
    writer.writerow(rows[0])
    writer.writerows([["" if v is None else cell(v) for v in row.values()] for row in rows])
    return text.getvalue().encode(encoding)


def lines(rows, line):
    return "".join(line(row) + "\n" for row in rows).encode()


def listed(value):
    return value if isinstance(value, list) else [value]


def paddle(rows, form="{0}:{1}"):
    def line(row):
        return " ".join(form.format(k, item) for k, v in row.items() for item in listed(v))

    return lines(rows, line)


def multislot(rows):
    def line(row):
        return " ".join(str(x) for v in row.values() for x in [len(listed(v)), *listed(v)])

    return lines(rows, line)
