"""What fitting a classifier begins and ends with, whether it is fine-tuned or probed."""

from histobench.classify import results
from histobench.classify.config import ClassifierConfig
from histobench.classify.context import cautions, published_figures
from histobench.classify.data import AuditedData
from histobench.errors import counted
from histobench.progress import log
from histobench.runs.folder import RunFolder
from histobench.stats.intervals import Estimate
from histobench.training.devices import World


class ClassifierFit:
    config: ClassifierConfig
    data: AuditedData
    world: World

    def begin(self, run: RunFolder, asked: ClassifierConfig) -> None:
        data, config, patches = self.data, self.config, self.data.patches
        run.update(task=patches.task, published=published_figures(asked, patches), cautions=cautions(asked, patches))
        results.store_data(run, data)
        for warning in [*data.audit.leakage, *data.audit.warnings]:
            log.warning(warning)
        for note in data.audit.notes:
            log.info(f"note: {note}")
        classes = patches.classes
        positive = f"{classes[1]} is positive" if len(classes) == 2 else f"{len(classes)} classes"
        log.info(
            f"{config.model} (weights {config.weights}) at {config.img_size} px on {self.world.device}: "
            f"{counted(len(data.train_rows(config)), 'training patch')}; {positive}."
        )

    def finish(self, run: RunFolder) -> dict[str, Estimate]:
        return {
            f"{split}/{key}": value
            for split, scores in results.score_and_report(run).scores.items()
            for key, value in scores.to_dict().items()
            if isinstance(value, Estimate)
        }
