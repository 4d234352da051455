"""A consensus, its readers and a model among them, as sentences and tables."""

from histobench.errors import counted
from histobench.labels.consensus import CallScores, Consensus
from histobench.report.label_tables import section
from histobench.report.table_formats import TextTable
from histobench.runs.among_readers import ModelAmongReaders

_CALLS = ["Items", "Same class", "Cohen's kappa", "Sensitivity", "Specificity", "F1"]


def _figures(scores: CallScores) -> list[object]:
    shown = (scores.agreement, scores.cohen_kappa, scores.sensitivity, scores.specificity, scores.f1)
    return [scores.n, *map(str, shown)]


def consensus_lines(result: Consensus) -> list[str]:
    panel, method = result.panel, {"majority": "majority", "dawid-skene": "Dawid-Skene"}[result.method]
    return [
        f"{counted(len(result.table), result.noun)} of {panel.labels.name}, labelled by {method} from the first votes "
        f"of {counted(len(panel.readers), 'reader')}.",
        f"Unanimous: {result.unanimous:,}. Disputed: {result.disputed:,}. Tied: {result.ties:,}. "
        f"Missing votes: {result.missing_votes:,}.",
        f"Sensitivity, specificity and F1 are for {result.positive}. Brackets hold 95% intervals over {panel.unit}s.",
    ]


def consensus_sections(result: Consensus) -> list[TextTable]:
    readers = result.readers.items()
    counts = [*result.counts.items(), *[("(undecided)", len(result.undecided))] * bool(result.undecided)]
    rates = {"Sensitivity": "sensitivity", "Specificity": "specificity"} if result.method == "dawid-skene" else {}
    sections = [
        section("", ["Label", "Items"], counts),
        section(
            "Each reader" + ", with the rates that Dawid-Skene estimates" * bool(rates),
            ["Reader", "Votes", "Unlike the consensus", *rates],
            [(name, r.votes, r.departures, *(getattr(r, key) for key in rates.values())) for name, r in readers],
        ),
        section(
            "Against the majority of the other readers, where they have one",
            ["Reader", *_CALLS],
            [(name, *_figures(reader.against_others)) for name, reader in readers],
        ),
    ]
    if len(result.counts) > 2:
        rows = [(name, *(str(of["sensitivity"]) for of in reader.per_class.values())) for name, reader in readers]
        sections.append(section("Sensitivity for each class", ["Reader", *result.counts], rows))
    return sections


def model_sections(model: ModelAmongReaders) -> list[TextTable]:
    in_place = [
        row
        for name, pair in model.in_place_of.items()
        for row in (
            (name, *_figures(pair.reader), ""),
            (f"The model for {name}", *_figures(pair.model), str(pair.kappa_difference)),
        )
    ]
    parts = [
        (name.capitalize(), *_figures(scores), *([str(model.auroc[name])] if model.auroc else []))
        for name, scores in model.against_consensus.items()
    ]
    title = f"{model.name} in each reader's place, against the majority of the others"
    return [
        section(title, ["", *_CALLS, "Kappa minus the reader's"], in_place),
        section("The model against the consensus", ["", *_CALLS, *["AUROC"] * bool(model.auroc)], parts),
    ]


def model_verdict(model: ModelAmongReaders) -> list[str]:
    (low, high), gap = model.readers_range, model.kappa_difference
    unclear = gap.low is None or gap.high is None or gap.low <= 0 <= gap.high
    return [
        f"The model's mean kappa, {model.cohen_kappa}, lies {model.position} the readers' range of {low:.3f} to "
        f"{high:.3f}. Minus the readers' mean, it is {gap}{', which shows no difference either way' * unclear}."
    ]
