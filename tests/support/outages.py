"""A server that a test can kill and start again, with a worker on it."""

from memfold import Memory, Unavailable
from support import RunningWorker, eventually
from support.processes import Node


class Site(Node):
    """It loses nothing that it has acknowledged."""

    def __init__(self, data):
        super().__init__("--appendonly", "yes", "--appendfsync", "always")
        self.callback(RunningWorker(self.url, data, shards=2).stop)

    def events(self, session, scope="default"):
        """As another process finds them, once the worker is back."""

        def read():
            try:
                return [other.session(session).events()]
            except Unavailable:
                return None

        with Memory(self.url, scope=scope) as other:
            return eventually(read)[0]

    def said(self, session, scope="default"):
        return [event.data for event in self.events(session, scope)]
