"""Runs a command in a new network namespace, where the only thing to reach is one port that leads to a unix socket.

unshare -n python offline.py IP PORT SOCKET COMMAND...
"""

import socket
import subprocess
import sys
import threading
from contextlib import suppress


def pour(source, target):
    with suppress(OSError):
        while data := source.recv(65536):
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)


def forward(listener, path):
    while True:
        near, far = listener.accept()[0], socket.socket(socket.AF_UNIX)
        far.connect(path)
        for ends in ((near, far), (far, near)):
            threading.Thread(target=pour, args=ends, daemon=True).start()


if __name__ == "__main__":
    ip, port, path, *command = sys.argv[1:]
    subprocess.run([ip, "link", "set", "lo", "up"], check=True)
    threading.Thread(target=forward, args=(socket.create_server(("127.0.0.1", int(port))), path), daemon=True).start()
    sys.exit(subprocess.call(command))
