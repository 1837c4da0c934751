"""Which replica gets a proxy's next connection."""

from meshctl.model.routes import Routes, Target

# After a failed connect, a target that has rivals is left alone for as long as the attempt took.
MIN_REST_S = 0.05
# The source hears of a handoff as soon as a proxy does, and would drop the last connections. So these are held from
# the end of the pre-copy, but no longer than this: with no leader, the handoff may not come.
FOREWARNED_S = 1.0


class Router:
    def __init__(self) -> None:
        self._routes = Routes()
        self._gone: set[Target] = set()
        self._rests_until: dict[Target, float] = {}
        self._turn = 0

    @property
    def targets(self) -> tuple[Target, ...]:
        return self._routes.vouched or tuple(each for each in self._routes.unvouched if each not in self._gone)

    def update(self, routes: Routes, now: float) -> None:
        self._rests_until = {each: at for each, at in self._rests_until.items() if at > now}
        for target, _ in set(routes.leaving).difference(self._routes.leaving):
            self._rests_until[target] = now + FOREWARNED_S
        self._gone.intersection_update(routes.unvouched)
        self._routes = routes

    def choose(self, now: float) -> Target | None:
        rested = [each for each in self.targets if self._rests_until.get(each, now) <= now]
        self._turn += 1
        return rested[self._turn % len(rested)] if rested else None

    def failed(self, target: Target, now: float, took_s: float, *, refused: bool) -> None:
        self._rests_until[target] = now + max(took_s if self.targets[1:] else 0, MIN_REST_S)
        if refused and target in self._routes.unvouched:
            self._gone.add(target)
