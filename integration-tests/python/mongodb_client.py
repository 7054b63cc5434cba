"""Runs Python against a MongoDB database through pymongo, so that the makers' own client judges the tests.

Each line of input is a JSON list: a URL, and the code. The code has `db`, `client` and BSON's types at hand. Each line
of output is a JSON object, with the value of the code's last expression or with its failure.
"""

import ast
import datetime
import functools
import json
import sys
import traceback
import uuid
from typing import Any

import bson
import pymongo
from bson import json_util
from bson.codec_options import CodecOptions
from bson.raw_bson import RawBSONDocument


@functools.cache
def connect(url: str) -> Any:
    return pymongo.MongoClient(url, serverSelectionTimeoutMS=120_000, datetime_conversion="DATETIME_AUTO")


def raw(collection: Any) -> list[str]:
    """Each document's bytes, in hex."""
    undecoded = collection.with_options(codec_options=CodecOptions(document_class=RawBSONDocument))
    return sorted(document.raw.hex() for document in undecoded.find())


def canonical(value: Any) -> Any:
    """JSON that shows each value's BSON type."""
    return json.loads(json_util.dumps(value, json_options=json_util.CANONICAL_JSON_OPTIONS))


def run(url: str, code: str) -> Any:
    client = connect(url)
    names = {**vars(bson), "client": client, "db": client.get_default_database("admin")}
    names |= {"raw": raw, "canonical": canonical, "RawBSONDocument": RawBSONDocument}
    names |= {"datetime": datetime.datetime, "UUID": uuid.UUID}
    module = ast.parse(code)
    last = module.body.pop()
    if not isinstance(last, ast.Expr):
        raise TypeError("the code must end in an expression")
    exec(compile(module, "<test>", "exec"), names)
    return eval(compile(ast.Expression(last.value), "<test>", "eval"), names)


def main() -> None:
    for line in sys.stdin:
        try:
            answer = {"value": run(*json.loads(line))}
        except Exception:
            answer = {"failure": traceback.format_exc()}
        print(json.dumps(answer, default=str), flush=True)


if __name__ == "__main__":
    main()
