"""What a server holds, by its own account and by the system's."""

import re
from pathlib import Path


def reserved(server):
    """Bytes on the device and on the host."""
    info = server.get("v1/info")
    return info["memory"]["used"], info["host_memory"]["used"]


def calls(server):
    info = server.get("v1/info")
    return info["running_calls"] + info["waiting_calls"]


def resident_bytes(server, field="VmRSS"):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.search(rf"{field}:\s*(\d+)", status)[1]) << 10


def peak_resident_bytes(server):
    return resident_bytes(server, "VmHWM")
