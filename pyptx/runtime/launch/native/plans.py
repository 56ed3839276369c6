"""The plans of one kernel or op, and when it is worth writing another."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable
from types import MethodType
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from pyptx.runtime.devices.device import Device

if TYPE_CHECKING:
    from pyptx.runtime.launch.native.assembler import Plan

# A process that launches less would never earn back the time that loading the launcher takes.
CALLS_BEFORE_LOADING = {"cuda": 16, "cpu": 16}
_MAX_PLANS = 64
_EAGER_ATTEMPTS, _LATER_INTERVAL = 16, 64

_calls: Counter[str] = Counter()
_launcher: Callable[..., Any] | None = None


def _is_ready_for(device: Device, launches: int) -> bool:
    global _launcher
    _calls[device.kind] += launches
    if device.kind not in CALLS_BEFORE_LOADING:
        return False
    if _launcher is None and _calls[device.kind] >= CALLS_BEFORE_LOADING[device.kind]:
        from pyptx.runtime.launch.native import loading

        _launcher = loading.load()
    return _launcher is not None


class Plans:
    def __init__(self) -> None:
        self._holder: list[tuple[Plan, ...]] = [()]  # the launcher reads its one item
        self._calls: WeakKeyDictionary[object, int] = WeakKeyDictionary()

    def __bool__(self) -> bool:
        return bool(self._holder[0])

    def launcher(self, fallback: Callable[..., Any], *settings: object) -> Callable[..., Any]:
        """A function that tries the plans, and then `fallback`. There must be at least one."""
        assert _launcher is not None
        return MethodType(_launcher, (self._holder, fallback, *settings))

    def consider(
        self, case: object, device: Device, write: Callable[[], Plan], launches: int = 1
    ) -> bool:
        """Python has made a call, with the program or the trace `case`. Is there a new plan?"""
        if not _is_ready_for(device, launches):
            return False
        calls = self._calls[case] = self._calls.get(case, 0) + 1
        if calls == 1 or (calls > _EAGER_ATTEMPTS and calls % _LATER_INTERVAL):
            return False  # it is new, or something about it keeps defeating its plans
        from pyptx.runtime.launch.native.assembler import Unplannable

        try:
            plan = write()
        except Unplannable:
            self._calls[case] = max(calls, _EAGER_ATTEMPTS)
            return False
        others = [x for x in self._holder[0] if x.outline != plan.outline]
        self._holder[0] = (*others[1 - _MAX_PLANS :], plan)
        return True
