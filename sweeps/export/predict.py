"""Classify new cases with the model in this folder. It needs neither uqsweep, Ray nor MLflow:

pip install -r requirements-predict.txt
python predict.py INPUT --csv FILE
"""

import sys
from pathlib import Path

if __name__ == "__main__":
    folder = Path(__file__).resolve().parent
    sys.path.insert(0, str(folder / "code"))
    from uqtrain.predicting import main

    main(folder)
