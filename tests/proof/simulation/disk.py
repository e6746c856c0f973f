"""A SQLite VFS that knows which writes were synced, and so what a power cut would leave."""

from collections import defaultdict
from pathlib import Path

import apsw


class Disk(apsw.VFS):
    def __init__(self):
        self.base = apsw.vfs_names()[0]
        self.synced = defaultdict(bytearray)
        self.unsynced = defaultdict(list)  # (offset, bytes), or (size, None) for a truncation
        super().__init__("simulated", self.base, makedefault=True)

    def xOpen(self, name, flags):
        return _File(self, name, flags)

    def xDelete(self, name, syncdir):
        self.synced.pop(name, None)
        self.unsynced.pop(name, None)
        super().xDelete(name, False)

    def after_power_cut(self, path, random=None):
        """The file's bytes. With `random`, any of the unsynced writes may have reached the disk too."""
        changes = [change for change in self.unsynced[str(path)] if random and random.random() < 0.5]
        return bytes(_applied(bytearray(self.synced[str(path)]), changes))

    def adopt(self, path):
        """Takes a file as it now is for synced."""
        self.unsynced.pop(str(path), None)
        self.synced[str(path)] = bytearray(Path(path).read_bytes() if Path(path).exists() else b"")


class _File(apsw.VFSFile):
    def __init__(self, disk, name, flags):
        self.disk = disk
        self.path = name.filename() if isinstance(name, apsw.URIFilename) else name
        super().__init__(disk.base, name, flags)

    def xWrite(self, data, offset):
        self.disk.unsynced[self.path].append((offset, bytes(data)))
        super().xWrite(data, offset)

    def xTruncate(self, size):
        self.disk.unsynced[self.path].append((size, None))
        super().xTruncate(size)

    def xLock(self, level):
        try:
            super().xLock(level)
        except (
            apsw.IOError
        ):  # a read-only connection tries for a write lock as it closes, and expects to fail
            raise apsw.BusyError from None

    def xSync(self, flags):
        _applied(self.disk.synced[self.path], self.disk.unsynced.pop(self.path, []))


def _applied(content, changes):
    for offset, data in changes:
        content.extend(bytes(max(0, offset - len(content))))
        if data is None:
            del content[offset:]
        else:
            content[offset : offset + len(data)] = data
    return content
