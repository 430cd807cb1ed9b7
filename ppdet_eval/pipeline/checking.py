"""`check`: the checks that `test` makes before it starts, and what the data set holds."""

from ppdet_eval.analysis.inventory import Inventory, take_inventory
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.data.dataset import require_truth, survey_dataset
from ppdet_eval.errors import ManyProblems, Problems


def run_check(config: Config) -> Inventory:
    """Faults in single files come back in `problems`. It raises only if nothing can be read."""
    problems = Problems()
    dataset = survey_dataset(config, problems, whole_images=True, guess_classes=True)
    if dataset is None:
        raise ManyProblems(problems.messages)
    if not problems.messages:
        with problems.catching():
            require_truth(dataset)
    inventory = take_inventory(dataset, ManyProblems(problems.messages).messages)
    inventory.notes[:0] = as_list(config.note)
    return inventory
