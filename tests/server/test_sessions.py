"""Restarts, restores and copies of a device's folder, in any order."""

import itertools
from dataclasses import dataclass

from hypothesis import given
from hypothesis import strategies as st

from edge_sdk.wire.contact import FIRST_MARK, MOST_MARKS
from edge_server.storage.sessions import Sessions

_NUMBERS = itertools.count()


@dataclass
class Folder:
    marks: tuple = (FIRST_MARK.hex(),)

    def start(self):
        self.marks = (*self.marks, f"mark {next(_NUMBERS)}")[-MOST_MARKS:]


class Server:
    sessions = Sessions()

    def serves(self, folder, running=False):
        if self.sessions.is_copy(folder.marks):
            return False
        self.sessions = self.sessions.after(folder.marks, running=running)
        assert self.sessions.present == folder.marks[-1]
        return True


EVENTS = ("restart", "restart offline", "call", "upload", "back up", "restore", "back up server", "restore server")


@given(st.lists(st.sampled_from(EVENTS), max_size=80))
def test_one_folder_is_never_a_copy_however_it_and_its_server_are_restarted_and_restored(events):
    server, folder, backup, server_backup = Server(), Folder(), Folder.marks, Sessions()
    folder.start()
    for event in events:
        backup = folder.marks if event == "back up" else backup
        server_backup = server.sessions if event == "back up server" else server_backup
        server.sessions = server_backup if event == "restore server" else server.sessions
        folder.marks = backup if event == "restore" else folder.marks
        if event in ("restart", "restart offline", "restore", "upload"):
            folder.start()
        assert event == "restart offline" or server.serves(folder, running=event == "upload")


@given(st.integers(2, 5).flatmap(lambda count: st.permutations(range(count))), st.booleans(), st.booleans())
def test_of_several_copies_the_first_at_work_goes_on(order, copied_while_running, restarting):
    server, original = Server(), Folder()
    original.start()
    assert server.serves(original)
    folders = [original, *(Folder(original.marks) for _ in order[1:])]
    for folder in folders:
        if not (folder is original and copied_while_running):
            folder.start()
        assert server.serves(folder)
    for _ in range(2):
        served = []
        for folder in (folders[number] for number in order):
            if restarting and not (folder is original and copied_while_running):
                folder.start()
            served += [folder] if server.serves(folder) else []
    assert len(served) == 1 and served[0] is original


def test_a_late_hello_of_a_dead_process_costs_its_successor_nothing():
    server, folder = Server(), Folder()
    folder.start()
    dead = Folder(folder.marks)
    folder.start()
    assert all(server.serves(one) for one in (folder, dead, folder, folder))
    folder.start()
    assert server.serves(folder)
