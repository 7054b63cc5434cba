"""The benchmark's peer: moves orders between MongoDB and a CSV file, or another collection, with pymongo.

Usage: mongodb_peer.py export|import|copy URL COLLECTION FILE_OR_COLLECTION
"""

import csv
import datetime
import itertools
import sys
from collections.abc import Iterator
from typing import Any

import pymongo
from bson.codec_options import CodecOptions
from bson.raw_bson import RawBSONDocument

FIELDS = ["_id", "customer", "status", "note", "amount", "placed"]
BATCH = 20_000


def insert(collection: Any, documents: Iterator[Any]) -> None:
    durable = collection.with_options(write_concern=pymongo.WriteConcern(w="majority", j=True))
    while batch := list(itertools.islice(documents, BATCH)):
        durable.insert_many(batch, ordered=False)


def parsed(row: list[str]) -> dict[str, Any]:
    values = [int(row[0]), int(row[1]), row[2], row[3], float(row[4]), datetime.datetime.fromisoformat(row[5])]
    return dict(zip(FIELDS, values, strict=True))


def main(task: str, url: str, name: str, other: str) -> None:
    database: Any = pymongo.MongoClient(url).get_default_database()
    if task == "export":
        with open(other, "w", newline="") as file:
            csv.writer(file).writerows(document.values() for document in database[name].find())
    elif task == "import":
        with open(other, newline="") as file:
            insert(database[name], map(parsed, csv.reader(file)))
    else:
        undecoded = database[name].with_options(codec_options=CodecOptions(document_class=RawBSONDocument))
        insert(database[other], undecoded.find())


if __name__ == "__main__":
    main(*sys.argv[1:])
