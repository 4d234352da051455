"""The charts of a leaderboard."""

import json

from matplotlib.axes import Axes

from histobench.leaderboard.board import DatasetBoard
from histobench.leaderboard.entries import name_arms
from histobench.leaderboard.external import ExternalBoard
from histobench.leaderboard.scores import Standing, Verdict
from histobench.report.charts import MAX_ROWS_CHARTED, Chart, interval_chart, line_chart, plain_log_axis

_MAX_LINES = 16


def _value(standing: Standing, board: DatasetBoard) -> float:
    return standing.figure(board.metric).value


def _ranked(board: DatasetBoard, limit: int) -> tuple[list[Standing], str]:
    """Return the best models that have a figure, and words for the caption if that is not all of them."""
    known = [standing for standing in board.standings if _value(standing, board) == _value(standing, board)]
    return known[:limit], f" These are the best {limit} of {len(known)}." * (len(known) > limit)


def _axis(board: DatasetBoard) -> str:
    return board.metric_name[0].upper() + board.metric_name[1:]


def standings(board: DatasetBoard) -> Chart | None:
    shown, only = _ranked(board, MAX_ROWS_CHARTED)
    if not shown:
        return None
    seeds = {s.arm: [run.figure(board.metric).value for run in s.runs] for s in shown if len(s.runs) > 1}
    worse = [standing.arm for standing in shown if standing.verdict == Verdict.WORSE]
    caption = f"{_axis(board)} on {board.name}, with its 95% interval{' and a tick for each seed' * bool(seeds)}."
    caption += " A hollow mark is worse than the best." * bool(worse) + only
    rows = {standing.arm: standing.figure(board.metric).estimate() for standing in shown}
    return interval_chart(f"{board.name} ranking", caption, rows, _axis(board), muted=worse, ticks=seeds)


def differences(board: DatasetBoard) -> Chart | None:
    shown, only = _ranked(board, MAX_ROWS_CHARTED)
    if not (rows := {standing.arm: standing.versus_best for standing in shown if standing.versus_best}):
        return None
    worse = [standing.arm for standing in shown if standing.verdict == Verdict.WORSE]
    caption = f"Each model minus {shown[0].arm} on the same patches, with its 95% interval before any correction.{only}"
    axis = f"{_axis(board)} minus the best"
    return interval_chart(f"{board.name} differences", caption, rows, axis, guide=0, muted=worse)


def cost(board: DatasetBoard) -> Chart | None:
    shown, only = _ranked(board, _MAX_LINES)
    times = {s.arm: max(s.training_seconds, 0.1) for s in shown if s.training_seconds is not None}
    if len(times) < 2:
        return None

    def finish(axes: Axes) -> None:
        for line in axes.lines:
            line.set(linestyle="", markersize=6)
        axes.set_xlim(min(times.values()) / 2, max(times.values()) * 2)
        axes.margins(y=0.15)
        plain_log_axis(axes)

    points = {s.arm: ([times[s.arm]], [_value(s, board)]) for s in shown if s.arm in times}
    caption = f"{_axis(board)} against training time, which for a probe includes embedding.{only}"
    x = "Training time of one run (s)"
    return line_chart(f"{board.name} training time", caption, points, x, _axis(board), finish=finish, height_in=1.9)


def few_shot(board: DatasetBoard) -> Chart | None:
    """Chart the models that differ in `label_fraction` alone."""
    curves: dict[str, list[Standing]] = {}
    trained = [standing for standing in board.standings if not standing.imported]
    for standing in sorted(trained, key=lambda standing: standing.arm_settings["label_fraction"]):
        curves.setdefault(json.dumps(standing.arm_settings | {"label_fraction": None}), []).append(standing)
    if not (several := [points for points in curves.values() if len(points) > 1]):
        return None
    names = name_arms([points[0].arm_settings | {"label_fraction": None} for points in several])
    lines = {
        name: ([s.arm_settings["label_fraction"] for s in points], [_value(s, board) for s in points])
        for name, points in zip(names, several, strict=True)
    }
    caption = f"{_axis(board)}{f' of {names[0]}' * (len(names) == 1)} by the share of the training labels used."
    x = "Share of the training labels"
    return line_chart(f"{board.name} few labels", caption, lines, x, _axis(board), finish=plain_log_axis)


def falls(found: ExternalBoard) -> list[Chart]:
    """Chart each model's figure inside and on an external set, and the fall with its interval."""
    shown, name = found.falls[:_MAX_LINES], f"{found.dataset} on {found.name}"
    lines = {f.arm: (["internal", "external"], [float(f.internal), float(f.external)]) for f in shown}
    caption = f"{_axis(found.board)} on {found.dataset} (internal) and on {found.name} (external)."
    rows = {fall.arm: fall.fall for fall in found.falls[:MAX_ROWS_CHARTED]}
    return [
        line_chart(
            name, caption, lines, "Test set", _axis(found.board), finish=lambda axes: axes.margins(x=0.2), height_in=2.3
        ),
        interval_chart(
            f"{name} fall",
            "Internal minus external, with its 95% interval.",
            rows,
            f"Fall in {found.board.metric_name}",
            guide=0,
        ),
    ]
