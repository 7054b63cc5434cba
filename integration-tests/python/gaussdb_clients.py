"""Logs in with each of the vendor's clients, and prints what a query gives or why the login failed."""

import asyncio
import sys

import async_gaussdb
import py_opengauss.driver


def main(port: str, database: str, user: str, password: str) -> None:
    login = {"host": "127.0.0.1", "port": int(port), "database": database, "user": user, "password": password}

    def with_py_opengauss() -> object:
        return py_opengauss.driver.connect(**login).prepare("select 6 * 7").first()

    async def with_async_gaussdb() -> object:
        return await (await async_gaussdb.connect(**login)).fetchval("select 6 * 7")

    for query in (with_py_opengauss, lambda: asyncio.run(with_async_gaussdb())):
        try:
            print(query())
        except Exception as error:
            print("denied" if "login denied" in str(error) else repr(error))


if __name__ == "__main__":
    main(*sys.argv[1:])
