"""Turns a per-thread recording of hwtrace's into what `perf record` writes by default."""

import mmap
import shutil
import struct
from pathlib import Path

AUX, SWITCH, AUXTRACE_INFO, AUXTRACE = 11, 14, 70, 71
CONTEXT_SWITCH_FLAG = 1 << 26
TRAILER = struct.Struct("<iiQII")  # pid, tid, time, cpu, 0; the event's id follows


def write_per_cpu_copy(source: Path, copy: Path) -> None:
    """Each thread gets a CPU of its own, and is switched in again after each piece of its trace."""
    shutil.copyfile(source, copy)
    with copy.open("r+b") as file, mmap.mmap(file.fileno(), 0) as data:
        attr_size, attrs, attrs_size, at, size = struct.unpack_from("<5Q", data, 16)
        last_flags = attrs + attrs_size - attr_size + 40
        struct.pack_into("<Q", data, last_flags, struct.unpack_from("<Q", data, last_flags)[0] | CONTEXT_SWITCH_FLAG)
        cpus: dict[int, int] = {}
        running: set[int] = set()
        end = at + size
        while at < end:
            kind, _, length = struct.unpack_from("<IHH", data, at)
            if kind == AUXTRACE_INFO:
                struct.pack_into("<3Q", data, at + 16 + 7 * 8, 2, 0, 1)  # switch records, streaming, per CPU
            elif kind == AUXTRACE:
                payload, _, _, _, tid = struct.unpack_from("<3QIi", data, at + 8)
                cpu = cpus.setdefault(tid, len(cpus))
                struct.pack_into("<Iii", data, at + 32, cpu, -1, cpu)
                length += payload
            elif kind == AUX:
                trailer = at + length - TRAILER.size - 8
                pid, tid, time, _, _ = TRAILER.unpack_from(data, trailer)
                struct.pack_into("<IH", data, at, SWITCH, 0)
                TRAILER.pack_into(data, trailer, pid, tid, time if tid in running else 1, cpus.setdefault(tid, len(cpus)), 0)
                running.add(tid)
            at += length
