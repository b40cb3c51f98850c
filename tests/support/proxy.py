"""A TCP proxy on loopback that behaves like a slow or faulty network."""

import queue
import socket
import struct
import threading
import time
from contextlib import suppress

HOST = "127.0.0.1"
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


class Proxy:
    """`delay` holds each byte back for that long, each way. A connection that has been silent for
    `idle_limit` loses all further bytes without notice, as behind a NAT that has forgotten it."""

    def __init__(self, port, target_port, delay=0.0, idle_limit=float("inf")):
        self.delay, self.idle_limit = delay, idle_limit
        self.flowing = threading.Event()  # clear it to freeze every connection
        self.flowing.set()
        self.forgotten = 0
        self._target = HOST, target_port
        self._listener = socket.create_server((HOST, port))
        self.port = self._listener.getsockname()[1]
        self._sockets = set()
        _in_background(self._accept)

    def reset_connections(self):
        for connection in self._sockets.copy():
            with suppress(OSError):
                connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
                connection.shutdown(socket.SHUT_RD)  # wakes its reader, which closes it

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.flowing.set()
        self.reset_connections()

    def _accept(self):
        with suppress(OSError):
            while True:
                _in_background(self._serve, self._listener.accept()[0])

    def _serve(self, client):
        with suppress(OSError), client, socket.create_connection(self._target) as server:
            last_active = [time.monotonic()]
            self._sockets |= {client, server}
            back = _in_background(self._pump, server, client, last_active)
            self._pump(client, server, last_active)
            back.join()
            self._sockets -= {client, server}

    def _pump(self, source, sink, last_active):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        in_flight = queue.SimpleQueue()
        writer = _in_background(self._deliver, in_flight, sink)
        with suppress(OSError):
            while data := source.recv(1 << 20):
                now = time.monotonic()
                if now - last_active[0] > self.idle_limit:
                    self.forgotten += last_active[0] > float("-inf")
                    last_active[0] = float("-inf")
                    continue
                last_active[0] = now
                in_flight.put((now + self.delay, data))
        in_flight.put(None)
        writer.join()

    def _deliver(self, in_flight, sink):
        with suppress(OSError):
            for due, data in iter(in_flight.get, None):
                time.sleep(max(due - time.monotonic(), 0))
                self.flowing.wait()
                sink.sendall(data)
        self.flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RD)  # ends the other direction too


def _in_background(function, *arguments):
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread
