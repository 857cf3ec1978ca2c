"""Classify new cases with the model in this folder. It needs neither uqsweep, Ray nor MLflow:

pip install -r requirements-predict.txt
python predict.py INPUT --csv FILE
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path.insert(0, str(folder / "code"))
    from uqtrain.errors import ON_COMMAND_LINE, InputError
    from uqtrain.model_folder import read_description

    ON_COMMAND_LINE.set(True)
    try:
        read_description(folder)  # It checks the rest of the code before any of that runs.
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
    from uqtrain.predicting import main

    main(folder)
