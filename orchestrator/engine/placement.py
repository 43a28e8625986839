"""Which machines have room for a step. Ray makes the real choice; this keeps from asking it for what must wait."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from orchestrator.engine.step import Needs

MAX_GROUPS = 16  # each Ray Train job keeps a controller of some 700 MB on the driver's node


def room_for(needs: Needs, machines: Iterable[Needs]) -> int:
    """How many such workers the machines can hold at once."""

    def room(machine: Needs) -> int:
        pairs = (machine.cpus, needs.cpus), (machine.gpus, needs.gpus), (machine.memory, needs.memory)
        return int(min(there // wanted for there, wanted in pairs if wanted))

    return sum(map(room, machines))


def groups_at_once(needs: Needs, machines: Iterable[Needs]) -> int:
    return min(room_for(needs, machines) // needs.workers, MAX_GROUPS)


def fits_one_machine(needs: Needs, machines: Iterable[Needs]) -> bool:
    return any(room_for(needs, [machine]) >= needs.workers for machine in machines)


def within_memory(needs: Needs, machines: Sequence[Needs]) -> Needs:
    """An estimate never keeps a step from running, or splits it over machines: at worst it gets one to itself."""
    bare = replace(needs, memory=0)
    whole = [machine for machine in machines if fits_one_machine(bare, [machine])]
    if whole:
        most = max(machine.memory // needs.workers for machine in whole)
    else:
        shares = (machine.memory // room for machine in machines if (room := room_for(bare, [machine])))
        most = min(shares, default=0)
    return replace(needs, memory=min(needs.memory, most))


def place(needs: Needs, free: Sequence[Needs], *, together: bool) -> list[Needs] | None:
    """What stays free, or None if there is no room. The fullest machines go first, to keep others whole."""
    left, remaining = list(free), needs.workers
    for at in sorted(range(len(free)), key=lambda at: (free[at].gpus, free[at].cpus)):
        machine, count = free[at], min(room_for(needs, [free[at]]), remaining)
        if count == remaining or not together:
            cpus, gpus, memory = count * needs.cpus, count * needs.gpus, count * needs.memory
            left[at] = Needs(1, machine.cpus - cpus, machine.gpus - gpus, machine.memory - memory)
            remaining -= count
            if not remaining:
                return left
    return None
