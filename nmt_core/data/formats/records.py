"""JSON and Parquet: records with a key for each side, flat or under Hugging Face's `translation`."""

import json
import re
from collections.abc import Iterator, Mapping
from itertools import chain, islice
from typing import Any

from nmt_core.data.formats.columns import ColumnFinder
from nmt_core.data.formats.reading import File, Reading, Texts
from nmt_core.data.lines import not_text

_SAMPLE_RECORDS = 2000
_MOST_KEYS = 500
_MOST_CHARACTERS_AT_ONCE = 500_000_000
_DECODER = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=str)  # 1.0 is a sentence too
_BETWEEN_VALUES = re.compile(r"[\s,\ufeff]*")

Records = Iterator[tuple[int | None, Any]]
"""Each with its line's number, if that is known."""


def read_json_lines(file: File, reading: Reading) -> Texts:
    return _pairs(file, reading, _by_line(file, reading))


def read_json(file: File, reading: Reading) -> Texts:
    """An array, or values one after another. With one on each line, it is not held in memory."""
    with file.open() as stream:
        start = stream.read(2**16)
    is_lines = re.match(rb"(\xef\xbb\xbf)?\s*\{.*\}\s*\n\s*\{", start)
    return _pairs(file, reading, (_by_line if is_lines else _whole)(file, reading))


def read_parquet(file: File, reading: Reading) -> Texts:
    import pyarrow
    import pyarrow.parquet

    try:
        with file.open() as stream:
            batches = pyarrow.parquet.ParquetFile(stream).iter_batches(8192)
            yield from _pairs(file, reading, ((None, record) for batch in batches for record in batch.to_pylist()))
    except pyarrow.ArrowException as error:
        file.refuse(f"not a whole Parquet file ({error})")


def _by_line(file: File, reading: Reading) -> Records:
    for number, line in enumerate(reading.lines(file), start=1):
        if line.strip():
            try:
                yield number, _DECODER.decode(line)
            except json.JSONDecodeError as error:
                file.refuse(f"not valid JSON ({error.msg}). Each line must be one whole object.", number)


def _whole(file: File, reading: Reading) -> Records:
    with file.open() as stream:
        content = stream.read(_MOST_CHARACTERS_AT_ONCE + 1)
    if len(content) > _MOST_CHARACTERS_AT_ONCE:
        file.refuse(f"over {_MOST_CHARACTERS_AT_ONCE // 10**6} MB of JSON. Save it with one object on each line.")
    try:
        text, position = content.decode(reading.encoding), 0
        while (gap := _BETWEEN_VALUES.match(text, position)) and gap.end() < len(text):
            value, position = _DECODER.raw_decode(text, gap.end())
            yield from ((None, record) for record in _members(value))
    except UnicodeDecodeError as error:
        file.refuse(not_text(reading.encoding), content.count(b"\n", 0, error.start) + 1)
    except json.JSONDecodeError as error:
        file.refuse(f"not valid JSON ({error.msg}).", error.lineno)


def _members(value: Any) -> list[Any]:
    """The records in an array, or in an object such as {"data": [...]}, or else the value as one record."""
    lists = [one for one in value.values() if isinstance(one, list)] if isinstance(value, dict) else [value]
    match lists:
        case [[dict(), *_] as records]:
            return records
    return [value]


def _pairs(file: File, reading: Reading, records: Records) -> Texts:
    """As a table whose header is every key of the first records."""
    flat = (_flat(file, line, record) for line, record in records)
    if sample := list(islice(flat, _SAMPLE_RECORDS)):
        keys = list(dict.fromkeys(chain.from_iterable(sample)))[:_MOST_KEYS]
        finder = ColumnFinder(file, reading, [[record.get(key, "") for key in keys] for record in sample])
        columns = finder.by_header(keys) or finder.refuse(keys)
        for record in chain(sample, flat):
            yield from columns.read(file, reading, [record.get(key, "") for key in keys])


def _flat(file: File, line: int | None, record: Any) -> dict[str, str]:
    if not isinstance(record, Mapping):
        file.refuse('expected objects such as {"en": "Hello", "de": "Hallo"}.', line)
    nested = record.get("translation") or record.get("translations")
    fields = nested if isinstance(nested, Mapping) else record
    return {
        key: "" if value is None else str(value) for key, value in fields.items() if not isinstance(value, list | dict)
    }
