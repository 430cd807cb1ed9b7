"""`ppdet-eval infer`, from a clone. Run it with --help."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).resolve().parent.parent)
    from ppdet_eval.cli.main import main

    sys.exit(main(["infer", *sys.argv[1:]]))
