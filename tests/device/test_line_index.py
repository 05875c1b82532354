"""The index of a log gives the rows that were written, reads each byte once, and follows rotation."""

import csv
import gzip
import io
import os
import shutil

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edge_sdk.device.data.index import LineIndex, blocks, following
from edge_sdk.errors import DataError, MissingColumn

HEADER = "number,note\n"


class Reader:
    def __init__(self):
        self.rows_read = 0

    def __call__(self, lines, ending):
        def finished():
            for number, line in enumerate(lines, 1):
                if line.endswith("\n") or not ending.leave_out(number):
                    yield line

        reader = csv.reader(finished())
        if next(reader, None) != ["number", "note"]:
            raise MissingColumn("it has no column 'number'")
        done = 1
        for cells in reader:
            if len(cells) > 2:
                raise DataError(f"line {done + 1} has too many values")
            if cells:
                self.rows_read += 1
                yield done + 1, cells
            done = reader.line_num


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(blocks, "BLOCK_BYTES", 60)


@pytest.fixture
def log(tmp_path):
    (tmp_path / "log").write_text(HEADER + lines(0, 200))
    return tmp_path / "log"


def lines(start, stop):
    return "".join(f"{number},é\n" for number in range(start, stop))


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def numbers(rows):
    return [int(row.cells[0]) for row in rows.at(np.arange(len(rows))).values()]


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    notes=st.lists(st.text('ab é☕",\n', max_size=30), min_size=1, max_size=25),
    newline=st.sampled_from(["\n", "\r\n", "\r"]),
    data=st.data(),
)
def test_any_rows_of_a_file_that_grew_by_any_bytes_are_those_written(tmp_path_factory, notes, newline, data):
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(enumerate(note.replace("\n", " ") for note in notes))
    content = (HEADER + text.getvalue()).replace("\n", newline).encode("utf-8-sig")
    path = tmp_path_factory.mktemp("log") / "log"
    index = LineIndex(path, Reader())
    for size in [*sorted(data.draw(st.sets(st.integers(16, len(content)), max_size=4))), len(content)]:
        path.write_bytes(content[:size])
        rows = index.refresh()
        wanted = data.draw(st.sets(st.integers(0, len(rows) - 1))) if len(rows) else ()
        found = {position: row[1:] for position, row in rows.at(np.array(list(wanted), int)).items()}
        assert found == {at: (at + 2, [str(at), notes[at].replace("\n", " ")]) for at in wanted}
    assert len(rows) == len(notes)


def test_a_row_of_several_lines_stays_in_one_block(log):
    log.write_text(HEADER + "".join(f'{number},"a\n\nb"\n\n' for number in range(50)))
    found = LineIndex(log, Reader()).refresh().at(np.array([49, 7, 7]))
    assert list(found.values()) == [(log, 30, ["7", "a\n\nb"]), (log, 198, ["49", "a\n\nb"])]


def rename(log):
    log.rename(log.with_name("log.1"))
    log.write_text(HEADER)


def copy_and_truncate(log):
    shutil.copy(log, log.with_name("log.1"))
    log.write_text("")


def compress(log):
    log.with_name("log-20270101.gz").write_bytes(gzip.compress(log.read_bytes()))
    log.write_text(HEADER)


@pytest.mark.parametrize("rotate", [lambda log: None, rename, copy_and_truncate, compress])
def test_a_log_is_followed_and_not_read_again(log, rotate):
    index = LineIndex(log, reader := Reader())
    before = index.refresh()
    append(log, lines(200, 210))
    rotate(log)
    append(log, lines(210, 230))
    reader.rows_read = 0
    after = index.refresh()
    assert reader.rows_read < 45
    assert numbers(after) == list(range(230))
    assert numbers(before) == list(range(200))


def test_siblings_come_oldest_first_and_other_files_stay_out(log):
    for name, start in {"log.10": -30, "log.2": -20, "log.1": -10, "log.bak": 500, "log2": 600}.items():
        log.with_name(name).write_text(HEADER + lines(start, start + 10))
    log.with_name("log.1.gz").write_bytes(b"\x1f")
    assert numbers(LineIndex(log, Reader()).refresh()) == list(range(-30, 200))


def test_neither_half_of_a_line_that_a_rotation_cut_is_a_row(log):
    append(log, "20")
    copy_and_truncate(log)
    append(log, "0,é\n" + lines(201, 205))
    assert numbers(LineIndex(log, Reader()).refresh()) == [*range(200), *range(201, 205)]


def test_a_header_outlasts_its_file_and_its_process(log):
    index = LineIndex(log, Reader(), cache=(saved := log.with_name("cache")))
    index.refresh()
    log.write_text("")
    assert len(index.refresh()) == 0
    log.write_text(lines(200, 210))
    assert numbers(index.refresh()) == list(range(200, 210))
    log.write_text(lines(210, 220))
    assert numbers(LineIndex(log, Reader(), cache=saved).refresh()) == list(range(210, 220))


def test_another_header_is_not_taken_for_a_row(log, caplog):
    rename(log)
    log.write_text("co2,note\n400,a\n")
    with pytest.raises(MissingColumn):
        LineIndex(log, Reader()).refresh()
    rename(log)
    append(log, lines(0, 3))
    assert numbers(LineIndex(log, Reader()).refresh()) == [0, 1, 2]
    assert "log.1: it has no column" in caplog.text


def test_a_later_process_goes_on_from_the_saved_index(log, monkeypatch):
    monkeypatch.setattr(following, "SAVE_AFTER_BYTES", 100)
    LineIndex(log, Reader(), cache=(saved := log.with_name("cache"))).refresh()
    append(log, lines(200, 210))
    rows = LineIndex(log, reader := Reader(), cache=saved).refresh()
    assert reader.rows_read < 25 and numbers(rows) == list(range(210))
    (file,) = saved.iterdir()
    file.write_bytes(file.read_bytes()[:-1])
    assert numbers(LineIndex(log, Reader(), cache=saved).refresh()) == list(range(210))


@pytest.mark.parametrize("added", ["", "200,é\n"])
def test_an_edit_in_the_middle_gives_no_mixture(log, added):
    index = LineIndex(log, Reader())
    before = index.refresh()
    log.write_text(log.read_text().replace("100,é\n", "-1,é\n\n") + added)
    os.utime(log, (1, 1))
    assert numbers(before) == []
    assert numbers(index.refresh())[99:102] == [99, -1, 101]


def test_a_fault_names_its_line_and_reading_goes_on_once_it_is_mended(log):
    index = LineIndex(log, reader := Reader())
    index.refresh()
    append(log, lines(200, 300) + "300,a,b\n301,a\n")
    with pytest.raises(DataError, match="log: line 302 has too many"):
        index.refresh()
    log.write_text(log.read_text().replace("a,b", "a"))
    reader.rows_read = 0
    assert len(index.refresh()) == 302 and reader.rows_read < 30
