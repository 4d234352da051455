"""`--shard`: the share of some work that one of several commands takes."""

from typing import TypeVar

from histobench.errors import InputError

Item = TypeVar("Item")


def read_shard(shard: str | None) -> tuple[int, int]:
    """Return the position of the shard "I/N", from 0, and N.

    Shards count from 0 or from 1, as Slurm arrays do: shard N of N is shard 0.
    """
    index, _, total = (shard or "1/1").partition("/")
    if not (index.isdecimal() and total.isdecimal() and int(index) <= int(total) > 0):
        raise InputError(f"--shard is I/N, with I from 1 to N or from 0 to N - 1, not {shard}.")
    return (int(index) - 1) % int(total), int(total)


def share_of(items: list[Item], shard: str | None) -> list[Item]:
    first, step = read_shard(shard)
    return items[first::step]
