"""Processes that take turns on one manual clock. Only one runs at a time, so a seed always gives the same run."""

import heapq
import itertools

from greenlet import getcurrent, greenlet

from tests.world import Crash

LONGEST_RUN_SECONDS = 60 * 86_400


class Process(greenlet):
    def __init__(self, name, work, parent):
        super().__init__(work, parent)
        self.name, self.killed = name, False


class Scheduler:
    """It is also the clock of every job, so a job that sleeps lets the others run."""

    def __init__(self, clock, rng):
        self._clock, self._rng, self._loop = clock, rng, getcurrent()
        self._due, self._order, self._joins = [], itertools.count(), {}
        self.now, self.started_at = clock.now, clock.now()

    @property
    def current(self):
        process = getcurrent()
        return process if isinstance(process, Process) else None

    def spawn(self, name, work, after=0.0):
        process = Process(name, work, self._loop)
        self._wake(process, after)
        return process

    def sleep(self, seconds):
        process = getcurrent()
        self._wake(process, seconds)
        self._loop.switch()
        if process.killed:
            raise Crash

    def join(self, process):
        if not process.dead:
            self._joins.setdefault(process, []).append(getcurrent())
            self._loop.switch()

    def run(self):
        """Until every process has ended. What one raises is raised here."""
        try:
            while self._due:
                at, _, _, process = heapq.heappop(self._due)
                assert at < self.started_at + LONGEST_RUN_SECONDS, f"{process.name} never ends"
                self._clock.advance(max(0.0, at - self.now()))
                process.switch()
                for waiting in self._joins.pop(process, ()) if process.dead else ():
                    self._wake(waiting, 0.0)
        finally:
            for process in [entry[-1] for entry in self._due] + [one for all_ in self._joins.values() for one in all_]:
                process.killed = True
                while not process.dead:
                    try:
                        process.throw()
                    except Crash:
                        break

    def _wake(self, process, seconds):
        heapq.heappush(self._due, (self.now() + seconds, self._rng.random(), next(self._order), process))
