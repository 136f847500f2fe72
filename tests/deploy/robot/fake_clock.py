"""Time that passes only while the loop sleeps or waits, with no threads."""

import heapq
from concurrent.futures import Future
from itertools import count


class FakeClock:
    """A call that takes time returns `clock.after(...)`, which a worker then takes for its own result."""

    def __init__(self, oversleep=0.0):
        self.time = 0.0
        self._oversleep = oversleep
        self._events = []
        self._order = count()

    def now(self):
        return self.time

    def after(self, seconds, function, *arguments):
        future = Future()
        heapq.heappush(self._events, (self.time + seconds, next(self._order), future, function, arguments))
        return future

    def sleep(self, seconds):
        self.wait(Future(), seconds + self._oversleep)

    def wait(self, call, seconds):
        end = self.time + seconds
        while not call.done() and self._events and self._events[0][0] <= end:
            moment, _, future, function, arguments = heapq.heappop(self._events)
            self.time = max(self.time, moment)
            _settle(future, function, arguments)
        if not call.done():
            self.time = max(self.time, end)
        return call.done()

    def worker(self, name):
        return self

    def submit(self, function, *arguments):
        future = _settle(Future(), function, arguments)
        return future.result() if future.exception() is None and isinstance(future.result(), Future) else future


def _settle(future, function, arguments):
    try:
        result = function(*arguments)
    except BaseException as error:
        future.set_exception(error)
    else:
        future.set_result(result)
    return future
