"""`check`: the checks that `test` makes before it starts, and an inventory of the data set."""

import msgspec

from ppdet_eval.analysis.inventory import Inventory, small_objects_note, take_inventory
from ppdet_eval.config.schema import Config, as_list
from ppdet_eval.data.dataset import require_truth, survey_dataset
from ppdet_eval.errors import ManyProblems, Problems
from ppdet_eval.models.discovery import expected_input_hw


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
    notes = [*as_list(config.note), *inventory.notes]
    input_hw = None if config.slice.size else expected_input_hw(config)
    if input_hw and (note := small_objects_note(dataset, input_hw)):
        notes.append(note)
    return msgspec.structs.replace(inventory, notes=notes)
