"""Workbooks by openpyxl. `make` saves some in the working folder, and `show FILE` prints each cell's type and value."""

import datetime
import sys

import openpyxl
from openpyxl.utils.datetime import CALENDAR_MAC_1904


def save(name: str, *sheets: list[list[object]], is_mac: bool = False) -> None:
    book = openpyxl.Workbook()
    if is_mac:
        book.epoch = CALENDAR_MAC_1904
    for place, rows in enumerate(sheets):
        sheet = book.create_sheet(f"S{place}")
        for row in rows:
            sheet.append(row)
    book.save(name)


def make() -> None:
    table: list[list[object]] = [
        ["id", "zip", "code", "price", "day", "moment", "clock", "paid"],
        [1, "01234", "12", 1.5, datetime.date(2024, 2, 29), datetime.datetime(2024, 2, 29, 1, 2, 3, 456000), datetime.time(8, 30), True],
        [],
        [2, None, "13", 0.07, datetime.date(1999, 12, 31), datetime.datetime(2024, 3, 1), None, False],
    ]
    save("plain.xlsx", table)
    save("mac.xlsx", table, is_mac=True)
    titled: list[list[object]] = [["Sales"], ["Made by", "Ann"], [], *table]
    save("titled.xlsx", [[None, *row] for row in titled])
    save("two.xlsx", [["a"], [1]], [["b"], [2]])
    save("broken.xlsx", [["id", "value"], [1, "#N/A"], [2, "=1+1"], [3, 4]])


def show(name: str) -> None:
    for row in openpyxl.load_workbook(name).active.iter_rows():
        print("|".join(f"{cell.data_type}:{cell.value}" for cell in row))


if __name__ == "__main__":
    if sys.argv[1] == "make":
        make()
    else:
        show(sys.argv[2])
