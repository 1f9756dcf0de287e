"""Says hello, and reports what a sandbox looks like from inside."""

import os
import platform
import socket

print(f"Hello from Python {platform.python_version()}.")
print("user id:           ", os.getuid())
print("working folder:    ", os.getcwd())
print("root is read-only: ", bool(os.statvfs("/").f_flag & os.ST_RDONLY))
try:
    interfaces = [name for _, name in socket.if_nameindex()]
except OSError as error:
    interfaces = [f"cannot be listed ({error.strerror})"]
print("network interfaces:", ", ".join(interfaces) or "none")
